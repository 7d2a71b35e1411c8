/*
 * table.c
 *	  Describing a table and its partitions, as far as subscriptions depend on them.
 *
 * The decoder must never wait for a lock on a user's table.  So describing a table reads the
 * catalogs where a backend would lock and open relations.
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/catalog.h"
#include "catalog/pg_am.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_policy.h"
#include "catalog/pg_rewrite.h"
#include "miscadmin.h"
#include "parser/parse_relation.h"
#include "rewrite/rowsecurity.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"
#include "utils/syscache.h"

#include "base/compat.h"
#include "base/local.h"
#include "base/sysscan.h"
#include "live/catalog/catalog.h"
#include "live/catalog/printed.h"
#include "live/catalog/row_key.h"
#include "live/filter/table.h"
#include "live/filter/tree.h"

/* An entry in the cache of table_describe_cached(). */
typedef struct CachedTable
{
	Oid relid;
	TableInfo *table;
} CachedTable;

/* Raise the problem as an error, if there is one. */
void
problem_raise(Problem problem)
{
	if (problem.message != NULL)
		ereport(ERROR, (errcode(problem.sqlerrcode), errmsg("%s", problem.message),
						errhint("%s", problem.hint)));
}

/* Record why the table cannot be watched, unless an earlier reason has been recorded. */
static void
note_problem(TableInfo *table, const char *message, const char *hint)
{
	if (table->problem.message == NULL)
		table->problem = (Problem){message, hint, ERRCODE_FEATURE_NOT_SUPPORTED};
}

/*
 * Return the direct children of a table, and add their links to *digest.  A partition
 * stops counting as soon as its concurrent detach begins.
 */
static List *
find_children(Oid parent, uint64 *digest)
{
	List *children = NIL;

	foreach_catalog_row(scan, sysscan_by_oid(InheritsRelationId, InheritsParentIndexId,
											 Anum_pg_inherits_inhparent, parent, NULL))
	{
		Form_pg_inherits link = (Form_pg_inherits) GETSTRUCT(scan.tuple);

		if (link->inhdetachpending)
			continue;
		children = lappend_oid(children, link->inhrelid);

		/* A partition that was detached and attached again may have been changed in between. */
		*digest += catalog_row_version(link->inhrelid, scan.tuple);
	}
	return children;
}

/*
 * Add the table or a partition, and all below it, to the members, and check that each can be
 * decoded.
 */
static void
describe_member(TableInfo *table, Oid relid)
{
	HeapTuple tuple;
	Form_pg_class member;
	const char *name;
	List *children;

	check_stack_depth();
	catalog_track(relid);
	tuple = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(relid));
	if (!HeapTupleIsValid(tuple))
		return;
	member = (Form_pg_class) GETSTRUCT(tuple);
	name = NameStr(member->relname);
	children = find_children(relid, &table->digest);

	/* A rewrite changes values with no row events, but it always makes a new file. */
	table->members = lappend_oid(table->members, relid);
	table->files = lappend_oid(table->files, member->relfilenode);
	table->digest += digest_add(relid, member->relfilenode);

	if (member->relkind != RELKIND_RELATION && member->relkind != RELKIND_PARTITIONED_TABLE)
		note_problem(table, psprintf("\"%s\" is not an ordinary or partitioned table", name),
					 "Only tables whose rows are stored in this database can be watched.");
	else if (IsSystemClass(relid, member))
		note_problem(table, psprintf("\"%s\" is a system catalog", name),
					 "Watch a table of your own.");
	else if (member->relpersistence != RELPERSISTENCE_PERMANENT)
		note_problem(table, psprintf("changes to table \"%s\" are not written to WAL", name),
					 "Watch a table that is neither temporary nor unlogged.");
	else if (member->relkind == RELKIND_RELATION && member->relam != HEAP_TABLE_AM_OID)
		note_problem(
			table, psprintf("table \"%s\" does not use the heap access method", name),
			"Only changes to heap tables are known to be decoded.  Use ALTER TABLE ... SET "
			"ACCESS METHOD heap.");
	else if (member->relkind == RELKIND_RELATION && children != NIL)
		note_problem(table, psprintf("table \"%s\" has inheritance children", name),
					 "Watch each child, or use declarative partitioning.");
	else if (member->relkind == RELKIND_RELATION && member->relreplident != REPLICA_IDENTITY_FULL)
		table->identity_is_full = false;
	heap_freetuple(tuple);

	foreach_oid(child, children)
		describe_member(table, child);
}

/* Find the key, and note a problem if there is no usable one. */
static void
describe_key(TableInfo *table)
{
	RowKey key = row_key_find(table->relid);

	foreach_ptr(RowKey, unique, row_key_list_unique(table->relid))
		table->constraints += unique->index;
	foreach_int(attnum, key.columns)
		table->key = bms_add_member(table->key, attnum);

	/*
	 * Use the index's OID, not its columns.  If the key was dropped and added again, two rows may
	 * have had the same key in between.
	 */
	table->digest = digest_add(table->digest, key.index);

	if (table->key == NULL)
		note_problem(table, psprintf("table \"%s\" has no key", table->name),
					 "Events name their row by a key.  Add a primary key, or a unique index on NOT "
					 "NULL columns that is not partial, deferrable or on an expression.");
	else if (OidIsValid(key.deferrable_in))
		note_problem(table,
					 psprintf("the primary key of table \"%s\" is deferrable",
							  get_rel_name(key.deferrable_in)),
					 "Make the primary key NOT DEFERRABLE.");
}

/* Fill in the tuple descriptor and the TableColumns, and track the row types within the columns. */
static void
describe_columns(TableInfo *table, Relation rel)
{
	table->desc = CreateTupleDescCopy(RelationGetDescr(rel));
	table->columns = palloc0(table->desc->natts * sizeof(TableColumn));

	for (int i = 0; i < table->desc->natts; i++)
	{
		Oid type = TupleDescAttr(table->desc, i)->atttypid;
		TableColumn *column = &table->columns[i];

		if (!OidIsValid(type))
			continue;
		table->constraints =
			digest_add(table->constraints, compat_column_is_not_null(table->relid, i + 1));
		column->digest = catalog_type_digest(type);
		column->names = printed_names_digest(type);
		table->prints_names |= column->names != 0;
		column->json_trust = trust_json_output(type);
		table->has_json_cast |= column->json_trust == TRUST_PROCEDURAL;
		column->virtual_expr = compat_virtual_column(rel, i + 1);
		if (column->virtual_expr != NULL)
			column->digest = digest_add_string(column->digest, tree_to_text(column->virtual_expr));

		foreach_oid(part, catalog_types_within(NIL, type))
			if (OidIsValid(get_typ_typrelid(part)))
				table->tracked = lappend_oid(table->tracked, get_typ_typrelid(part));
	}
}

/*
 * Return a digest of a table's policies and of what exempts its owner from them, or of a view's
 * definition.  It is zero for a table without row-level security.  This digest goes into
 * Template.stored_digest.
 */
static uint64
policies_digest(Oid relid)
{
	HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(relid));
	Form_pg_class form;
	uint64 digest = 0;

	if (!HeapTupleIsValid(tuple))
		return 0;
	form = (Form_pg_class) GETSTRUCT(tuple);
	if (form->relkind == RELKIND_VIEW)
		digest = digest_add(catalog_row_version(relid, tuple),
							catalog_rows_digest(RewriteRelationId, RewriteRelRulenameIndexId,
												Anum_pg_rewrite_ev_class, relid));
	else if (form->relrowsecurity)
		digest = digest_add(digest_add(form->relowner, form->relforcerowsecurity),
							catalog_rows_digest(PolicyRelationId, PolicyPolrelidPolnameIndexId,
												Anum_pg_policy_polrelid, relid));
	ReleaseSysCache(tuple);
	return digest;
}

/*
 * Describe a table in the current memory context, without locking it.  If the table does not exist
 * or cannot be watched, the result has a problem.
 *
 * InvalidOid gives a view without columns.  That is the table of a subscription to a query, and of
 * the dependency by which a query notices changes to the catalog that concern no one table.
 */
TableInfo *
table_describe(Oid relid)
{
	TableInfo *table = palloc0(sizeof(TableInfo));
	Relation rel;

	table->relid = relid;
	table->identity_is_full = true;
	table->described_at = catalog_clock();
	if (!OidIsValid(relid))
	{
		table->name = "";
		table->is_view = true;
		table->prints_names = true; /* a PREMISE_PRINTED may cover some */
		table->desc = CreateTemplateTupleDesc(0);
		return table;
	}
	describe_member(table, relid);
	table->tracked = list_copy(table->members);

	if (table->members == NIL || (rel = RelationIdGetRelation(relid)) == NULL)
	{
		table->problem = (Problem){"the table has been dropped", "Watch a table that exists.",
								   ERRCODE_UNDEFINED_TABLE};
		return table;
	}
	table->name = pstrdup(RelationGetRelationName(rel));
	table->schema = RelationGetNamespace(rel);
	table->is_view = rel->rd_rel->relkind == RELKIND_VIEW;
	table->policy_digest = policies_digest(relid);
	describe_key(table);
	describe_columns(table, rel);
	RelationClose(rel);
	return table;
}

/* Like table_describe(), but cached.  The result stays valid until the transaction ends. */
const TableInfo *
table_describe_cached(Oid relid)
{
	static HTAB *cache;
	CachedTable *entry;
	bool found;
	MemoryContext context;
	MemoryContext caller;
	TableInfo *table;

	if (cache == NULL)
		cache = HASH_CREATE("pushidx tables", 16, Oid, CachedTable, TopMemoryContext);
	entry = hash_search(cache, &relid, HASH_ENTER, &found);
	if (!found)
		entry->table = NULL;
	if (entry->table != NULL && (entry->table->members != NIL || !OidIsValid(relid)) &&
		!table_is_outdated(entry->table))
		return entry->table;

	context = AllocSetContextCreate(CurrentMemoryContext, "pushidx table", ALLOCSET_SMALL_SIZES);
	caller = MemoryContextSwitchTo(context);
	table = table_describe(relid);
	MemoryContextSwitchTo(caller);

	/* The caller may still be using the outdated description. */
	if (entry->table != NULL)
		MemoryContextSetParent(GetMemoryChunkContext(entry->table), TopTransactionContext);
	MemoryContextSetParent(context, CacheMemoryContext);
	entry->table = table;
	return table;
}

/*
 * Open a table into *rel, with an AccessShareLock that lasts for the transaction, and describe it.
 */
const TableInfo *
table_lock(Oid relid, Relation *rel)
{
	if ((*rel = try_relation_open(relid, AccessShareLock)) == NULL)
		table_report_missing(relid);
	return table_describe_cached(relid);
}

/* Raise the error for a table that does not exist. */
void
table_report_missing(Oid relid)
{
	ereport(ERROR,
			(errcode(ERRCODE_UNDEFINED_TABLE), errmsg("relation with OID %u does not exist", relid),
			 errhint("Name a table that exists.")));
}

/* Might describing the table again give another result?  If not, described_at is advanced. */
bool
table_is_outdated(TableInfo *table)
{
	if (catalog_changed_since(table->described_at, table->tracked) ||
		(table->has_json_cast && catalog_any_function_changed_since(table->described_at)) ||
		(table->prints_names && printed_names_changed_since(table->described_at)))
		return true;
	table->described_at = catalog_clock();
	return false;
}

/* Return the present names of these columns, with NULL for any that the catalog does not have. */
List *
table_column_names(Oid relid, const Bitmapset *columns)
{
	List *names = NIL;

	foreach_column(attnum, columns)
		names = lappend(names, get_attname(relid, attnum, true));
	return names;
}

/*
 * Return the quals that row-level security would add to the current user's SELECT, or NIL if it
 * does not apply.  They come from the server's own rewriter, so permissive and restrictive policies
 * combine as they do there.  The caller has locked the table.
 */
List *
table_security_quals(Relation rel)
{
	ParseState *pstate;
	RangeTblEntry *entry;
	Query *query;
	List *quals;
	List *checks;
	bool secured;
	bool has_sublinks;

	if (check_enable_rls(RelationGetRelid(rel), InvalidOid, false) != RLS_ENABLED)
		return NIL;

	pstate = make_parsestate(NULL);
	entry = addRangeTableEntryForRelation(pstate, rel, AccessShareLock, NULL, true, true)->p_rte;
	query = makeNode(Query);
	query->commandType = CMD_SELECT;
	compat_adopt_range_table(query, pstate);
	get_row_security_policies(query, entry, 1, &quals, &checks, &secured, &has_sublinks);
	return quals;
}
