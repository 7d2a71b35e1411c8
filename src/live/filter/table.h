/*
 * table.h
 *	  Describing a table and its partitions, as far as subscriptions depend on them.
 *
 * Backends and the decoder describe a table with the same code, each under its own view of the
 * catalog.  So equal digests mean that they saw the same table.
 */
#ifndef PUSHIDX_FILTER_TABLE_H
#define PUSHIDX_FILTER_TABLE_H

#include "access/tupdesc.h"
#include "nodes/bitmapset.h"
#include "utils/relcache.h"

#include "live/sandbox/trust.h"

/* Why a table cannot be subscribed to, or a template can no longer be served. */
typedef struct Problem
{
	const char *message; /* NULL if there is no problem */
	const char *hint;
	int sqlerrcode;
	bool about_access; /* is it about privileges or policies, rather than the schema? */
	bool is_renewable; /* would resolving the template's source again mend it? */
} Problem;

/*
 * What TableInfo knows of a column beyond its tuple descriptor.  It is zeroed for a dropped column.
 */
typedef struct TableColumn
{
	uint64 digest;		  /* of how its values look, and of its expression if it is virtual */
	uint64 stored_digest; /* the same for a bind_on column's stored digest */
	uint64 names;		  /* a digest of the names that its values can print as, or zero */
	Trust json_trust;	  /* the trust of printing a value as JSON */
	Node *virtual_expr;	  /* NULL for a column that is stored */
} TableColumn;

/* Where a table or partition keeps its rows.  They can change unlogged only if this does. */
typedef struct MemberStorage
{
	Oid relid;
	Oid file;	 /* its relfilenode, which is zero if it is partitioned */
	uint64 link; /* a digest of how and when it became a part of the table */
} MemberStorage;

/* A unique index or a NOT NULL, on which a plan may rely. */
typedef struct TableConstraint
{
	uint64 digest;		/* of what it promises */
	Bitmapset *columns; /* its attnums, other than those within expressions */
} TableConstraint;

/* A policy that has a say in which rows a SELECT shows. */
typedef struct ReadPolicy
{
	uint64 digest; /* of its condition, and of whether it is permissive */
	List *roles;   /* the OIDs of those that it applies to, or NIL for all */
} ReadPolicy;

/* A table or view as the catalog showed it at one time. */
typedef struct TableInfo
{
	Oid relid;
	Oid schema;
	char *name;
	Problem problem; /* if there is one, what follows may be incomplete */
	bool is_view;
	bool identity_is_full; /* does every leaf table have REPLICA IDENTITY FULL? */
	List *members;		   /* OIDs of the table and its partitions at every level */
	List *storage;		   /* a MemberStorage for each member */
	uint64 storage_digest; /* of those */
	TupleDesc desc;
	TableColumn *columns; /* by attnum - 1 */
	Bitmapset *key;		  /* attnums of the key; see live/catalog/row_key.h */
	Oid key_index;
	uint64 policy_digest;	   /* of its policies, or of a view's definition; stored */
	List *policies;			   /* ReadPolicies, if it has row-level security */
	uint64 view_digest;		   /* of a view's query, and of whose privileges that is run with */
	List *constraints;		   /* TableConstraints */
	uint64 constraints_digest; /* of those */
	List *tracked;			   /* the relations whose change outdates this struct */
	bool has_json_cast;		   /* if so, a change to any function or type outdates it too */
	bool prints_names;		   /* if so, see printed_names_changed_since() too */
	uint64 described_at;	   /* catalog_clock() when it was last known to be current */
} TableInfo;

/* Run the body for each member of a Bitmapset of attribute numbers, in ascending order. */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define foreach_column(var, set) for (int var = -1; (var = bms_next_member(set, var)) >= 0;)
/* NOLINTEND(bugprone-macro-parentheses) */

extern TableInfo *table_describe(Oid relid);
extern const TableInfo *table_describe_cached(Oid relid);
extern const TableInfo *table_lock(Oid relid, Relation *rel);
extern void table_report_missing(Oid relid);
extern bool table_is_outdated(TableInfo *table);

extern bool table_types_agree(Oid a, Oid b);
extern Node *table_fit_tree(const TableInfo *table, Node *tree);

extern List *table_read_policies(Relation rel);
extern List *table_security_quals(Relation rel);
extern List *table_column_names(Oid relid, const Bitmapset *columns);
extern void problem_raise(Problem problem);

#endif /* PUSHIDX_FILTER_TABLE_H */
