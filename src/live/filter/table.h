/*
 * table.h
 *	  What a subscription depends on in a table and its partitions.
 *
 * Backends and the decoder describe a table with the same code, each under its own
 * view of the catalog, so that equal digests mean they saw the same thing.
 */
#ifndef PUSHIDX_FILTER_TABLE_H
#define PUSHIDX_FILTER_TABLE_H

#include "access/tupdesc.h"
#include "nodes/bitmapset.h"
#include "utils/relcache.h"

#include "live/sandbox/trust.h"

/* Why something cannot be subscribed to. */
typedef struct Problem
{
	const char *message; /* NULL if there is no problem */
	const char *hint;
	int sqlerrcode;
	bool about_access; /* rather than about the schema */
} Problem;

typedef struct TableColumn
{
	uint64 digest;		/* of its type, and of its expression if it is virtual */
	uint64 names;		/* a digest of the names that its values can print as, or zero */
	Trust json_trust;	/* the care its JSON form needs */
	Node *virtual_expr; /* NULL for a column that is stored */
} TableColumn;

typedef struct TableInfo
{
	Oid relid;
	Oid schema;
	char *name;
	Problem problem; /* if there is one, what follows may be incomplete */
	bool is_view;
	bool identity_is_full;
	List *members; /* OIDs of the table and its partitions at every level */
	List *files;   /* the number of each member's file */
	TupleDesc desc;
	TableColumn *columns; /* by attnum - 1 */
	Bitmapset *key;		  /* attnums of the primary key */
	uint64 digest;		  /* of the key, the members and their files */
	uint64 policy_digest; /* a digest of its policies, or of a view's definition */
	List *tracked;		  /* relations whose change outdates all this */
	bool has_json_cast;	  /* then so does any function's */
	bool prints_names;	  /* then so does any change of those names */
	uint64 described_at;
} TableInfo;

extern TableInfo *table_describe(Oid relid);
extern const TableInfo *table_describe_cached(Oid relid);
extern const TableInfo *table_lock(Oid relid, Relation *rel);
extern void table_report_missing(Oid relid);
extern bool table_is_outdated(TableInfo *table);

extern List *table_security_quals(Relation rel);
extern List *table_column_names(Oid relid, const Bitmapset *columns);
extern void problem_raise(Problem problem);

#endif /* PUSHIDX_FILTER_TABLE_H */
