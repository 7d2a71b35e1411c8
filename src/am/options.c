/*
 * options.c
 *	  An index's options.  They are read when it is built, and it keeps to those.
 */
#include "postgres.h"

#include "access/reloptions.h"
#include "utils/lsyscache.h"

#include "am/am.h"
#include "metric/hash.h"

#define DEFAULT_M 16
#define DEFAULT_EF_CONSTRUCTION 64

/* Zero stands for an option that was not given. */
typedef struct Options
{
	int32 header;
	int method; /* a MethodId, or -1 */
	int m;
	int ef_construction;
	int lists;
	int seed; /* the offset of its text */
} Options;

static relopt_kind kind;

static relopt_enum_elt_def methods[] = {
	{"hnsw", METHOD_HNSW}, {"ivf", METHOD_IVF}, {"exact", METHOD_EXACT}, {NULL}};

void
options_init(void)
{
	kind = add_reloption_kind();
	add_enum_reloption(kind, "method", "How near vectors are found", methods, -1,
					   "Valid values are \"hnsw\", \"ivf\" and \"exact\".", AccessExclusiveLock);
	add_int_reloption(kind, "m", "Half the number of links that a node can have", 0, 2, MAX_M,
					  AccessExclusiveLock);
	add_int_reloption(kind, "ef_construction", "Number of near vectors that links are chosen among",
					  0, 4, MAX_EF_CONSTRUCTION, AccessExclusiveLock);
	add_int_reloption(kind, "lists", "Number of centroids", 0, 1, MAX_LISTS, AccessExclusiveLock);
	add_string_reloption(kind, "seed", "Text that all random choices follow from", NULL, NULL,
						 AccessExclusiveLock);
}

static MethodId
method_of(const Options *options)
{
	if (options->method >= 0)
		return options->method;
	return options->lists > 0 ? METHOD_IVF : METHOD_HNSW;
}

static void
require_method(const Options *options, int value, const char *name, MethodId method)
{
	if (value > 0 && method_of(options) != method)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("option \"%s\" does not apply to method \"%s\"", name,
							   side_methods[method_of(options)]->name),
						errhint("It is for method \"%s\".", side_methods[method]->name)));
}

bytea *
options_parse(Datum reloptions, bool validate)
{
	static const relopt_parse_elt table[] = {
		{"method", RELOPT_TYPE_ENUM, offsetof(Options, method)},
		{"m", RELOPT_TYPE_INT, offsetof(Options, m)},
		{"ef_construction", RELOPT_TYPE_INT, offsetof(Options, ef_construction)},
		{"lists", RELOPT_TYPE_INT, offsetof(Options, lists)},
		{"seed", RELOPT_TYPE_STRING, offsetof(Options, seed)},
	};
	Options *options =
		build_reloptions(reloptions, validate, kind, sizeof(Options), table, lengthof(table));

	if (validate && options != NULL)
	{
		require_method(options, options->m, "m", METHOD_HNSW);
		require_method(options, options->ef_construction, "ef_construction", METHOD_HNSW);
		require_method(options, options->lists, "lists", METHOD_IVF);
	}
	return (bytea *) options;
}

static const Options *
options_of(Relation index)
{
	static const Options none = {.method = -1};

	return index->rd_options != NULL ? (const Options *) index->rd_options : &none;
}

int
options_lists(Relation index)
{
	return options_of(index)->lists;
}

/* REINDEX CONCURRENTLY builds under the index's name plus "_ccnew", and perhaps a number. */
static const char *
lasting_name(Relation index, bool concurrent)
{
	char *name = pstrdup(RelationGetRelationName(index));
	char *suffix = strrchr(name, '_');

	if (concurrent && suffix != NULL && strncmp(suffix, "_ccnew", 6) == 0 &&
		suffix[6 + strspn(suffix + 6, "0123456789")] == '\0')
		*suffix = '\0';
	return name;
}

static Metric
metric_of(Relation index)
{
	Oid type = index->rd_opcintype[0];

	for (int metric = METRIC_L2; metric <= METRIC_IP; metric++)
		if (OidIsValid(get_opfamily_member(index->rd_opfamily[0], type, type, metric)))
			return metric;
	elog(ERROR, "operator class of index \"%s\" has no distance operator",
		 RelationGetRelationName(index));
}

Meta
options_initial_meta(Relation index, bool concurrent)
{
	const Options *options = options_of(index);
	const char *seed = options->seed > 0 ? (const char *) options + options->seed
										 : lasting_name(index, concurrent);

	return (Meta){.magic = STORE_MAGIC,
				  .version = STORE_VERSION,
				  .seed = seed_from_text(seed),
				  .method = method_of(options),
				  .metric = metric_of(index),
				  .m = options->m > 0 ? options->m : DEFAULT_M,
				  .ef_construction = options->ef_construction > 0 ? options->ef_construction
																  : DEFAULT_EF_CONSTRUCTION,
				  .entry = NO_SLOT};
}
