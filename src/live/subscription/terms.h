/*
 * terms.h
 *	  All that decides the result of a live query or of a filter, in local and in shared memory.
 *
 * In shared memory the "terms" are kept in several parts, each of which is interned.  So
 * subscriptions that differ only in their parameters or their claims share all the rest, and two
 * parts are equal exactly if their pointers are.  A part never changes, and may be read without
 * Database.lock by whoever holds a reference to it.
 */
#ifndef PUSHIDX_SUBSCRIPTION_TERMS_H
#define PUSHIDX_SUBSCRIPTION_TERMS_H

#include "datatype/timestamp.h"
#include "nodes/pg_list.h"

#include "live/filter/source.h"
#include "live/filter/template.h"
#include "shmem/heap.h"

/* The terms in local memory.  The lists other than "premises" hold C strings. */
typedef struct SelectSource
{
	char *text;	  /* empty for a filter that accepts every row */
	List *params; /* with NULL for SQL's NULL */
	Oid role;	  /* the subscriber */
	int64 pace;	  /* in microseconds; zero for none */
	bool has_key; /* did the subscriber name the key? */
	List *key;
	List *premises; /* what the names in the text have meant, to follow renames by */
	List *settings; /* the names of those that the query reads, sorted; "" stands for any */
	List *claims;	/* see live/filter/claims.h */

	/* For a filter; see Source. */
	List *names;
	List *frozen;
	bool renewable;
} SelectSource;

typedef enum TermsPart
{
	TERMS_TEXT,
	TERMS_PARAMS,
	TERMS_OPTIONS, /* the role, the pace, the key, and a filter's names */
	TERMS_FROZEN,  /* a filter's frozen values, and whether it is renewable */
	TERMS_PREMISES,
	TERMS_SETTINGS,
	TERMS_CLAIMS
} TermsPart;

#define NUM_TERMS_PARTS (TERMS_CLAIMS + 1)

/* A set of parts has this bit for each. */
#define TERMS_BIT(part) (1 << (part))

/* The terms in shared memory.  A zeroed struct has no parts. */
typedef struct QueryTerms
{
	dsa_pointer parts[NUM_TERMS_PARTS];
} QueryTerms;

/* A change to a subscription, on its way from alter_subscription() to the decoder. */
typedef struct Alteration
{
	QueryTerms terms; /* only the parts that change */
	bool sets_expiry;
	TimestampTz expires_at;
	int64 subscription; /* its key in Registry.alterations; zero if it is not there */
	uint64 serial;		/* rises in the order in which a filter's alterations take effect */
	TransactionId xid;	/* that has made it; invalid if it has been recovered */
} Alteration;

extern Source terms_filter_source(const SelectSource *terms, const Template *template);

/* These need a reference to the parts, or Database.lock. */
extern SelectSource terms_read(const QueryTerms *terms);
extern void terms_read_alterable(const QueryTerms *terms, SelectSource *source);
extern List *terms_read_strings(const QueryTerms *terms, TermsPart part);
extern int64 terms_pace(const QueryTerms *terms);
extern Size terms_size(const QueryTerms *terms);

/* These need Database.lock exclusively. */
extern void terms_set(QueryTerms *terms, TermsPart part, const SelectSource *source);
extern void terms_update(QueryTerms *terms, const QueryTerms *changes);
extern void terms_clear(QueryTerms *terms);

#endif /* PUSHIDX_SUBSCRIPTION_TERMS_H */
