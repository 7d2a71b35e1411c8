/*
 * source.h
 *	  A filter as its subscriber gave it, and the steps that turn it into resolved trees.
 *
 * A "source" is the filter's text and parameters, with all that another process needs to give them
 * the same meaning.  A durable subscription is stored as its source.  A subscription with a policy
 * or a subquery is "renewable": it keeps its source, and a worker resolves that again whenever the
 * result may have changed; see live/catchup/README.  A source that was not renewable when it was
 * saved resolves as such for as long as a policy applies to it, provided that it has all its
 * claims.
 *
 * source_resolve() is the way into this folder: it parses, freezes, resolves and checks.
 */
#ifndef PUSHIDX_FILTER_SOURCE_H
#define PUSHIDX_FILTER_SOURCE_H

#include "lib/stringinfo.h"

#include "live/filter/cached.h"
#include "live/filter/policy_digest.h"
#include "live/filter/reads.h"

/* The lists other than "former" hold C strings, or NULLs. */
typedef struct Source
{
	const char *filter; /* NULL accepts every row */
	List *params;
	Bitmapset *options; /* the columns that the subscription's options name */
	bool nameless;		/* skip the premises on the table's and columns' names (for rules) */

	List *former;		  /* the premises of an earlier parse, to follow renames by */
	Recording *recording; /* in a worker that will watch what is read, its own; otherwise NULL */

	/* For a new source, "saved" is false, and source_resolve() and source_save() fill these in. */
	bool saved;
	bool renewable;
	List *names;  /* original names: the table's, then by attnum the columns' */
	List *frozen; /* the type and the value of each frozen part; see fold.h */
	List *claims; /* see claims.h */
} Source;

/* How much of its session it can take to freeze a filter again, with other parameters. */
typedef enum SessionUse
{
	SESSION_NOTHING, /* beyond the settings that decide what its text means */
	SESSION_FORMATS, /* the time zone and the like */
	SESSION_ANYTHING
} SessionUse;

/* What a source means for the current user, under the active snapshot. */
typedef struct Resolution
{
	Node *policy; /* NULL unless row-level security applies */
	List *order;  /* see policy_order.h */
	Node *filter;
	CachedPart cached;
	bool hidden_values; /* must the constants be kept from the subscriber?  See Recording */
	List *premises;		/* see catalog/premise.h */
	const char *schema; /* of the table as named; empty if the search path finds it */
	List *reads;		/* a Read for each dependency that is needed */
	List *frozen;		/* as Consts */
	bool renewable;
	SessionUse session_use;
	bool can_change;			/* through rows or the clock, with no change to the catalog? */
	List *settings;				/* calls_list_settings() */
	int uses;					/* USES_* flags */
	PolicyDigest policy_digest; /* from before anything was evaluated */
	bool old_forms;				/* as in Recording */
} Resolution;

/* Must a subscription keep the whole of its source, in a QueryMember? */
static inline bool
source_needs_member(const Resolution *resolution)
{
	return resolution->renewable || resolution->session_use == SESSION_ANYTHING;
}

extern Resolution source_resolve(Source *source, Relation rel, const TableInfo *table);
extern void source_name_column(List **names, AttrNumber attnum, char *name);
extern void source_alter(Source *source, Relation rel, List *params, bool takes_claims);
extern bool source_awaits_policy(const Source *source);
extern void source_save(Source *source, const Resolution *resolution);

#endif /* PUSHIDX_FILTER_SOURCE_H */
