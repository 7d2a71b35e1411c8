/*
 * template.c
 *	  The template: all that a subscription asks for, except its constants and its channel.
 *
 * Templates are built by the process that resolves a subscription.  The other functions lock no
 * user's table, and the decoder calls them under a historic snapshot.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rls.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "base/compat.h"
#include "base/pack.h"
#include "live/catalog/catalog.h"
#include "live/catalog/closure.h"
#include "live/catalog/mentions.h"
#include "live/catalog/names.h"
#include "live/catalog/premise.h"
#include "live/catalog/printed.h"
#include "live/filter/template.h"
#include "live/filter/tree.h"
#include "live/lookup/bisect.h"

/* write_lifted() starts afresh once it has kept this many trees, or this many bytes. */
#define MAX_WRITTEN_TREES 32
#define MAX_WRITTEN_BYTES ((Size) 256 * 1024)

/*
 * The head of a template in the layout that the stored digest hashes.  The columns and the strings
 * follow.  Template may change, but this struct must not.
 */
typedef struct StoredHead
{
	uint32 size;
	Oid relid;
	Oid subscriber;
	TemplateKind kind;
	uint64 policy_digest;
	Trust trust;
	int uses;
	bool initial;
	bool all_columns;
	AttrNumber bind_on;
	Oid bind_operator;
	int nconstants;
	uint32 offsets[3]; /* of the tree, the policy and the search path */
	int ncolumns;
	char rest[FLEXIBLE_ARRAY_MEMBER];
} StoredHead;

/*
 * Return a digest of which of a dependency's columns its role may read, or zero if the role may
 * read the whole table.
 */
static uint64
privileges_digest(const Template *template)
{
	uint64 digest = 0;
	bool missing = false;

	if (pg_class_aclcheck_ext(template->relid, template->subscriber, ACL_SELECT, &missing) ==
		ACLCHECK_OK)
		return 0;
	for (int i = 0; i < template->ncolumns; i++)
		digest = digest_add(digest,
							pg_attribute_aclcheck_ext(template->relid, template->columns[i].attnum,
													  template->subscriber, ACL_SELECT, &missing));
	return digest_add(digest, 1);
}

/*
 * Return a digest of the names of a dependency's table and columns.  A subquery or function may
 * have found them by those names.
 */
static uint64
names_digest(const Template *template, const TableInfo *table)
{
	const char *schema = get_namespace_name(table->schema);
	uint64 digest =
		digest_add_string(digest_add_string(0, schema != NULL ? schema : ""), table->name);

	for (int i = 0; i < template->ncolumns && !table->is_view; i++)
		digest = digest_add_string(
			digest, NameStr(TupleDescAttr(table->desc, template->columns[i].attnum - 1)->attname));
	return digest_add(digest, template->all_columns ? table->desc->natts : 0);
}

/*
 * Compute the template's policy digest from the catalog as it is now.  A dependency's digest also
 * covers privileges and names, so that a change to either renews the subscription that the
 * dependency belongs to.
 */
static PolicyDigest
current_policy_digest(const Template *template, const TableInfo *table)
{
	PolicyDigest digest = policy_digest(
		policy_read_inputs(table, template->subscriber, template->uses), template->uses);
	uint64 may_use_schema;
	uint64 privileges;
	uint64 names;

	if (template->kind != TEMPLATE_DEPENDENCY || !OidIsValid(table->relid))
		return digest;
	may_use_schema = compat_may_use_schema(table->schema, template->subscriber);
	privileges = privileges_digest(template);
	names = names_digest(template, table);
	digest.stored =
		digest_add(digest_add(digest_add(digest.stored, may_use_schema), privileges), names);
	digest.exact = digest_add(digest.exact, privileges);
	if (template->uses & USES_NAMES)
		digest.exact = digest_add(digest_add(digest.exact, may_use_schema), names);

	/* A statement that names no column, as count(*) does, needs the privilege on any one. */
	if (privileges != 0)
		digest.exact +=
			pg_attribute_aclcheck_all(table->relid, template->subscriber, ACL_SELECT, ACLMASK_ANY);
	return digest;
}

/* Append the digests of the constraints that a plan which reads these columns can rely on. */
static void
append_constraints(StringInfo buffer, const TableInfo *table, const Bitmapset *columns)
{
	foreach_ptr(const TableConstraint, constraint, table->constraints)
		if (bms_is_subset(constraint->columns, columns))
			appendBinaryStringInfo(buffer, (const char *) &constraint->digest, sizeof(uint64));
}

/* Does the table still have those constraints?  A new one outdates no plan. */
static bool
constraints_hold(const Template *template, const TableInfo *table)
{
	for (uint32 at = template->constraints_offset; at < template->premises_offset;
		 at += sizeof(uint64))
	{
		bool found = false;

		foreach_ptr(const TableConstraint, constraint, table->constraints)
			found |= memcmp(&constraint->digest, (const char *) template + at, sizeof(uint64)) == 0;
		if (!found)
			return false;
	}
	return true;
}

/* Set the template's bind_operator, and return a comparison that uses it, for rating its trust. */
static Node *
choose_bind_operator(Template *template, Form_pg_attribute column)
{
	Expr *value = (Expr *) makeVar(1, column->attnum, column->atttypid, column->atttypmod,
								   column->attcollation, 0);

	template->bind_operator =
		lookup_type_cache(getBaseType(column->atttypid), TYPECACHE_EQ_OPR)->eq_opr;
	if (!OidIsValid(template->bind_operator))
		ereport(ERROR,
				(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				 errmsg("cannot bind on column \"%s\"", NameStr(column->attname)),
				 errdetail("Type %s has no equality operator.", format_type_be(column->atttypid)),
				 errhint("Bind on another column.")));
	return (Node *) make_opclause(template->bind_operator, BOOLOID, false, value, value, InvalidOid,
								  column->attcollation);
}

/*
 * Rate the trees and the bind_on comparison, and return the higher trust.  They are rated apart so
 * that the comparison does not count towards the limit on the nodes of safe trees.
 */
static Trust
trust_both(Trust (*rate)(Node *expr), List *trees, Node *comparison)
{
	Trust first = rate((Node *) trees);
	Trust second = rate(comparison);

	return Max(first, second);
}

/*
 * Compute Template.stored_digest from the first "length" bytes of the template, which leave out the
 * order and all that follows it.  "trust" is the rating by trust_with_leakproof().
 */
static uint64
compute_stored_digest(const Template *template, int length, Trust trust)
{
	const uint32 offsets[] = {template->tree_offset, template->policy_offset,
							  template->search_path_offset};
	int shift = offsetof(Template, columns) - offsetof(StoredHead, rest);
	StoredHead *head = palloc0(MAXALIGN(length - shift));

	head->size = MAXALIGN(length - shift);
	head->relid = template->relid;
	head->subscriber = template->subscriber;
	head->kind = template->kind;
	head->policy_digest = template->policy_digest.stored;
	head->trust = trust;
	head->uses = template->uses & (USES_FUNCTIONS | USES_ROLES);
	head->initial = template->initial;
	head->all_columns = template->all_columns;
	head->bind_on = template->bind_on;
	head->bind_operator = template->bind_operator;
	head->nconstants = template->nconstants;
	for (size_t i = 0; i < lengthof(offsets); i++)
		head->offsets[i] = offsets[i] > 0 ? offsets[i] - shift : 0;
	head->ncolumns = template->ncolumns;
	memcpy(head->rest, template->columns, length - offsetof(Template, columns));
	return digest_add_bytes(0, head, head->size);
}

/*
 * Return tree_to_text() of a lifted tree, valid until the next call.  The last few results are
 * cached, since comparing a small tree takes a fraction of the time that writing it out does.
 */
static const char *
write_lifted(Node *tree)
{
	static MemoryContext context;
	static Node *trees[MAX_WRITTEN_TREES];
	static char *texts[MAX_WRITTEN_TREES];
	static int count;
	MemoryContext caller;

	for (int i = count - 1; i >= 0; i--)
		if (equal(tree, trees[i]))
			return texts[i];
	if (context == NULL)
		context =
			AllocSetContextCreate(TopMemoryContext, "pushidx last trees", ALLOCSET_SMALL_SIZES);
	if (count == MAX_WRITTEN_TREES || MemoryContextMemAllocated(context, false) > MAX_WRITTEN_BYTES)
	{
		count = 0;
		MemoryContextReset(context);
	}
	caller = MemoryContextSwitchTo(context);
	trees[count] = copyObject(tree);
	texts[count] = tree_to_text(tree);
	MemoryContextSwitchTo(caller);
	return texts[count++];
}

/*
 * Build a template from a resolved filter and options, which include the resolved policy.  The
 * constants of both trees are lifted out, and appended to "constants".  The caller must go on to
 * call template_check().
 */
Template *
template_build(const TableInfo *table, Node *tree, const TemplateOptions *options,
			   StringInfo constants)
{
	Bitmapset *filtered = tree_columns(tree);
	Bitmapset *secured = tree_columns(options->policy);
	List *trees = list_make2(options->policy, tree);
	Node *comparison = NULL;
	Template head;
	Template *template;
	StringInfoData buffer;
	Trust stored_trust;
	int stored_length;

	memset(&head, 0, sizeof(head));
	head.relid = table->relid;
	head.subscriber = OidIsValid(options->role) ? options->role : GetUserId();
	head.kind = options->kind;
	head.policy_digest = options->policy_digest;
	head.uses = options->uses;
	head.initial = options->initial;
	head.all_columns = options->all_columns;
	head.bind_on = options->bind_on;
	head.cached = options->cached;

	/* A fixed template may be given other constants; see resolve_repeat(). */
	if (head.kind != TEMPLATE_FIXED)
		head.sorted_arrays = bisect_find_sorted((Node *) trees);
	if (head.bind_on != 0)
		comparison = choose_bind_operator(&head, TupleDescAttr(table->desc, head.bind_on - 1));
	stored_trust = head.trust = trust_both(trust_expression, trees, comparison);
	if (head.trust == TRUST_BUILTIN)
		stored_trust = trust_both(trust_with_leakproof, trees, comparison);

	initStringInfo(&buffer);
	appendStringInfoSpaces(&buffer, offsetof(Template, columns));
	for (int attnum = 1; attnum <= table->desc->natts; attnum++)
	{
		Form_pg_attribute attr = TupleDescAttr(table->desc, attnum - 1);
		TemplateColumn column = {attnum, 0, attr->atttypid, attr->atttypmod, attr->attcollation};

		column.uses = (bms_is_member(attnum, filtered) ? USE_FILTER : 0) |
					  (bms_is_member(attnum, secured) ? USE_POLICY : 0) |
					  (bms_is_member(attnum, options->payload) ? USE_PAYLOAD : 0) |
					  (bms_is_member(attnum, options->split_on) ? USE_SPLIT : 0) |
					  (attnum == options->bind_on ? USE_BIND : 0);
		if (column.uses == 0)
			continue;
		appendBinaryStringInfo(&buffer, (char *) &column, sizeof(column));
		head.ncolumns++;
	}

	trees = (List *) tree_lift_constants((Node *) trees, options->old_forms, constants,
										 &head.nconstants);
	head.tree_offset = pack_string(&buffer, write_lifted(lsecond(trees)));
	if (options->policy != NULL)
		head.policy_offset = pack_string(&buffer, tree_to_text(linitial(trees)));
	if (head.trust == TRUST_PROCEDURAL)
		head.search_path_offset = pack_string(&buffer, namespace_search_path);
	stored_length = buffer.len;

	if (options->order != NIL)
		head.order_offset = pack_string(&buffer, nodeToString(options->order));
	pack_align(&buffer);
	head.constraints_offset = buffer.len;
	if (head.uses & USES_CONSTRAINTS)
		append_constraints(&buffer, table, options->split_on);
	head.premises_offset = buffer.len;
	foreach_ptr(const Premise, premise, options->premises)
		appendBinaryStringInfo(&buffer, (const char *) premise, premise->size);

	head.size = buffer.len;
	template = memcpy(buffer.data, &head, offsetof(Template, columns));
	if (head.kind == TEMPLATE_DEPENDENCY)
		template->policy_digest = current_policy_digest(template, table);
	template->stored_digest = compute_stored_digest(template, stored_length, stored_trust);
	return template;
}

/* Copy a template into the current memory context. */
Template *
template_copy(const Template *template)
{
	return memcpy(palloc(template->size), template, template->size);
}

/* Return a copy of the filter, with Params in place of its constants. */
Node *
template_tree(const Template *template)
{
	return stringToNode((const char *) template + template->tree_offset);
}

/* Likewise return the policy, or NULL if there is none. */
Node *
template_policy(const Template *template)
{
	return template->policy_offset > 0
			   ? stringToNode((const char *) template + template->policy_offset)
			   : NULL;
}

/* Return the order of the policy's conjuncts; see policy_order.h. */
List *
template_policy_order(const Template *template)
{
	return template->order_offset > 0
			   ? stringToNode((const char *) template + template->order_offset)
			   : NIL;
}

/* Return a List of the premises, which point into the template. */
List *
template_premises(const Template *template)
{
	List *premises = NIL;

	for (uint32 offset = template->premises_offset; offset < template->size;
		 offset += ((Premise *) llast(premises))->size)
		premises = lappend(premises, (char *) template + offset);
	return premises;
}

/* Return the options that the subscriber passed to subscribe().  The other fields are zero. */
TemplateOptions
template_options(const Template *template)
{
	return (TemplateOptions){template->initial, template->all_columns,
							 template_columns(template, USE_PAYLOAD),
							 template_columns(template, USE_SPLIT), template->bind_on};
}

/* Return the role and the search path that the template's code must run with. */
Persona
template_persona(const Template *template)
{
	const char *search_path = (const char *) template + template->search_path_offset;

	return (Persona){template->subscriber, template->search_path_offset > 0 ? search_path : NULL};
}

/* Return the attnums of the columns that have any of these USE_* flags. */
Bitmapset *
template_columns(const Template *template, int uses)
{
	Bitmapset *columns = NULL;

	for (int i = 0; i < template->ncolumns; i++)
		if (template->columns[i].uses & uses)
			columns = bms_add_member(columns, template->columns[i].attnum);
	return columns;
}

/* Return the attnums that events carry, which always include the key. */
Bitmapset *
template_payload(const Template *template, const TableInfo *table)
{
	Bitmapset *columns = bms_add_members(template_columns(template, USE_PAYLOAD), table->key);

	for (int i = 0; template->all_columns && i < table->desc->natts; i++)
		if (!TupleDescAttr(table->desc, i)->attisdropped)
			columns = bms_add_member(columns, i + 1);
	return columns;
}

/*
 * Return the attnums that the subscriber needs SELECT on: all that are used, except by the policy
 * alone.
 */
Bitmapset *
template_columns_read(const Template *template, const TableInfo *table)
{
	return bms_join(template_payload(template, table), template_columns(template, USE_ANY));
}

/*
 * May a tree have lost a cast to a type with a modifier, because the column was no wider?  Such a
 * cast can be in the filter's text, in a function that was inlined, or in a scan's clauses.
 */
static bool
relies_on_modifiers(const Template *template)
{
	foreach_ptr(const Premise, premise, template_premises(template))
		if (premise->kind == PREMISE_MODIFIER ||
			(premise->kind == PREMISE_FUNCTION && template->kind == TEMPLATE_RENEWABLE &&
			 !catalog_is_builtin(premise->answer)))
			return true;
	return template->kind == TEMPLATE_DEPENDENCY;
}

/* Walker that finds a value of type char(n). */
static bool
has_padded_string(Node *node, void *context)
{
	return node != NULL && (mentions_node_type(node) == BPCHAROID ||
							expression_tree_walker(node, has_padded_string, context));
}

/*
 * Might a filter's text mean another tree if a column went from varchar to text, or back?  It can
 * come to call another overload of a user's function.  And next to a char(n), a varchar is compared
 * without its trailing spaces, but a text is not.
 */
static bool
tells_string_types_apart(Node *tree)
{
	return trust_expression(tree) > TRUST_BUILTIN || has_padded_string(tree, NULL);
}

/* Does the template mean the same with the column's present type, after table_fit_tree()? */
static bool
column_fits(const Template *template, const TemplateColumn *was, Form_pg_attribute is)
{
	if (template->kind != TEMPLATE_DEPENDENCY && !(was->uses & (USE_FILTER | USE_BIND)))
		return true;
	if (is->attcollation != was->collation || !table_types_agree(is->atttypid, was->type))
		return false;
	if (is->atttypid != was->type && (template->kind == TEMPLATE_DEPENDENCY ||
									  tells_string_types_apart(template_tree(template))))
		return false;
	return is->atttypmod == was->typmod || !(was->uses & USE_FILTER) ||
		   !relies_on_modifiers(template);
}

/* Check that the columns which the template uses still exist, with types that it can serve. */
static Problem
check_columns(const Template *template, const TableInfo *table)
{
	Problem problem = {NULL};

	for (int i = 0; i < template->ncolumns; i++)
	{
		const TemplateColumn *was = &template->columns[i];
		Form_pg_attribute is;

		if (was->attnum > table->desc->natts ||
			(is = TupleDescAttr(table->desc, was->attnum - 1))->attisdropped)
		{
			/* A policy's column cannot be dropped unless the policy changes. */
			if (was->uses == USE_POLICY)
				continue;
			return (Problem){"a column that the subscription uses has been dropped",
							 "Subscribe again.", ERRCODE_UNDEFINED_COLUMN};
		}
		if (column_fits(template, was, is))
			continue;
		problem = (Problem){psprintf("the type of column \"%s\" has changed", NameStr(is->attname)),
							"Subscribe again.", ERRCODE_DATATYPE_MISMATCH};
		problem.is_renewable = template->kind == TEMPLATE_RENEWABLE && !(was->uses & USE_BIND);
		if (!problem.is_renewable)
			break;
	}
	return problem;
}

/*
 * Check that the subscriber exists, and could SELECT the columns that the template reads.  Columns
 * that are only filtered or split on count too, since the events reveal their values.
 */
static Problem
check_privileges(const Template *template, const TableInfo *table)
{
	Oid role = template->subscriber;
	Bitmapset *columns;

	if (!SearchSysCacheExists1(AUTHOID, ObjectIdGetDatum(role)))
		return (Problem){"the subscriber's role has been dropped", "Subscribe as another role.",
						 ERRCODE_INSUFFICIENT_PRIVILEGE, true};
	if (!compat_may_use_schema(table->schema, role))
		return (Problem){
			psprintf("permission denied for schema %s", get_namespace_name(table->schema)),
			"The subscriber needs USAGE on the table's schema.", ERRCODE_INSUFFICIENT_PRIVILEGE,
			true};
	if (pg_class_aclcheck(table->relid, role, ACL_SELECT) == ACLCHECK_OK)
		return (Problem){NULL};

	columns = template_columns_read(template, table);
	foreach_column(attnum, columns)
		if (pg_attribute_aclcheck(table->relid, attnum, role, ACL_SELECT) != ACLCHECK_OK)
			return (Problem){psprintf("permission denied for column \"%s\" of table \"%s\"",
									  NameStr(TupleDescAttr(table->desc, attnum - 1)->attname),
									  table->name),
							 "The subscriber needs SELECT on the table's key and on each column "
							 "that is filtered, split on or sent.",
							 ERRCODE_INSUFFICIENT_PRIVILEGE, true};
	return (Problem){NULL};
}

/*
 * Return the problem, if any, that keeps the template from being served from the table as it now
 * is.  This is checked at subscribe time, before a load, and by the decoder after catalog changes.
 *
 * A dependency's privileges are not checked here.  They are part of its policy digest.
 */
Problem
template_check(const Template *template, const TableInfo *table)
{
	Problem problem = table->problem;

	if (template->kind >= TEMPLATE_DEPENDENCY && table->is_view)
		return (Problem){NULL};
	if (problem.message == NULL && !table->identity_is_full)
		problem = (Problem){psprintf("table \"%s\" has lost REPLICA IDENTITY FULL", table->name),
							"Have its owner call pushidx.watch() again.",
							ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE};
	if (problem.message == NULL)
		problem = check_columns(template, table);
	if (problem.message == NULL && template->kind != TEMPLATE_DEPENDENCY)
		problem = check_privileges(template, table);
	return problem;
}

/*
 * Return the functions of a TRUST_EXTENSION template, or NIL for any other template.  That rating
 * is right only for as long as these functions are written in C.
 */
static List *
compiled_functions(const Template *template)
{
	List *functions;

	if (template->trust != TRUST_EXTENSION)
		return NIL;
	functions =
		tree_functions((Node *) list_make2(template_policy(template), template_tree(template)));
	return template->bind_on != 0 ? lappend_oid(functions, get_opcode(template->bind_operator))
								  : functions;
}

/*
 * Return a problem if a function that was written in C when the template was built is now in SQL or
 * a procedural language.  The template's trust does not allow for that.  A template that was just
 * built needs no such check.
 */
Problem
template_check_trust(const Template *template)
{
	foreach_oid(function, compiled_functions(template))
		if (!catalog_is_builtin(function) && catalog_function_is_procedural(function))
			return (Problem){psprintf("function \"%s\" has been rewritten in another language",
									  get_func_name(function)),
							 "Subscribe again.", ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE};
	return (Problem){NULL};
}

/* Return a digest of all that the code in a TRUST_PROCEDURAL template can reach. */
static uint64
reachable_digest(const Template *template)
{
	Mentions mentions =
		mentions_in_tree((Node *) list_make2(template_policy(template), template_tree(template)));

	if (template->bind_on != 0)
		mentions.functions = lappend_oid(mentions.functions, get_opcode(template->bind_operator));
	return closure_digest(closure_roots(mentions.functions, mentions.types), template->subscriber,
						  template_persona(template).search_path);
}

/*
 * Return a digest of the functions and text search objects that the template applies to a row.  It
 * is one term of the sum that template_digest() returns.
 */
uint64
template_code_digest(const Template *template)
{
	uint64 digest = premises_search_digest(template_premises(template));

	foreach_oid(function, compiled_functions(template))
		digest = digest_add(digest, catalog_compiled_digest(function));
	if (template->trust == TRUST_PROCEDURAL)
		digest = digest_add(digest, reachable_digest(template));
	return hash_mix(digest);
}

/* Return a digest of how a column that is sent is written, besides TableColumn.digest. */
static uint64
output_digest(const Template *template, const TableInfo *table, int attnum)
{
	Form_pg_attribute attr = TupleDescAttr(table->desc, attnum - 1);
	const TableColumn *column = &table->columns[attnum - 1];
	uint64 digest = bms_is_member(attnum, table->key);

	if (template->kind != TEMPLATE_DEPENDENCY || (template->uses & USES_NAMES))
		digest = digest_add_string(digest, NameStr(attr->attname));
	if (column->names != 0)
		digest = digest_add(digest_add(digest, column->names),
							printed_path_digest(template->subscriber));
	if (column->json_trust == TRUST_PROCEDURAL)
		digest =
			digest_add(digest, closure_digest(closure_roots(NIL, list_make1_oid(attr->atttypid)),
											  template->subscriber, NULL));
	return digest;
}

/*
 * Return a digest that changes whenever the rows sent so far may no longer be right, although no
 * stored value has changed: when a column is added, say, or a function is replaced.  The template
 * must have passed template_check().  Unlike stored_digest, this digest is never stored.
 *
 * It does not cover the table's storage.  See live/decoder/continuity.h for that.
 */
uint64
template_digest(const Template *template, const TableInfo *table)
{
	Bitmapset *columns =
		bms_join(template_columns_read(template, table), template_columns(template, USE_POLICY));
	Bitmapset *payload = template_payload(template, table);
	uint64 digest = 0;

	foreach_column(attnum, columns)
	{
		digest = digest_add(digest_add(digest, attnum), table->columns[attnum - 1].digest);
		digest += premises_search_digest(
			names_add_search_premises(NIL, table->columns[attnum - 1].virtual_expr));
	}
	foreach_column(attnum, payload)
		digest = digest_add(digest, output_digest(template, table, attnum));
	return hash_mix(digest) + template_code_digest(template);
}

/* Are the policies, roles and constraints that the template was resolved under still the same? */
bool
template_policies_hold(const Template *template, const TableInfo *table)
{
	if (template->kind == TEMPLATE_FIXED)
		return check_enable_rls(table->relid, template->subscriber, true) != RLS_ENABLED;
	return template->kind == TEMPLATE_QUERY ||
		   (template->policy_digest.exact == current_policy_digest(template, table).exact &&
			constraints_hold(template, table));
}

/*
 * Return a digest of the parts of the catalog that a filter's stored_digest would cover
 * if it were resolved now.  It is zero for any other template.
 */
uint64
template_stored_inputs(const Template *template, const TableInfo *table)
{
	uint64 digest;

	if (template->kind >= TEMPLATE_DEPENDENCY)
		return 0;
	digest =
		template->kind == TEMPLATE_RENEWABLE ? current_policy_digest(template, table).stored : 0;
	for (int i = 0; i < template->ncolumns; i++)
	{
		Form_pg_attribute column = TupleDescAttr(table->desc, template->columns[i].attnum - 1);

		digest = digest_add(digest_add(digest, column->atttypid), column->atttypmod);
	}
	return digest;
}
