/*
 * statistics.c
 *	  Estimating what share of a table's rows a guard lets through, from ANALYZE's statistics.
 *
 * Each process caches a summary for each table and part, until any statistics change.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_class.h"
#include "catalog/pg_index.h"
#include "catalog/pg_statistic.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/hsearch.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rls.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "base/compat.h"
#include "base/sysscan.h"
#include "live/filter/tree.h"
#include "live/guard/statistics.h"
#include "live/index/ordinal.h"
#include "live/index/token.h"

/* The tokens of at most this many documents are counted, from each slot of the statistics. */
#define MAX_DOCUMENTS 250

/*
 * There is no end to the expressions that filters can have, so the cache is emptied at this size.
 */
#define MAX_SUMMARIES 1000

/* A hash or an ordinal, and the share of rows whose value is less than or equal to it. */
typedef struct Sample
{
	uint64 value;
	double share;
} Sample;

/* A cumulative distribution. */
typedef struct Samples
{
	int count;
	Sample *items; /* in order of value */
} Samples;

/* The statistics of one column or expression, as one part reads it. */
typedef struct Summary
{
	uint64 key;		   /* a hash of the table and the part */
	bool known;		   /* false if there are no statistics */
	bool is_private;   /* is it only for those who may read all the rows? */
	double nulls;	   /* the share of rows that are NULL */
	double each_other; /* the share of a value that is not common */
	Samples common;	   /* the most common values, elements or tokens */
	Samples histogram; /* of the other values; only for ordinals */
} Summary;

static MemoryContext context;
static HTAB *summaries;
static bool outdated;

static void
invalidate_cache(Datum arg, int cache, uint32 hash)
{
	outdated = true;
}

/* Empty the cache, setting it up on the first call. */
static void
reset_cache(void)
{
	HASHCTL control = {.keysize = sizeof(uint64), .entrysize = sizeof(Summary)};

	if (context == NULL)
	{
		context =
			AllocSetContextCreate(CacheMemoryContext, "pushidx statistics", ALLOCSET_DEFAULT_SIZES);
		CacheRegisterSyscacheCallback(STATRELATTINH, invalidate_cache, 0);
	}
	summaries = NULL;
	outdated = false;
	MemoryContextReset(context);
	control.hcxt = context;
	summaries =
		hash_create("pushidx statistics", 16, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
}

static int
compare_samples(const void *a, const void *b)
{
	return (((const Sample *) a)->value > ((const Sample *) b)->value) -
		   (((const Sample *) a)->value < ((const Sample *) b)->value);
}

static double
total_share(const Samples *samples)
{
	return samples->count > 0 ? samples->items[samples->count - 1].share : 0;
}

/* Sort samples that each have their own share, and make the shares cumulative. */
static void
accumulate(Samples *samples)
{
	if (samples->count > 0)
		qsort(samples->items, samples->count, sizeof(Sample), compare_samples);
	for (int i = 1; i < samples->count; i++)
		samples->items[i].share += samples->items[i - 1].share;
}

/* Return the type of the values that a part's statistics list. */
static Oid
sample_type(const ShapePart *part)
{
	if (part->kind == PART_TOKENS)
		return part->variant == TOKENS_JSON ? JSONBOID : TEXTOID;
	return part->kind == PART_ELEMENT ? get_base_element_type(exprType(part->expr))
									  : exprType(part->expr);
}

/*
 * Read one slot of a pg_statistic row into the cache's memory.  A histogram stores no shares, so
 * "rest", the share of rows that it describes, is divided evenly among its buckets.
 */
static Samples
read_samples(HeapTuple tuple, int kind, const ShapePart *part, double rest)
{
	bool has_shares = kind != STATISTIC_KIND_HISTOGRAM;
	Oid type = sample_type(part);
	Samples result = {0};
	AttStatsSlot slot;
	FmgrInfo hash;

	if (!get_attstatsslot(&slot, tuple, kind, InvalidOid,
						  ATTSTATSSLOT_VALUES | (has_shares ? ATTSTATSSLOT_NUMBERS : 0)))
		return result;
	if (slot.valuetype == type && (has_shares ? slot.nnumbers >= slot.nvalues : slot.nvalues > 1))
		result =
			(Samples){slot.nvalues, MemoryContextAlloc(context, slot.nvalues * sizeof(Sample))};
	if (part->kind != PART_ORDINAL)
		fmgr_info(part->function, &hash);

	for (int i = 0; i < result.count; i++)
	{
		Sample *sample = &result.items[i];

		sample->value = part->kind == PART_ORDINAL
							? ordinal_of(slot.values[i], part->type, part->variant)
							: part_hash(&hash, part->collation, slot.values[i]);
		sample->share = has_shares ? slot.numbers[i] : rest * i / (result.count - 1);
	}
	if (has_shares)
		accumulate(&result);
	free_attstatsslot(&slot);
	return result;
}

/*
 * Append to a buffer a Sample for each token of each value in one slot, and return the share of
 * rows that those values stand for.  "rest" is as for read_samples().
 */
static double
add_token_samples(StringInfo samples, HeapTuple tuple, int kind, TokenKind tokens, double rest)
{
	bool has_shares = kind != STATISTIC_KIND_HISTOGRAM;
	bool is_json = tokens == TOKENS_JSON;
	double total = 0;
	AttStatsSlot slot;
	int count = 0;
	int step;

	if (!get_attstatsslot(&slot, tuple, kind, InvalidOid,
						  ATTSTATSSLOT_VALUES | (has_shares ? ATTSTATSSLOT_NUMBERS : 0)))
		return 0;
	if (getBaseType(slot.valuetype) == (is_json ? JSONBOID : TEXTOID) &&
		(!has_shares || slot.nnumbers >= slot.nvalues))
		count = slot.nvalues;
	step = is_json ? count / MAX_DOCUMENTS + 1 : 1;
	for (int i = 0; i < count; i += step)
	{
		double share = step * (has_shares ? slot.numbers[i] : rest / count);
		TokenList list = {0};

		if (is_json)
			list = token_read(tokens, slot.values[i]);
		else
		{
			const text *lexeme = DatumGetTextPP(slot.values[i]);

			token_add_lexeme(&list, tokens, VARDATA_ANY(lexeme), VARSIZE_ANY_EXHDR(lexeme));
		}
		for (int n = 0; n < list.count; n++)
			appendBinaryStringInfo(samples, (char *) &(Sample){list.tokens[n], share},
								   sizeof(Sample));
		if (list.tokens != NULL)
			pfree(list.tokens);
		total += share;
	}
	free_attstatsslot(&slot);
	return total;
}

/*
 * Read how common a column's tokens are into the cache's memory.  ANALYZE lists a tsvector's common
 * lexemes.  Of jsonb it keeps only whole values, which serve as a small sample of the rows.
 */
static Samples
read_tokens(HeapTuple tuple, TokenKind tokens, double not_null)
{
	StringInfoData buffer;
	Samples result;

	initStringInfo(&buffer);
	if (tokens == TOKENS_JSON)
	{
		double common = add_token_samples(&buffer, tuple, STATISTIC_KIND_MCV, tokens, 0);

		(void) add_token_samples(&buffer, tuple, STATISTIC_KIND_HISTOGRAM, tokens,
								 Max(not_null - common, 0));
	}
	else
		(void) add_token_samples(&buffer, tuple, STATISTIC_KIND_MCELEM, tokens, 0);
	result = (Samples){buffer.len / sizeof(Sample), MemoryContextAlloc(context, buffer.len)};
	memcpy(result.items, buffer.data, buffer.len);
	pfree(buffer.data);
	accumulate(&result);
	return result;
}

/*
 * Must a part's statistics be kept from those who may not read all the rows?  The choice of a guard
 * shows whether a guess is among the sampled values.  So does EXPLAIN, but only for lexemes and for
 * types whose comparison is leakproof.
 */
static bool
is_private(const ShapePart *part)
{
	Oid compare = lookup_type_cache(getBaseType(sample_type(part)), TYPECACHE_CMP_PROC)->cmp_proc;

	return part->kind != PART_IS_NULL && !(OidIsValid(compare) && get_func_leakproof(compare));
}

/* May the current user read a part's columns in every row of the table? */
static bool
may_read_all(Oid relid, const ShapePart *part)
{
	Bitmapset *columns;
	bool missing = false;

	if (check_enable_rls(relid, InvalidOid, true) == RLS_ENABLED)
		return false;
	if (pg_class_aclcheck_ext(relid, GetUserId(), ACL_SELECT, &missing) == ACLCHECK_OK)
		return true;
	columns = tree_columns(part->expr);
	foreach_column(attnum, columns)
		if (pg_attribute_aclcheck_ext(relid, attnum, GetUserId(), ACL_SELECT, &missing) !=
			ACLCHECK_OK)
			return false;
	return true;
}

/* Fill in a summary from a pg_statistic row.  The table has about "rows" rows. */
static void
read_summary(Summary *summary, HeapTuple tuple, const ShapePart *part, double rows)
{
	Form_pg_statistic form = (Form_pg_statistic) GETSTRUCT(tuple);
	double distinct = form->stadistinct < 0 ? -form->stadistinct * rows : form->stadistinct;
	double rest;

	summary->is_private = is_private(part);
	summary->nulls = form->stanullfrac;
	if (part->kind == PART_ELEMENT || part->kind == PART_TOKENS)
	{
		/*
		 * Assume that an element which is not listed is far rarer than the average listed element.
		 */
		summary->common = part->kind == PART_TOKENS
							  ? read_tokens(tuple, part->variant, 1 - summary->nulls)
							  : read_samples(tuple, STATISTIC_KIND_MCELEM, part, 0);
		summary->known = summary->common.count > 0;
		summary->each_other = total_share(&summary->common) / Max(summary->common.count, 1) / 100;
		return;
	}
	summary->known = true;
	if (part->kind == PART_IS_NULL)
		return;
	summary->common = read_samples(tuple, STATISTIC_KIND_MCV, part, 0);
	rest = Max(1 - summary->nulls - total_share(&summary->common), 0);
	summary->each_other = Max(rest / Max(distinct - summary->common.count, 1), 1e-6);
	if (part->kind == PART_ORDINAL)
		summary->histogram = read_samples(tuple, STATISTIC_KIND_HISTOGRAM, part, rest);
}

/* Given a pg_index row, return the statistics of the index's column for an expression, or NULL. */
static HeapTuple
search_index(HeapTuple row, TupleDesc desc, const Node *expr)
{
	Form_pg_index index = (Form_pg_index) GETSTRUCT(row);
	bool isnull;
	Datum stored = heap_getattr(row, Anum_pg_index_indexprs, desc, &isnull);
	List *expressions;

	if (isnull || !heap_attisnull(row, Anum_pg_index_indpred, desc))
		return NULL;
	expressions = stringToNode(TextDatumGetCString(stored));
	for (int column = 0, next = 0; column < index->indnatts; column++)
		if (index->indkey.values[column] == 0 && equal(list_nth(expressions, next++), expr))
			return SearchSysCache3(STATRELATTINH, ObjectIdGetDatum(index->indexrelid),
								   Int16GetDatum(column + 1), BoolGetDatum(false));
	return NULL;
}

/*
 * Return the statistics that an index on an expression has, or NULL.  This reads the catalog alone,
 * since opening an index could wait for a lock, and simplifying its expressions could run users'
 * code.
 */
static HeapTuple
search_indexes(Oid relid, const Node *expr)
{
	HeapTuple found = NULL;

	foreach_catalog_row(scan, sysscan_by_oid(IndexRelationId, IndexIndrelidIndexId,
											 Anum_pg_index_indrelid, relid, NULL))
		if ((found = search_index(scan.tuple, RelationGetDescr(scan.rel), expr)) != NULL)
			break;
	return found;
}

/* Look up a part's statistics.  For a partitioned table, they are those of the whole tree. */
static Summary
summarize(Oid relid, const ShapePart *part, uint64 key)
{
	HeapTuple table = SearchSysCache1(RELOID, ObjectIdGetDatum(relid));
	Summary summary = {key};
	Form_pg_class form;
	HeapTuple tuple;

	if (!HeapTupleIsValid(table))
		return summary;
	form = (Form_pg_class) GETSTRUCT(table);
	if (part->attnum == 0)
		tuple = search_indexes(relid, part->expr);
	else
		tuple = SearchSysCache3(STATRELATTINH, ObjectIdGetDatum(relid), Int16GetDatum(part->attnum),
								BoolGetDatum(form->relkind == RELKIND_PARTITIONED_TABLE));
	if (HeapTupleIsValid(tuple))
	{
		read_summary(&summary, tuple, part, form->reltuples);
		ReleaseSysCache(tuple);
	}
	ReleaseSysCache(table);
	return summary;
}

/* Return a part's cached summary, or NULL if the user may know nothing.  The next call frees it. */
static const Summary *
find_summary(const TableInfo *table, const ShapePart *part)
{
	uint64 key = part_share(part, table->relid);
	Summary *summary;

	if (part->kind == PART_PREFIX || part->kind == PART_NOT_NULL)
		return NULL;
	if (summaries == NULL || outdated || hash_get_num_entries(summaries) > MAX_SUMMARIES)
		reset_cache();
	if ((summary = hash_search(summaries, &key, HASH_FIND, NULL)) == NULL)
	{
		Summary fresh = summarize(table->relid, part, key);

		summary = hash_search(summaries, &key, HASH_ENTER, NULL);
		*summary = fresh;
	}
	if (!summary->known || (summary->is_private && !may_read_all(table->relid, part)))
		return NULL;
	return summary;
}

/*
 * Return the share of rows up to and including a value.  With "spread", the rows lie evenly between
 * the samples, as in a histogram; otherwise they lie at the samples.
 */
static double
share_up_to(const Samples *samples, uint64 value, bool spread)
{
	const Sample *before;
	int low = 0;
	int high = samples->count;

	while (low < high)
	{
		int middle = (low + high) / 2;

		if (samples->items[middle].value <= value)
			low = middle + 1;
		else
			high = middle;
	}
	if (low == 0)
		return 0;
	before = &samples->items[low - 1];
	if (!spread || low == samples->count)
		return before->share;
	return before->share + (before[1].share - before->share) * (double) (value - before->value) /
							   (double) (before[1].value - before->value);
}

static double
share_within(const Samples *samples, Span span, bool spread)
{
	return share_up_to(samples, span.high, spread) -
		   (span.low > 0 ? share_up_to(samples, span.low - 1, spread) : 0);
}

/* Estimate the share of rows for which a keyed part gives this hash. */
double
statistics_hash_share(const TableInfo *table, const ShapePart *part, uint64 hash)
{
	const Summary *summary = find_summary(table, part);
	double share;

	if (summary == NULL && part->column_type == BOOLOID)
		return 0.5;
	if (summary == NULL)
		return part_has_many_hashes(part) ? DEFAULT_ELEMENT_SHARE : DEFAULT_EQUAL_SHARE;
	if (part->kind == PART_IS_NULL)
		return summary->nulls;
	share = share_within(&summary->common, (Span){hash, hash}, false);
	return share > 0 ? share : summary->each_other;
}

/*
 * Estimate the share of rows whose ordinal is in a span, or return "otherwise" if there are no
 * statistics.  New rows often lie beyond the sampled ones, so an open range is never taken to be
 * nearly empty.
 */
double
statistics_span_share(const TableInfo *table, const ShapePart *part, Span span, double otherwise)
{
	const Summary *summary = find_summary(table, part);
	bool open = span.low == 0 || span.high == PG_UINT64_MAX;
	double share;

	if (summary == NULL)
		return otherwise;
	share =
		share_within(&summary->common, span, false) + share_within(&summary->histogram, span, true);
	return Max(share, open ? 0.01 : 1e-6);
}
