/*
 * closure.c
 *	  A digest of the definitions that some functions and types can reach.
 *
 * Objects that are referred to by OID are added at once.  Those that a body may find by their name,
 * and all operators and casts, are "candidates".  Whether a candidate can be reached depends on
 * what else can, so the candidates are tried again until none is added.
 *
 * The digest is a sum over the objects.  It leaves out which transaction wrote a function, and who
 * else may execute it, since migrations often replace a function with itself and repeat its grants.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/namespace.h"
#include "catalog/pg_aggregate.h"
#include "catalog/pg_cast.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_language.h"
#include "catalog/pg_operator.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "commands/proclang.h"
#include "funcapi.h"
#include "lib/qunique.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/catcache.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/varlena.h"

#include "base/compat.h"
#include "base/local.h"
#include "base/sqlcall.h"
#include "base/sysscan.h"
#include "live/catalog/catalog.h"
#include "live/catalog/closure.h"
#include "live/catalog/definitions.h"
#include "live/catalog/mentions.h"
#include "live/catalog/words.h"

/* A closure with more functions and types than this is taken to be all objects. */
#define MAX_OBJECTS 2000

/* How many closures a process remembers. */
#define NUM_MEMOS 256

/* The parts of the catalog that code can read without naming an object. */
#define READS_LABELS 0x01 /* which labels its enums have */
#define READS_SEARCH 0x02 /* text search configurations and dictionaries */
#define READS_ANY_SCHEMA 0x04
#define READS_ALL 0x08

/* A copy of a catalog row whose object has not been reached yet. */
typedef struct Candidate
{
	Oid catalog;
	HeapTuple tuple;
} Candidate;

/* A closure while it is being found.  The lists of objects hold OIDs. */
typedef struct Closure
{
	uint64 digest;
	int reads;		 /* READS_* flags */
	List *functions; /* other than the server's */
	List *types;	 /* likewise */
	List *relations; /* the tables and views that a body may name */
	List *schemas;	 /* of the objects */
	List *owners;	 /* of the functions that are SECURITY DEFINER */
	List *path;		 /* the names of the schemas in any search path that the code runs under */
	Words words;	 /* of the bodies */
	int looked_up;	 /* how many of the words have had their candidates found */
	List *candidates;
} Closure;

/* What is remembered of a closure, which is the same for every role. */
typedef struct Memo
{
	uint64 key;			/* a digest of the roots and the search path */
	uint64 computed_at; /* catalog_clock() when the computation began */
	uint64 digest;
	int reads;
	List *functions; /* these three are in TopMemoryContext */
	List *schemas;
	List *owners;
} Memo;

static void add_function(Closure *closure, Oid function);
static void add_type(Closure *closure, Oid type);

static bool
is_one_of(const char *name, const char *const *list)
{
	while (*list != NULL && strcmp(name, *list) != 0)
		list++;
	return *list != NULL;
}

/* Return the READS_* flags of one of the server's functions. */
static int
builtin_reads(Oid function)
{
	static const char *const list_labels[] = {
		"enum_first", "enum_last", "enum_range", "pg_input_is_valid", "pg_input_error_info", NULL};
	static const char *const run_text[] = {"query_to_xml",
										   "query_to_xmlschema",
										   "query_to_xml_and_xmlschema",
										   "ts_rewrite",
										   "ts_stat",
										   NULL};
	HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));
	Form_pg_proc form;
	int reads;

	if (!HeapTupleIsValid(tuple))
		return 0;
	form = (Form_pg_proc) GETSTRUCT(tuple);
	reads = (is_one_of(NameStr(form->proname), list_labels) ? READS_LABELS : 0) |
			(is_one_of(NameStr(form->proname), run_text) ? READS_ALL : 0) |
			(function == F_SET_CONFIG ? READS_ANY_SCHEMA : 0);
	for (int i = -1; i < form->pronargs; i++)
		if (definitions_type_is_for_search(i < 0 ? form->prorettype : form->proargtypes.values[i]))
			reads |= READS_SEARCH;
	ReleaseSysCache(tuple);
	return reads;
}

static bool
is_full(const Closure *closure)
{
	return list_length(closure->functions) + list_length(closure->types) > MAX_OBJECTS;
}

/*
 * Add an object's own digest, and its schema.  Returns whether to go on to what the object uses.
 * Nothing is added for an object that is temporary or pushidx's; see definitions.c.
 */
static bool
add_object(Closure *closure, Oid oid, Oid schema, uint64 digest)
{
	const char *name = get_namespace_name(schema);

	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	if (name == NULL || isAnyTempNamespace(schema) || sql_schema_is_ours(schema))
		return false;
	closure->digest += hash_mix(digest_add_string(digest_add(digest, oid), name));
	closure->schemas = list_append_unique_oid(closure->schemas, schema);
	closure->reads |= is_full(closure) ? READS_ALL : 0;
	return !is_full(closure);
}

/* Add the functions and types of a tree that a catalog row holds, unless that column is null. */
static void
add_stored_tree(Closure *closure, int cache, HeapTuple tuple, AttrNumber column)
{
	bool isnull;
	Datum tree = SysCacheGetAttr(cache, tuple, column, &isnull);
	Mentions mentions = mentions_in_tree(isnull ? NULL : stringToNode(TextDatumGetCString(tree)));

	foreach_oid(function, mentions.functions)
		add_function(closure, function);
	foreach_oid(type, mentions.types)
		add_type(closure, type);
}

/* Add the schemas of a search path. */
static void
add_path(Closure *closure, const char *search_path)
{
	List *names;

	if (search_path != NULL && SplitIdentifierString(pstrdup(search_path), ',', &names))
		closure->path = list_concat(closure->path, names);
	else
		closure->reads |= READS_ANY_SCHEMA;
}

/* Add the role and the search path that a function runs with, if it has its own. */
static void
add_persona(Closure *closure, HeapTuple tuple)
{
	static const char prefix[] = "search_path=";
	Form_pg_proc form = (Form_pg_proc) GETSTRUCT(tuple);
	bool isnull;
	Datum config = SysCacheGetAttr(PROCOID, tuple, Anum_pg_proc_proconfig, &isnull);
	Datum *settings;
	int count = 0;

	if (form->prosecdef)
	{
		closure->owners = list_append_unique_oid(closure->owners, form->proowner);
		closure->path = lappend(closure->path, GetUserNameFromId(form->proowner, false));
	}
	if (!isnull)
		deconstruct_array(DatumGetArrayTypeP(config), TEXTOID, -1, false, TYPALIGN_INT, &settings,
						  NULL, &count);
	for (int i = 0; i < count; i++)
	{
		const char *setting = TextDatumGetCString(settings[i]);

		if (pg_strncasecmp(setting, prefix, strlen(prefix)) == 0)
			add_path(closure, setting + strlen(prefix));
	}
}

/* Add the functions that an aggregate is made of. */
static void
add_aggregate(Closure *closure, Oid function)
{
	HeapTuple tuple = SearchSysCacheCopy1(AGGFNOID, ObjectIdGetDatum(function));
	Form_pg_aggregate form;

	if (!HeapTupleIsValid(tuple))
		return;
	form = (Form_pg_aggregate) GETSTRUCT(tuple);
	closure->digest += catalog_row_contents(tuple);
	foreach_oid(
		part,
		list_concat(list_make3_oid(form->aggtransfn, form->aggfinalfn, form->aggcombinefn),
					list_make3_oid(form->aggmtransfn, form->aggminvtransfn, form->aggmfinalfn)))
		add_function(closure, part);
}

/* Return a digest of a row of pg_proc, without its privileges. */
static uint64
function_digest(HeapTuple tuple)
{
	uint64 digest = digest_add_bytes(0, GETSTRUCT(tuple), offsetof(FormData_pg_proc, proargtypes));

	for (AttrNumber column = Anum_pg_proc_proargtypes; column <= Natts_pg_proc; column++)
	{
		bool isnull;
		Datum value = SysCacheGetAttr(PROCOID, tuple, column, &isnull);
		const struct varlena *bytes;

		if (isnull || column == Anum_pg_proc_proacl)
			continue;
		bytes = PG_DETOAST_DATUM_PACKED(value);
		digest = digest_add_bytes(digest + column, VARDATA_ANY(bytes), VARSIZE_ANY_EXHDR(bytes));
	}
	return digest;
}

/* Add what a function's body uses. */
static void
add_body(Closure *closure, HeapTuple tuple)
{
	Form_pg_proc form = (Form_pg_proc) GETSTRUCT(tuple);
	bool isnull;

	if (!catalog_function_is_procedural(form->oid))
	{
		/* An extension's function is taken to run no SQL, or none that users can give a meaning. */
		if (form->provolatile != PROVOLATILE_IMMUTABLE &&
			catalog_function_is_user_defined(form->oid))
			closure->reads |= READS_ALL;
	}
	else if (!heap_attisnull(tuple, Anum_pg_proc_prosqlbody, NULL))
		add_stored_tree(closure, PROCOID, tuple, Anum_pg_proc_prosqlbody);
	else if (form->prolang == SQLlanguageId || form->prolang == get_language_oid("plpgsql", true))
		words_read(&closure->words, TextDatumGetCString(SysCacheGetAttr(
										PROCOID, tuple, Anum_pg_proc_prosrc, &isnull)));
	else
		closure->reads |= READS_ALL;
}

static void
add_function(Closure *closure, Oid function)
{
	HeapTuple tuple;
	Form_pg_proc form;
	Oid *types;
	char **names;
	char *modes;
	int ntypes;

	if (catalog_is_builtin(function))
	{
		closure->reads |= builtin_reads(function);
		return;
	}
	if (list_member_oid(closure->functions, function) ||
		!HeapTupleIsValid(tuple = SearchSysCacheCopy1(PROCOID, ObjectIdGetDatum(function))))
		return;
	form = (Form_pg_proc) GETSTRUCT(tuple);
	if (!add_object(closure, function, form->pronamespace, function_digest(tuple)))
		return;
	closure->functions = lappend_oid(closure->functions, function);

	ntypes = get_func_arg_info(tuple, &types, &names, &modes);
	for (int i = -1; i < ntypes; i++)
		add_type(closure, i < 0 ? form->prorettype : types[i]);
	add_stored_tree(closure, PROCOID, tuple, Anum_pg_proc_proargdefaults);
	add_persona(closure, tuple);
	add_aggregate(closure, function);
	add_body(closure, tuple);
}

/*
 * Add the types of a relation's columns, and return a digest of those columns.  That is all of
 * them, or only those whose names are among the words.
 */
static uint64
add_columns(Closure *closure, Oid relid, bool only_named)
{
	uint64 digest = 0;

	foreach_ptr(FormData_pg_attribute, column, catalog_track_columns(relid))
	{
		uint64 own = digest_add_string(digest_add(relid, column->attnum), NameStr(column->attname));

		if (only_named && !words_have(&closure->words, NameStr(column->attname)))
			continue;

		/* A variable of the column's type rounds to its modifier, and compares by its collation. */
		own = digest_add(digest_add(own, column->atttypid), column->atttypmod);
		digest += hash_mix(digest_add(own, column->attcollation));
		add_type(closure, column->atttypid);
	}
	return digest;
}

/* Add a domain's constraints. */
static void
add_constraints(Closure *closure, Oid domain)
{
	List *tuples = NIL;

	foreach_catalog_row(scan, sysscan_by_oid(ConstraintRelationId, ConstraintTypidIndexId,
											 Anum_pg_constraint_contypid, domain, NULL))
		tuples = lappend(tuples, heap_copytuple(scan.tuple));
	foreach_ptr(HeapTupleData, tuple, tuples)
	{
		closure->digest += catalog_row_identity(tuple);
		add_stored_tree(closure, CONSTROID, tuple, Anum_pg_constraint_conbin);
	}
}

/* Add the name of a type, or of the relation that it is the row type of. */
static bool
add_type_name(Closure *closure, Form_pg_type type)
{
	return add_object(closure, type->oid, type->typnamespace,
					  digest_add_string(type->typnotnull, NameStr(type->typname)));
}

static void
add_type(Closure *closure, Oid type)
{
	HeapTuple tuple;
	Form_pg_type form;

	if (definitions_type_is_for_search(type))
		closure->reads |= READS_SEARCH;
	if (catalog_is_builtin(type) || list_member_oid(closure->types, type) ||
		!HeapTupleIsValid(tuple = SearchSysCacheCopy1(TYPEOID, ObjectIdGetDatum(type))))
		return;
	form = (Form_pg_type) GETSTRUCT(tuple);
	if (!add_type_name(closure, form))
		return;
	closure->types = lappend_oid(closure->types, type);

	add_function(closure, form->typinput);
	add_function(closure, form->typoutput);
	add_type(closure, form->typelem);
	add_type(closure, form->typbasetype);
	if (form->typtype == TYPTYPE_DOMAIN)
		add_constraints(closure, type);
	else if (form->typtype == TYPTYPE_COMPOSITE)
	{
		uint64 columns = add_columns(closure, form->typrelid, false);

		closure->digest += columns;
	}
	else if (form->typtype == TYPTYPE_RANGE)
		add_type(closure, get_range_subtype(type));
	else if (form->typtype == TYPTYPE_MULTIRANGE)
		add_type(closure, get_multirange_range(type));
}

/* Make candidates of the rows of a scan that has just begun. */
static void
add_candidates(Closure *closure, CatalogScan rows)
{
	foreach_catalog_row(scan, rows)
	{
		Candidate *candidate = palloc(sizeof(Candidate));

		*candidate = (Candidate){RelationGetRelid(scan.rel), heap_copytuple(scan.tuple)};
		closure->candidates = lappend(closure->candidates, candidate);
	}
}

/* Make candidates of the objects of this name, in a catalog whose second column is the name. */
static void
look_up(Closure *closure, Oid catalog, Oid index, const char *name)
{
	ScanKeyData key;

	ScanKeyInit(&key, 2, BTEqualStrategyNumber, F_NAMEEQ, CStringGetDatum(name));
	add_candidates(closure, sysscan_begin(catalog, index, NULL, 1, &key));
}

/* Look up the words that bodies have added since the last call, and note what they may read. */
static void
look_up_words(Closure *closure)
{
	const Words *words = &closure->words;

	/* A handler can catch the error of casting text to an enum that lacks the label. */
	closure->reads |=
		(words->is_incomplete || words_have(words, "execute") ? READS_ALL : 0) |
		(words_have(words, "search_path") ? READS_ANY_SCHEMA : 0) |
		(words_have(words, "when") && words_have(words, "exception") ? READS_LABELS : 0) |
		(words_have_symbol(words, "@@") ? READS_SEARCH : 0);
	while (closure->looked_up < list_length(words->names) && !is_full(closure))
	{
		const char *name = list_nth(words->names, closure->looked_up++);

		CHECK_FOR_INTERRUPTS();
		look_up(closure, ProcedureRelationId, ProcedureNameArgsNspIndexId, name);
		look_up(closure, TypeRelationId, TypeNameNspIndexId, name);
		look_up(closure, CollationRelationId, CollationNameEncNspIndexId, name);
	}
}

/* Could the code find an object in this schema, by a qualified name or through a search path? */
static bool
may_search(const Closure *closure, Oid schema)
{
	const char *name = get_namespace_name(schema);

	if (name == NULL)
		return false;
	foreach_ptr(const char, listed, closure->path)
		if (strcmp(listed, name) == 0)
			return true;
	return (closure->reads & READS_ANY_SCHEMA) || words_have(&closure->words, name);
}

/* Could the code have a value of this type? */
static bool
may_have_value(const Closure *closure, Oid type)
{
	return catalog_is_builtin(type) || list_member_oid(closure->types, type) ||
		   (type_is_array(type) && list_member_oid(closure->types, get_element_type(type)));
}

/*
 * Could the code use this operator?  IN, LIKE, CASE, ORDER BY and the like use operators that the
 * text does not show.  An untyped literal can become a value of any type, so a user's function
 * counts whatever its operands are.  An extension's does not, or most new extensions would.
 */
static bool
may_use_operator(const Closure *closure, Form_pg_operator form)
{
	static const char *const implied[] = {"=",	 "<>",	"<",	"<=", ">",	">=", "~~",
										  "!~~", "~~*", "!~~*", "~",  "!~", NULL};

	if (!is_one_of(NameStr(form->oprname), implied) &&
		!words_have_symbol(&closure->words, NameStr(form->oprname)))
		return false;
	return (may_have_value(closure, form->oprleft) && may_have_value(closure, form->oprright)) ||
		   (closure->words.texts != NIL && catalog_function_is_user_defined(form->oprcode));
}

/* Add a type that a body may name.  Of a table, only the columns that it may name will count. */
static void
add_named_type(Closure *closure, Form_pg_type type)
{
	if (!OidIsValid(type->typrelid) || get_rel_relkind(type->typrelid) == RELKIND_COMPOSITE_TYPE)
		add_type(closure, type->oid);
	else if (!catalog_is_builtin(type->typrelid) && add_type_name(closure, type))
		closure->relations = lappend_oid(closure->relations, type->typrelid);
}

/* Add a candidate and return true, if the code can reach it. */
static bool
try_candidate(Closure *closure, const Candidate *candidate)
{
	void *row = GETSTRUCT(candidate->tuple);
	Form_pg_proc function = row;
	Form_pg_type type = row;
	Form_pg_collation collation = row;
	Form_pg_operator op = row;
	Form_pg_cast cast = row;
	uint64 contents = catalog_row_contents(candidate->tuple);
	Oid catalog = candidate->catalog;

	if (catalog == ProcedureRelationId && may_search(closure, function->pronamespace))
		add_function(closure, function->oid);
	else if (catalog == TypeRelationId && may_search(closure, type->typnamespace))
		add_named_type(closure, type);
	else if (catalog == CollationRelationId && may_search(closure, collation->collnamespace))
		(void) add_object(closure, collation->oid, collation->collnamespace, contents);
	else if (catalog == OperatorRelationId && may_use_operator(closure, op))
	{
		if (add_object(closure, op->oid, op->oprnamespace, contents))
			add_function(closure, op->oprcode);
	}
	else if (catalog == CastRelationId && may_have_value(closure, cast->castsource) &&
			 (may_have_value(closure, cast->casttarget) ||
			  cast->castcontext == COERCION_CODE_IMPLICIT))
	{
		closure->digest += contents;
		add_type(closure, cast->casttarget);
		add_function(closure, cast->castfunc);
	}
	else
		return false;
	return true;
}

/* Could the code use a relation's columns without naming them? */
static bool
may_list_columns(const Words *words)
{
	return words_have_symbol(words, "*") || words_have(words, "natural") ||
		   words_have(words, "table") || words_have(words, "rowtype");
}

/* Add candidates until none is left that the code can reach. */
static void
add_reachable(Closure *closure)
{
	uint64 columns;
	uint64 before;

	add_candidates(closure, catalog_scan_user_rows(OperatorRelationId, OperatorOidIndexId));
	add_candidates(closure, catalog_scan_user_rows(CastRelationId, CastOidIndexId));
	do
	{
		ListCell *cell;

		before = closure->digest + closure->reads;
		look_up_words(closure);
		foreach(cell, closure->candidates)
			if (try_candidate(closure, lfirst(cell)))
				closure->candidates = foreach_delete_current(closure->candidates, cell);
		columns = 0;
		foreach_oid(relid, closure->relations)
			columns += add_columns(closure, relid, !may_list_columns(&closure->words));
	} while (closure->digest + closure->reads != before && !is_full(closure));
	closure->digest += columns;
}

/* Find a closure, and fill in all of its Memo but the key and the time. */
static void
compute(Memo *memo, Roots roots, const char *search_path, char *own_schema)
{
	MemoryContext context = CHILD_CONTEXT("pushidx closure");
	MemoryContext caller = MemoryContextSwitchTo(context);
	Closure closure = {.path = list_make2("pg_catalog", own_schema)};
	int next = 0;

	add_path(&closure, search_path);
	while (OidIsValid(roots.oids[next]))
		add_function(&closure, roots.oids[next++]);
	while (++next < roots.count)
		add_type(&closure, roots.oids[next]);
	add_reachable(&closure);
	foreach_oid(type, closure.types)
		closure.digest += catalog_labels_digest(type, (closure.reads & READS_LABELS) != 0);

	MemoryContextSwitchTo(TopMemoryContext);
	list_free(memo->functions);
	list_free(memo->schemas);
	list_free(memo->owners);
	*memo = (Memo){.digest = closure.digest, .reads = closure.reads};
	memo->functions = list_copy(closure.functions);
	memo->schemas = list_copy(closure.schemas);
	memo->owners = list_copy(closure.owners);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}

/* Return a closure's Memo, which is current, and valid until the next call. */
static const Memo *
find_memo(Roots roots, Oid role, const char *search_path)
{
	static Memo memos[NUM_MEMOS];
	uint64 start = catalog_clock();
	char *own_schema = GetUserNameFromId(role, true);
	uint64 key = digest_add_bytes(0, roots.oids, roots.count * (int) sizeof(Oid));
	Memo *memo;

	if (own_schema == NULL || !OidIsValid(get_namespace_oid(own_schema, true)))
		own_schema = "";
	key = digest_add_string(digest_add_string(key, own_schema),
							search_path != NULL ? search_path : ",");
	memo = &memos[key % NUM_MEMOS];

	catalog_track_types();
	if (memo->key != key || catalog_changed_since(memo->computed_at, NIL) ||
		catalog_any_function_changed_since(memo->computed_at) ||
		catalog_any_type_changed_since(memo->computed_at))
	{
		compute(memo, roots, search_path, own_schema);
		memo->key = key;
		memo->computed_at = start;
	}
	return memo;
}

/* Return a digest of which of a closure's functions and schemas a role may use. */
static uint64
privileges_digest(const Memo *memo, Oid role)
{
	uint64 digest = 0;

	foreach_oid(function, memo->functions)
		if (compat_may_execute(function, role))
			digest += hash_mix(digest_add(role, function));
	foreach_oid(schema, memo->schemas)
		if (compat_may_use_schema(schema, role))
			digest += hash_mix(digest_add(role, schema));
	return digest;
}

/*
 * Return the digest of a closure, for code that starts as this role and under this search path.  A
 * NULL path stands for any.  The digest is never zero.
 */
uint64
closure_digest(Roots roots, Oid role, const char *search_path)
{
	const Memo *memo = find_memo(roots, role, search_path);
	uint64 digest = memo->digest + privileges_digest(memo, role);

	foreach_oid(owner, memo->owners)
		digest += privileges_digest(memo, owner);

	/* The digest of all objects leaves out relations and row types, so the closure's own stays. */
	if (memo->reads & READS_ALL)
		digest += definitions_all_digest(role);
	else if (memo->reads & READS_SEARCH)
		digest += definitions_search_digest(InvalidOid);
	return digest | 1;
}

/* Does that digest cover the names of all the relations and columns that the code can read? */
bool
closure_covers_relations(Roots roots, Oid role, const char *search_path)
{
	return (find_memo(roots, role, search_path)->reads & READS_ALL) == 0;
}

/* Flatten two lists of OIDs.  The server's own objects are left out where they add nothing. */
Roots
closure_roots(List *functions, List *types)
{
	Oid *oids = palloc((list_length(functions) + 1 + list_length(types)) * sizeof(Oid));
	int nfunctions = 0;
	int ntypes = 0;
	Oid *rest;

	foreach_oid(function, functions)
		if (!catalog_is_builtin(function) || builtin_reads(function) != 0)
			oids[nfunctions++] = function;
	qsort(oids, nfunctions, sizeof(Oid), oid_cmp);
	nfunctions = (int) qunique(oids, nfunctions, sizeof(Oid), oid_cmp);
	oids[nfunctions] = InvalidOid;

	rest = oids + nfunctions + 1;
	foreach_oid(type, types)
		if (!catalog_is_builtin(type))
			rest[ntypes++] = type;
	qsort(rest, ntypes, sizeof(Oid), oid_cmp);
	ntypes = (int) qunique(rest, ntypes, sizeof(Oid), oid_cmp);

	/* A function that runs text stands for all objects. */
	if (nfunctions + ntypes > MAX_OBJECTS)
		return closure_roots(list_make1_oid(F_QUERY_TO_XML), NIL);
	return (Roots){nfunctions + 1 + ntypes, oids};
}
