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
#include "catalog/pg_index.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_policy.h"
#include "catalog/pg_rewrite.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_relation.h"
#include "rewrite/rowsecurity.h"
#include "utils/acl.h"
#include "utils/datum.h"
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
 * List a MemberStorage, so far without a file, for each direct child of a member.  A partition
 * stops counting as soon as its concurrent detach begins.
 */
static List *
find_children(const MemberStorage *parent)
{
	List *children = NIL;

	foreach_catalog_row(scan, sysscan_by_oid(InheritsRelationId, InheritsParentIndexId,
											 Anum_pg_inherits_inhparent, parent->relid, NULL))
	{
		Form_pg_inherits link = (Form_pg_inherits) GETSTRUCT(scan.tuple);
		MemberStorage *child;

		if (link->inhdetachpending)
			continue;
		child = palloc0(sizeof(MemberStorage));
		child->relid = link->inhrelid;

		/* A partition that was detached and attached again may have been changed in between. */
		child->link = digest_add(parent->link, catalog_row_version(link->inhrelid, scan.tuple));
		children = lappend(children, child);
	}
	return children;
}

/*
 * Add the table or a partition, and all below it, to the members, and check that each can be
 * decoded.
 */
static void
describe_member(TableInfo *table, MemberStorage *storage)
{
	Oid relid = storage->relid;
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
	children = find_children(storage);

	storage->file = member->relfilenode;
	table->members = lappend_oid(table->members, relid);
	table->storage = lappend(table->storage, storage);
	table->storage_digest += hash_mix(digest_add(storage->link, storage->file));

	if (member->relkind == RELKIND_VIEW)
		note_problem(
			table, psprintf("\"%s\" is a view", name),
			"Watch the tables that it reads.  pushidx.subscribe_query() can then follow a SELECT from the view.");
	else if (member->relkind != RELKIND_RELATION && member->relkind != RELKIND_PARTITIONED_TABLE)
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

	foreach_ptr(MemberStorage, child, children)
		describe_member(table, child);
}

/* Find the key, and note a problem if there is no usable one. */
static void
describe_key(TableInfo *table)
{
	RowKey key = row_key_find(table->relid);

	table->key_index = key.index;
	foreach_int(attnum, key.columns)
		table->key = bms_add_member(table->key, attnum);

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

static void
add_constraint(TableInfo *table, uint64 digest, Bitmapset *columns)
{
	TableConstraint *constraint = palloc(sizeof(TableConstraint));

	*constraint = (TableConstraint){hash_mix(digest), columns};
	table->constraints = lappend(table->constraints, constraint);
	table->constraints_digest += constraint->digest;
}

/* Add the unique indexes to the constraints.  One that is built again has the same digest. */
static void
describe_unique_indexes(TableInfo *table)
{
	static const AttrNumber parts[] = {Anum_pg_index_indkey, Anum_pg_index_indcollation,
									   Anum_pg_index_indclass, Anum_pg_index_indexprs,
									   Anum_pg_index_indpred};

	foreach_catalog_row(scan, sysscan_by_oid(IndexRelationId, IndexIndrelidIndexId,
											 Anum_pg_index_indrelid, table->relid, NULL))
	{
		Form_pg_index index = (Form_pg_index) GETSTRUCT(scan.tuple);
		uint64 digest = digest_add(index->indnkeyatts, index->indnullsnotdistinct);
		Bitmapset *columns = NULL;

		if (!index->indisunique || !index->indisvalid || !index->indimmediate)
			continue;
		for (size_t i = 0; i < lengthof(parts); i++)
		{
			bool isnull;
			Datum value = heap_getattr(scan.tuple, parts[i], RelationGetDescr(scan.rel), &isnull);

			digest = digest_add(digest, isnull ? 0 : datum_image_hash(value, false, -1));
		}
		for (int i = 0; i < index->indnkeyatts; i++)
			if (index->indkey.values[i] > 0)
				columns = bms_add_member(columns, index->indkey.values[i]);
		add_constraint(table, digest, columns);
	}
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
		if (compat_column_is_not_null(table->relid, i + 1))
			add_constraint(table, i + 1, bms_make_singleton(i + 1));
		column->digest = catalog_values_digest(type);
		column->stored_digest = catalog_type_digest(type);
		column->names = printed_names_digest(type);
		table->prints_names |= column->names != 0;
		column->json_trust = trust_json_output(type);
		table->has_json_cast |= column->json_trust == TRUST_PROCEDURAL;
		column->virtual_expr = compat_virtual_column(rel, i + 1);
		if (column->virtual_expr != NULL)
		{
			const char *text = tree_to_text(column->virtual_expr);

			column->digest = digest_add_string(column->digest, text);
			column->stored_digest = digest_add_string(column->stored_digest, text);
		}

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

/* Fill in the ReadPolicies of a table, or the digest of a view. */
static void
describe_visibility(TableInfo *table, Relation rel)
{
	if (table->is_view)
		table->view_digest =
			digest_add(digest_add(rel->rd_rel->relowner, RelationIsSecurityView(rel) << 1 |
															 RelationHasSecurityInvoker(rel)),
					   catalog_sum(RewriteRelationId, RewriteRelRulenameIndexId,
								   Anum_pg_rewrite_ev_class, table->relid, catalog_row_contents));

	foreach_ptr(RowSecurityPolicy, policy, table_read_policies(rel))
	{
		const Oid *roles = (const Oid *) ARR_DATA_PTR(policy->roles);
		ReadPolicy *entry = palloc0(sizeof(ReadPolicy));

		entry->digest = digest_add_string(policy->permissive, tree_to_text(policy->qual));
		for (int i = 0; roles[0] != ACL_ID_PUBLIC && i < ARR_DIMS(policy->roles)[0]; i++)
			entry->roles = lappend_oid(entry->roles, roles[i]);
		table->policies = lappend(table->policies, entry);
	}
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
	MemberStorage *root = palloc0(sizeof(MemberStorage));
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
	root->relid = relid;
	describe_member(table, root);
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
	describe_visibility(table, rel);
	describe_key(table);
	describe_unique_indexes(table);
	describe_columns(table, rel);
	RelationClose(rel);
	return table;
}

/* Have a cached description freed when the transaction ends, since a caller may still use it. */
static void
retire_description(TableInfo *table)
{
	if (table != NULL)
		MemoryContextSetParent(GetMemoryChunkContext(table), TopTransactionContext);
}

/* Nobody asks for a dropped table again, so remove what is outdated whenever the cache doubles. */
static void
sweep_cache(HTAB *cache)
{
	static int64 sweep_at;
	HASH_SEQ_STATUS status;
	CachedTable *entry;

	if (hash_get_num_entries(cache) <= sweep_at)
		return;
	hash_seq_init(&status, cache);
	while ((entry = hash_seq_search(&status)) != NULL)
	{
		if (entry->table != NULL && !table_is_outdated(entry->table))
			continue;
		retire_description(entry->table);
		(void) hash_search(cache, &entry->relid, HASH_REMOVE, NULL);
	}
	sweep_at = 2 * hash_get_num_entries(cache);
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
	sweep_cache(cache);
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

	retire_description(entry->table);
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
		(table->has_json_cast && (catalog_any_function_changed_since(table->described_at) ||
								  catalog_any_type_changed_since(table->described_at))) ||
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

/* Does a column keep its values, and every operator its meaning, from one type to the other? */
bool
table_types_agree(Oid a, Oid b)
{
	return a == b || (a == VARCHAROID && b == TEXTOID) || (a == TEXTOID && b == VARCHAROID);
}

/* Mutator for table_fit_tree(). */
static Node *
fit_columns(Node *node, void *desc)
{
	const Var *old = (const Var *) node;
	Form_pg_attribute column;
	Var *new;

	/* A column that was cast to the type that it now has needs no cast. */
	if (node != NULL && IsA(node, RelabelType) && IsA(((RelabelType *) node)->arg, Var))
	{
		RelabelType *cast = (RelabelType *) expression_tree_mutator(node, fit_columns, desc);

		return applyRelabelType((Node *) cast->arg, cast->resulttype, cast->resulttypmod,
								cast->resultcollid, cast->relabelformat, cast->location, true);
	}
	if (node == NULL || !IsA(node, Var) || old->varattno <= 0 ||
		old->varattno > ((TupleDesc) desc)->natts)
		return expression_tree_mutator(node, fit_columns, desc);
	column = TupleDescAttr((TupleDesc) desc, old->varattno - 1);
	new = copyObject((Var *) node);
	if (!table_types_agree(old->vartype, column->atttypid))
		return (Node *) new;
	new->vartype = column->atttypid;
	new->vartypmod = column->atttypmod;
	if (new->vartype == old->vartype)
		return (Node *) new;
	return (Node *) makeRelabelType((Expr *) new, old->vartype, -1, old->varcollid,
									COERCE_IMPLICIT_CAST);
}

/*
 * Return a copy of a tree on the table's row that the planner and the executor will accept,
 * although some columns have been changed to types that agree with those in the tree.
 */
Node *
table_fit_tree(const TableInfo *table, Node *tree)
{
	return fit_columns(tree, table->desc);
}

/* List a table's RowSecurityPolicies that have a condition for SELECT, for whichever role. */
List *
table_read_policies(Relation rel)
{
	List *policies = NIL;

	foreach_ptr(RowSecurityPolicy, policy, rel->rd_rsdesc != NULL ? rel->rd_rsdesc->policies : NIL)
		if (policy->qual != NULL && (policy->polcmd == ACL_SELECT_CHR || policy->polcmd == '*'))
			policies = lappend(policies, policy);
	return policies;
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
