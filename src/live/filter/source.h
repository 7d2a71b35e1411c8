/*
 * source.h
 *	  A filter as its subscriber gave it, with all that is needed to read it again elsewhere.
 *
 * A subscription with a policy or a subquery is "renewable": its source is resolved anew
 * whenever they may have changed.  A durable one is stored as its source.
 */
#ifndef PUSHIDX_FILTER_SOURCE_H
#define PUSHIDX_FILTER_SOURCE_H

#include "lib/stringinfo.h"

#include "live/filter/policy_digest.h"

/* The lists hold C strings, or NULLs. */
typedef struct Source
{
	const char *filter;
	List *params;
	Bitmapset *options; /* the columns that its options name */
	bool nameless;		/* was it made for the table and columns themselves, as a rule's is? */

	List *former; /* the premises of the template that it is to renew */

	/* Unless "saved", source_resolve() and source_save() fill these in. */
	bool saved;
	bool renewable;
	List *names;  /* of the table, then by attnum of each column that it names */
	List *frozen; /* the type and value of each part that was evaluated once */
	List *claims;
} Source;

/* A source as it stands for the current user, under the active snapshot. */
typedef struct Resolution
{
	Node *policy; /* NULL unless row-level security applies */
	List *order;  /* the policy's */
	Node *filter;
	List *premises;
	const char *schema; /* in the table's name; empty if the search path finds it */
	List *reads;
	List *frozen; /* as Consts */
	bool renewable;
	int uses;
	PolicyDigest terms; /* from before anything was evaluated */
} Resolution;

extern Resolution source_resolve(Source *source, Relation rel, const TableInfo *table);
extern void source_name_column(List **names, AttrNumber attnum, char *name);
extern void source_save(Source *source, const Resolution *resolution);

/* All but the filter and its parameters, as flat bytes. */
extern void source_pack(const Source *source, StringInfo buffer);
extern void source_unpack(Source *source, const char *bytes);

#endif /* PUSHIDX_FILTER_SOURCE_H */
