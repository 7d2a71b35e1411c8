/*
 * options.c
 *	  An index's options: declaring them, parsing them, and reading them.
 */
#include "postgres.h"

#include "access/reloptions.h"
#include "utils/lsyscache.h"

#include "vector/am/options.h"
#include "vector/math/hash.h"

#define DEFAULT_DRIFT_THRESHOLD 256
#define DEFAULT_DRIFT_SCALE_FACTOR 0.5
#define MAX_DRIFT_SCALE_FACTOR 1e6

/* An index's rd_options.  From "m" to "state", zero means that the option was not given. */
typedef struct Options
{
	int32 header;
	int method;	 /* a MethodId, or -1 */
	int profile; /* a Profile, or -1 */
	int m;
	int ef_construction;
	int lists;
	int seed;  /* the offset of its text */
	int state; /* likewise */
	int drift_threshold;
	double drift_scale_factor;
} Options;

/* The graph that a profile makes, where the options leave that open. */
typedef struct GraphDefaults
{
	int m;
	int ef_construction;
} GraphDefaults;

static const GraphDefaults graph_defaults[NUM_PROFILES] = {
	[PROFILE_BALANCED] = {24, 48},
	[PROFILE_FAST] = {32, 160},
	[PROFILE_SMALL] = {16, 64},
};

static relopt_kind kind;

static relopt_enum_elt_def methods[] = {
	{"hnsw", METHOD_HNSW}, {"ivf", METHOD_IVF}, {"exact", METHOD_EXACT}, {NULL}};

static relopt_enum_elt_def profiles[] = {
	{"balanced", PROFILE_BALANCED}, {"fast", PROFILE_FAST}, {"small", PROFILE_SMALL}, {NULL}};

/* Declare the options to the server, when the library is loaded. */
void
options_init(void)
{
	kind = add_reloption_kind();
	add_enum_reloption(kind, "method", "How near vectors are found", methods, -1,
					   "Valid values are \"hnsw\", \"ivf\" and \"exact\".", AccessExclusiveLock);
	add_enum_reloption(kind, "profile", "How size is traded for speed", profiles, -1,
					   "Valid values are \"balanced\", \"fast\" and \"small\".",
					   AccessExclusiveLock);
	add_int_reloption(kind, "m", "Half the number of links that a node can have", 0, 2, MAX_M,
					  AccessExclusiveLock);
	add_int_reloption(kind, "ef_construction", "Number of near vectors that links are chosen among",
					  0, 4, MAX_EF_CONSTRUCTION, AccessExclusiveLock);
	add_int_reloption(kind, "lists", "Number of centroids", 0, 1, MAX_LISTS, AccessExclusiveLock);
	add_string_reloption(kind, "seed", "Text that all random choices follow from", NULL, NULL,
						 AccessExclusiveLock);
	add_string_reloption(kind, "state", "Saved state that a build adopts instead of fitting", NULL,
						 NULL, ShareUpdateExclusiveLock);
	add_int_reloption(kind, "drift_threshold", "Drift that any index may have, or -1 for no refits",
					  DEFAULT_DRIFT_THRESHOLD, -1, INT_MAX, ShareUpdateExclusiveLock);
	add_real_reloption(kind, "drift_scale_factor", "Further drift for each vector at the last fit",
					   DEFAULT_DRIFT_SCALE_FACTOR, 0, MAX_DRIFT_SCALE_FACTOR,
					   ShareUpdateExclusiveLock);
}

/* Return the method that was given, or else ivf if "lists" was, or else hnsw. */
static MethodId
method_of(const Options *options)
{
	if (options->method >= 0)
		return options->method;
	return options->lists > 0 ? METHOD_IVF : METHOD_HNSW;
}

/* Return a profile's name, as the option spells it. */
const char *
options_profile_name(Profile profile)
{
	Assert(profiles[profile].symbol_val == (int) profile);
	return profiles[profile].string_val;
}

static Profile
profile_of(const Options *options)
{
	return options->profile >= 0 ? options->profile : PROFILE_BALANCED;
}

/* Raise an error if an option was given that belongs to another method than the index's. */
static void
require_method(const Options *options, int value, const char *name, MethodId method)
{
	if (value > 0 && method_of(options) != method)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("option \"%s\" does not apply to method \"%s\"", name,
							   side_methods[method_of(options)]->name),
						errhint("It is for method \"%s\".", side_methods[method]->name)));
}

/* amoptions. */
bytea *
options_parse(Datum reloptions, bool validate)
{
	static const relopt_parse_elt table[] = {
		{"method", RELOPT_TYPE_ENUM, offsetof(Options, method)},
		{"profile", RELOPT_TYPE_ENUM, offsetof(Options, profile)},
		{"m", RELOPT_TYPE_INT, offsetof(Options, m)},
		{"ef_construction", RELOPT_TYPE_INT, offsetof(Options, ef_construction)},
		{"lists", RELOPT_TYPE_INT, offsetof(Options, lists)},
		{"seed", RELOPT_TYPE_STRING, offsetof(Options, seed)},
		{"state", RELOPT_TYPE_STRING, offsetof(Options, state)},
		{"drift_threshold", RELOPT_TYPE_INT, offsetof(Options, drift_threshold)},
		{"drift_scale_factor", RELOPT_TYPE_REAL, offsetof(Options, drift_scale_factor)},
	};
	Options *options =
		build_reloptions(reloptions, validate, kind, sizeof(Options), table, lengthof(table));

	if (validate && options != NULL)
	{
		require_method(options, options->m, "m", METHOD_HNSW);
		require_method(options, options->ef_construction, "ef_construction", METHOD_HNSW);
		require_method(options, options->lists, "lists", METHOD_IVF);
		if (options->profile >= 0 && method_of(options) == METHOD_EXACT)
			ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
							errmsg("option \"profile\" does not apply to method \"exact\""),
							errhint("It is for methods \"hnsw\" and \"ivf\".")));
	}
	return (bytea *) options;
}

static const Options *
options_of(Relation index)
{
	static const Options none = {.method = -1,
								 .profile = -1,
								 .drift_threshold = DEFAULT_DRIFT_THRESHOLD,
								 .drift_scale_factor = DEFAULT_DRIFT_SCALE_FACTOR};

	return index->rd_options != NULL ? (const Options *) index->rd_options : &none;
}

/*
 * Return the largest drift at which the index is not yet refitted.  The last factor makes 0.29
 * times 100 come to 29, and not to a little less.
 */
double
options_drift_limit(Relation index, int64 fitted)
{
	const Options *options = options_of(index);

	if (options->drift_threshold < 0)
		return INFINITY;
	return options->drift_threshold + options->drift_scale_factor * (double) fitted * (1 + 1e-15);
}

static const char *
text_of(const Options *options, int offset)
{
	return offset > 0 ? (const char *) options + offset : NULL;
}

/* Return the name of the saved state that builds are to adopt, or NULL. */
const char *
options_state(Relation index)
{
	return text_of(options_of(index), options_of(index)->state);
}

static bool
conflicts(int given, uint32 saved)
{
	return given > 0 && (uint32) given != saved;
}

/*
 * Return the name of an option that the state disagrees with, or NULL.  Only the profile must agree
 * even if it was not given, since it decides how rows are encoded.
 */
const char *
options_conflict(Relation index, const StateHeader *header)
{
	const Options *options = options_of(index);

	if (options->seed > 0 && seed_from_text(text_of(options, options->seed)) != header->seed)
		return "seed";
	if (profile_of(options) != header->profile)
		return "profile";
	if (conflicts(options->m, header->m))
		return "m";
	if (conflicts(options->ef_construction, header->ef_construction))
		return "ef_construction";
	if (conflicts(options->lists, header->lists_asked) && conflicts(options->lists, header->lists))
		return "lists";
	return NULL;
}

/* Return an index's metric, which is the strategy number of its distance operator. */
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

/* Return the metapage of an empty index with these options. */
Meta
options_initial_meta(Relation index, uint64 default_seed)
{
	const Options *options = options_of(index);
	const GraphDefaults *graph = &graph_defaults[profile_of(options)];
	const char *seed = text_of(options, options->seed);

	return (Meta){.magic = STORE_MAGIC,
				  .version = STORE_VERSION,
				  .seed = seed != NULL ? seed_from_text(seed) : default_seed,
				  .method = method_of(options),
				  .metric = metric_of(index),
				  .m = options->m > 0 ? options->m : graph->m,
				  .ef_construction = options->ef_construction > 0 ? options->ef_construction
																  : graph->ef_construction,
				  .lists_asked = options->lists,
				  .entry = NO_SLOT,
				  .profile = profile_of(options)};
}
