/*
 * policy_digest.c
 *	  Noticing catalog changes that could alter the result of a policy or subquery.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "catalog/namespace.h"
#include "catalog/pg_auth_members.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_database.h"
#include "miscadmin.h"
#include "rewrite/rewriteHandler.h"
#include "rewrite/rowsecurity.h"
#include "utils/acl.h"
#include "utils/catcache.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"
#include "utils/syscache.h"

#include "base/compat.h"
#include "live/catalog/catalog.h"
#include "live/catalog/closure.h"
#include "live/catalog/definitions.h"
#include "live/catalog/mentions.h"
#include "live/catalog/premise.h"
#include "live/filter/calls.h"
#include "live/filter/policy_digest.h"

uint64 policy_functions_shift;

/* Return a digest of the policies that decide which of a table's rows a role may select. */
static uint64
applicable_policies_digest(const TableInfo *table, Oid role)
{
	uint64 digest = 1;

	if (table->is_view || check_enable_rls(table->relid, role, true) != RLS_ENABLED)
		return 0;
	foreach_ptr(const ReadPolicy, policy, table->policies)
	{
		bool applies = policy->roles == NIL;

		foreach_oid(named, policy->roles)
			applies |= has_privs_of_role(role, named);
		digest += applies ? policy->digest : 0;
	}
	return digest;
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
	digest.exact += hash_mix(digest.stored);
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
		known.roles.exact =
			known.roles.stored + catalog_sum_all(AuthMemRelationId, catalog_row_contents);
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
	inputs.own.exact += table->view_digest + applicable_policies_digest(table, role);
	if (uses & USES_FUNCTIONS)
	{
		inputs.functions = catalog_functions_digest();
		inputs.definitions = definitions_all_digest(role);
	}
	if (uses & (USES_ROLES | USES_ROLE_NAMES))
		read_all_roles(&inputs);
	if (uses & USES_TEXT_SEARCH)
		inputs.text_search = definitions_search_digest(InvalidOid);
	return inputs;
}

/* Combine the groups of inputs that the USES_* flags select. */
PolicyDigest
policy_digest(PolicyInputs inputs, int uses)
{
	uint64 functions = (uses & USES_FUNCTIONS) ? inputs.functions + policy_functions_shift : 0;
	PolicyDigest roles = (uses & USES_ROLES) ? inputs.roles : (PolicyDigest){0};

	return (PolicyDigest){digest_add(digest_add(inputs.own.stored, functions), roles.stored),
						  inputs.own.exact + hash_mix(roles.exact) +
							  ((uses & USES_ROLE_NAMES) ? inputs.role_names : 0) +
							  ((uses & USES_TEXT_SEARCH) ? inputs.text_search : 0)};
}

/*
 * Add what a relation that was read brings into a statement: the types of its columns, and what its
 * policies or its query mention.  The planner may have inlined those functions without a trace.
 */
static void
add_relation_mentions(Mentions *all, const Read *read)
{
	Relation rel = relation_open(read->relid, AccessShareLock);
	List *trees = rel->rd_rel->relkind == RELKIND_VIEW ? list_make1(get_view_query(rel)) : NIL;
	Mentions mentions;

	foreach_ptr(RowSecurityPolicy, policy, table_read_policies(rel))
		trees = lappend(trees, policy->qual);
	mentions = mentions_in_tree((Node *) trees);
	all->functions = list_concat(all->functions, mentions.functions);
	all->types = list_concat(all->types, mentions.types);
	foreach_column(attnum, read->columns)
		all->types = lappend_oid(all->types, get_atttype(read->relid, attnum));
	relation_close(rel, NoLock);
}

/*
 * Add a premise on all the functions and types that an evaluation by the current user can have
 * used, unless they are all the server's.  This may add premises to the Reads too.
 */
List *
policy_add_code_premise(List *premises, const Recording *recording)
{
	const Calls *calls = &recording->calls;
	Mentions all = {.functions = calls_list_inspected(calls), .types = list_copy(calls->types)};
	Roots roots;

	if (calls->uses & USES_LABELS)
		all.functions = lappend_oid(all.functions, F_ENUM_RANGE_ANYENUM);
	foreach_ptr(const Read, table_read, recording->reads)
		add_relation_mentions(&all, table_read);
	roots = closure_roots(all.functions, all.types);
	if (roots.count == 1)
		return premises;

	/* A subquery refers to its relations by OID, but a function that is inlined in it does not. */
	if (!closure_covers_relations(roots, GetUserId(), namespace_search_path))
		foreach_ptr(Read, table_read, recording->reads)
			if (!table_read->by_name)
				reads_note_name(table_read);
	return premises_add(premises,
						&(Question){PREMISE_CODE, .nargs = roots.count, .args = roots.oids});
}

/*
 * Are all functions and types as they were when the current user's inputs were read?  If not, that
 * premise may describe later ones than the evaluation has used.
 */
bool
policy_code_is_unchanged(const PolicyInputs *inputs)
{
	AcceptInvalidationMessages();
	return inputs->definitions == definitions_all_digest(GetUserId());
}
