/*
 * terms.c
 *	  The terms on which a role sees a table: its policies, and noticing when they change.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/table.h"
#include "catalog/pg_auth_members.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_database.h"
#include "catalog/pg_policy.h"
#include "catalog/pg_rewrite.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "parser/parse_relation.h"
#include "rewrite/rowsecurity.h"
#include "utils/catcache.h"
#include "utils/rls.h"
#include "utils/syscache.h"

#include "base/compat.h"
#include "filter/calls.h"
#include "filter/catalog.h"
#include "filter/terms.h"

Node *
terms_policy(Relation rel)
{
	ParseState *pstate;
	RangeTblEntry *entry;
	Query *query;
	List *quals;
	List *checks;
	bool secured;
	bool has_sublinks;

	if (check_enable_rls(RelationGetRelid(rel), InvalidOid, false) != RLS_ENABLED)
		return NULL;

	pstate = make_parsestate(NULL);
	entry = addRangeTableEntryForRelation(pstate, rel, AccessShareLock, NULL, true, true)->p_rte;
	query = makeNode(Query);
	query->commandType = CMD_SELECT;
	compat_adopt_range_table(query, pstate);
	get_row_security_policies(query, entry, 1, &quals, &checks, &secured, &has_sublinks);
	return (Node *) make_ands_explicit(quals);
}

/* Covers a table's policies and whom they apply to, or a view's definition. */
uint64
terms_relation_digest(Oid relid)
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

/* A new password is no change of terms. */
static uint64
attributes_digest(Oid role)
{
	HeapTuple tuple = SearchSysCache1(AUTHOID, ObjectIdGetDatum(role));
	Form_pg_authid form;
	uint64 digest;

	if (!HeapTupleIsValid(tuple))
		return 0;
	form = (Form_pg_authid) GETSTRUCT(tuple);
	digest = digest_add_string(form->rolsuper << 2 | form->rolbypassrls << 1 | form->rolinherit,
							   NameStr(form->rolname));
	ReleaseSysCache(tuple);
	return digest;
}

static Oid
database_owner(void)
{
	HeapTuple tuple = SearchSysCache1(DATABASEOID, ObjectIdGetDatum(MyDatabaseId));
	Oid owner;

	if (!HeapTupleIsValid(tuple))
		return InvalidOid;
	owner = ((Form_pg_database) GETSTRUCT(tuple))->datdba;
	ReleaseSysCache(tuple);
	return owner;
}

/* Covers the role, and each that it is a member of. */
static uint64
role_digest(Oid role)
{
	List *roles = list_make1_oid(role);
	uint64 digest = 0;

	for (int next = 0; next < list_length(roles); next++)
	{
		Oid member = list_nth_oid(roles, next);
		CatCList *grants = SearchSysCacheList1(AUTHMEMMEMROLE, ObjectIdGetDatum(member));

		digest += attributes_digest(member);
		for (int i = 0; i < grants->n_members; i++)
		{
			HeapTuple tuple = &grants->members[i]->tuple;
			Oid granted = ((Form_pg_auth_members) GETSTRUCT(tuple))->roleid;

			digest += catalog_row_version(granted, tuple);
			roles = list_append_unique_oid(roles, granted);
		}
		ReleaseSysCacheList(grants);
	}
	digest = digest_add(digest, list_member_oid(roles, database_owner()));
	list_free(roles);
	return digest;
}

/* Covers what pg_has_role() can say of any two roles. */
static uint64
all_roles_digest(void)
{
	static uint64 digest;
	static uint64 computed_at;
	uint64 start = catalog_clock();
	uint64 sum;
	Relation rel;
	SysScanDesc scan;
	HeapTuple tuple;

	if (!catalog_changed_since(computed_at, NIL))
		return digest;

	sum = database_owner();
	rel = table_open(AuthIdRelationId, AccessShareLock);
	scan = systable_beginscan(rel, InvalidOid, false, NULL, 0, NULL);
	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
		sum += attributes_digest(((Form_pg_authid) GETSTRUCT(tuple))->oid);
	systable_endscan(scan);
	table_close(rel, AccessShareLock);

	rel = table_open(AuthMemRelationId, AccessShareLock);
	scan = systable_beginscan(rel, InvalidOid, false, NULL, 0, NULL);
	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
		sum += catalog_row_version(((Form_pg_auth_members) GETSTRUCT(tuple))->roleid, tuple);
	systable_endscan(scan);
	table_close(rel, AccessShareLock);

	computed_at = start;
	return digest = sum;
}

/* Only the parts that "uses" may call for. */
Terms
terms_read(const TableInfo *table, Oid role, int uses)
{
	return (Terms){digest_add(table->terms, role_digest(role)),
				   (uses & USES_FUNCTIONS) ? catalog_functions_digest() : 0,
				   (uses & USES_ROLES) ? all_roles_digest() : 0};
}

uint64
terms_digest(Terms terms, int uses)
{
	return digest_add(digest_add(terms.own, (uses & USES_FUNCTIONS) ? terms.functions : 0),
					  (uses & USES_ROLES) ? terms.roles : 0);
}
