/*
 * policy_digest.c
 *	  Noticing catalog changes that could alter the result of a policy or subquery.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_auth_members.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_database.h"
#include "catalog/pg_policy.h"
#include "catalog/pg_rewrite.h"
#include "miscadmin.h"
#include "utils/catcache.h"
#include "utils/syscache.h"

#include "live/catalog/catalog.h"
#include "live/catalog/definitions.h"
#include "live/filter/calls.h"
#include "live/filter/policy_digest.h"

uint64 policy_functions_shift;

/*
 * Return a digest of the contents of a table's policies, or of a view's definition.  Unlike
 * TableInfo.policy_digest, it tells apart two versions that one transaction made.
 */
static uint64
relation_contents(const TableInfo *table)
{
	if (table->is_view && OidIsValid(table->relid))
		return catalog_object_contents(RELOID, table->relid) +
			   catalog_sum(RewriteRelationId, RewriteRelRulenameIndexId, Anum_pg_rewrite_ev_class,
						   table->relid, catalog_row_contents);
	if (table->policy_digest == 0)
		return 0;
	return catalog_sum(PolicyRelationId, PolicyPolrelidPolnameIndexId, Anum_pg_policy_polrelid,
					   table->relid, catalog_row_contents);
}

/*
 * Return a digest of a role's name and of the attributes that affect policies, or zero if it has
 * been dropped.  The row's version is left out, so that a new password resets nothing.
 */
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

/* Return the database's owner, who is implicitly a member of pg_database_owner. */
static Oid
database_owner(void)
{
	return GetSysCacheOid1(DATABASEOID, Anum_pg_database_datdba, ObjectIdGetDatum(MyDatabaseId));
}

/*
 * Return a digest of the role, of each role that it belongs to at any depth, and of those grants.
 */
static PolicyDigest
role_digest(Oid role)
{
	List *roles = list_make1_oid(role);
	PolicyDigest digest = {0};

	for (int next = 0; next < list_length(roles); next++)
	{
		Oid member = list_nth_oid(roles, next);
		CatCList *grants = SearchSysCacheList1(AUTHMEMMEMROLE, ObjectIdGetDatum(member));

		digest.stored += attributes_digest(member);
		for (int i = 0; i < grants->n_members; i++)
		{
			HeapTuple tuple = &grants->members[i]->tuple;
			Oid granted = ((Form_pg_auth_members) GETSTRUCT(tuple))->roleid;

			digest.stored += catalog_row_version(granted, tuple);
			digest.exact += catalog_row_contents(tuple);
			roles = list_append_unique_oid(roles, granted);
		}
		ReleaseSysCacheList(grants);
	}
	digest.stored = digest_add(digest.stored, list_member_oid(roles, database_owner()));
	list_free(roles);
	return digest;
}

static uint64
role_row_digest(HeapTuple tuple)
{
	return attributes_digest(((Form_pg_authid) GETSTRUCT(tuple))->oid);
}

static uint64
role_name_digest(HeapTuple tuple)
{
	Form_pg_authid role = (Form_pg_authid) GETSTRUCT(tuple);

	return digest_add_string(role->oid, NameStr(role->rolname));
}

static uint64
grant_row_digest(HeapTuple tuple)
{
	return catalog_row_version(((Form_pg_auth_members) GETSTRUCT(tuple))->roleid, tuple);
}

/*
 * Fill in the digests of all that pg_has_role() can say of any two roles, and of all roles' names.
 */
static void
read_all_roles(PolicyInputs *inputs)
{
	static PolicyInputs known;
	static uint64 computed_at;
	uint64 start = catalog_clock();

	if (catalog_changed_since(computed_at, NIL))
	{
		known.roles.stored = database_owner() + catalog_sum_all(AuthIdRelationId, role_row_digest) +
							 catalog_sum_all(AuthMemRelationId, grant_row_digest);
		known.roles.exact = catalog_sum_all(AuthMemRelationId, catalog_row_contents);
		known.role_names = catalog_sum_all(AuthIdRelationId, role_name_digest);
		computed_at = start;
	}
	inputs->roles = known.roles;
	inputs->role_names = known.role_names;
}

/*
 * Read the inputs for a role and a table.  Groups that "uses" does not call for may be left zero.
 */
PolicyInputs
policy_read_inputs(const TableInfo *table, Oid role, int uses)
{
	PolicyInputs inputs = {role_digest(role)};

	inputs.own.stored = digest_add(table->policy_digest, inputs.own.stored);
	inputs.own.exact += relation_contents(table);
	if (uses & USES_FUNCTIONS)
		inputs.functions =
			(PolicyDigest){catalog_functions_digest(), definitions_code_digest(role)};
	if (uses & (USES_ROLES | USES_ROLE_NAMES))
		read_all_roles(&inputs);
	if (uses & (USES_FUNCTIONS | USES_TYPES))
		inputs.types = definitions_types_digest();
	if (uses & (USES_FUNCTIONS | USES_TEXT_SEARCH))
		inputs.text_search = definitions_search_digest(InvalidOid);
	return inputs;
}

/* Combine the groups of inputs that the USES_* flags select. */
PolicyDigest
policy_digest(PolicyInputs inputs, int uses)
{
	PolicyDigest functions = (uses & USES_FUNCTIONS) ? inputs.functions : (PolicyDigest){0};
	PolicyDigest roles = (uses & USES_ROLES) ? inputs.roles : (PolicyDigest){0};

	if (uses & USES_FUNCTIONS)
		functions.stored += policy_functions_shift;
	return (PolicyDigest){
		digest_add(digest_add(inputs.own.stored, functions.stored), roles.stored),
		inputs.own.exact + functions.exact + hash_mix(roles.exact) +
			((uses & USES_ROLE_NAMES) ? inputs.role_names : 0) +
			((uses & (USES_FUNCTIONS | USES_TYPES)) ? inputs.types : 0) +
			((uses & (USES_FUNCTIONS | USES_TEXT_SEARCH)) ? inputs.text_search : 0)};
}
