/*
 * fill.c
 *	  Filling a rule's empty table in bulk, in a rule worker.
 *
 * One statement lists the pairs.  They go into the heap a page at a time, as in COPY, and the
 * indexes are brought up to date afterwards.  No other transaction can see the rows in between.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/index.h"
#include "catalog/pg_am.h"
#include "catalog/pg_trigger.h"
#include "storage/lmgr.h"
#include "utils/rls.h"

#include "base/compat.h"
#include "base/fault.h"
#include "base/local.h"
#include "rule/fill.h"
#include "rule/statements.h"

/* How many pairs are inserted at once, and after how many src rows the progress is updated. */
#define BATCH_PAIRS 1000
#define PROGRESS_ROWS 64

/* With fewer pairs, rebuilding an index saves too little time to be worth blocking readers. */
#define MIN_SORTED_PAIRS 10000

/* A DestReceiver that inserts the pairs into the rule's table. */
typedef struct Filler
{
	DestReceiver receiver;
	Rule *rule;
	Relation rel;
	BulkInsertState bulk;
	MemoryContext scratch; /* reset after each batch */
	int count;			   /* of the slots in use */
	TupleTableSlot *slots[BATCH_PAIRS];
} Filler;

/* The argument of insert_entry(). */
typedef struct Indexing
{
	Relation rel;
	IndexInfo *info;
} Indexing;

/* The progress of this process's fill, in src rows.  "worker" is NULL outside a fill. */
static struct Progress
{
	RuleClaim *worker;
	int64 total;
	int64 done;
} progress;

PG_FUNCTION_INFO_V1(pushidx_rule_count_row);

/*
 * pushidx_internal.rule_count_row(): report progress, and return true.  The statement LIST_PAIRS
 * calls it for each src row.
 */
Datum
pushidx_rule_count_row(PG_FUNCTION_ARGS)
{
	if (progress.worker != NULL && ++progress.done % PROGRESS_ROWS == 0)
	{
		progress.worker->progress =
			(float) progress.done / (float) Max(progress.total, progress.done);
		fault_point("rebuild");
	}
	PG_RETURN_BOOL(true);
}

/* Lock an index.  Is it a valid B-tree, with no deferred or exclusion constraint? */
static bool
is_plain_index(Oid oid)
{
	Relation index = index_open(oid, RowExclusiveLock);
	bool plain = index->rd_rel->relam == BTREE_AM_OID && index->rd_index->indisvalid &&
				 index->rd_index->indimmediate && !index->rd_index->indisexclusion;

	index_close(index, NoLock);
	return plain;
}

static int
count_insert_triggers(const TriggerDesc *triggers)
{
	int count = 0;

	for (int i = 0; triggers != NULL && i < triggers->numtriggers; i++)
		count += TRIGGER_FOR_INSERT(triggers->triggers[i].tgtype) != 0;
	return count;
}

/*
 * Can rows be put in the table without the executor?  Not if the user has added a column,
 * constraint, trigger, rewrite rule, policy or index that only INSERT would honour.
 * pushidx.rule_health has already checked that the rule's own columns and trigger are there.
 */
static bool
is_plain_table(Relation rel, List *indexes)
{
	TupleDesc desc = RelationGetDescr(rel);
	Form_pg_attribute last = TupleDescAttr(desc, desc->natts - 1);

	foreach_oid(index, indexes)
		if (!is_plain_index(index))
			return false;
	return strcmp(NameStr(last->attname), "distance") == 0 && !last->attnotnull &&
		   (desc->constr == NULL || desc->constr->num_check == 0) && rel->rd_rules == NULL &&
		   count_insert_triggers(rel->trigdesc) == 1 &&
		   check_enable_rls(RelationGetRelid(rel), InvalidOid, true) != RLS_ENABLED;
}

/*
 * The DestReceiver's rStartup callback: check that the statement's columns are those of the table.
 */
static void
begin_pairs(DestReceiver *self, int operation, TupleDesc given)
{
	TupleDesc desc = RelationGetDescr(((Filler *) self)->rel);

	for (int i = 0; i < desc->natts; i++)
		if (given->natts != desc->natts ||
			TupleDescAttr(given, i)->atttypid != TupleDescAttr(desc, i)->atttypid)
			elog(ERROR, "a rule's pairs do not fit its table");
}

/* Insert the buffered pairs.  This is also the receiver's rShutdown. */
static void
flush_pairs(DestReceiver *self)
{
	Filler *filler = (Filler *) self;
	MemoryContext caller = MemoryContextSwitchTo(filler->scratch);

	table_multi_insert(filler->rel, filler->slots, filler->count, GetCurrentCommandId(true), 0,
					   filler->bulk);
	filler->count = 0;
	MemoryContextSwitchTo(caller);
	MemoryContextReset(filler->scratch);
}

/* The receiver's receiveSlot: count and buffer one pair. */
static bool
receive_pair(TupleTableSlot *pair, DestReceiver *self)
{
	Filler *filler = (Filler *) self;

	rule_check_size(filler->rule, ++filler->rule->pairs);
	ExecCopySlot(filler->slots[filler->count++], pair);
	if (filler->count == BATCH_PAIRS)
		flush_pairs(self);
	return true;
}

/* Run LIST_PAIRS into the table's heap, making no index entries. */
static void
fill_heap(Rule *rule, Relation rel)
{
	Filler filler = {{receive_pair, begin_pairs, flush_pairs, .mydest = DestTransientRel},
					 rule,
					 rel,
					 GetBulkInsertState(),
					 CHILD_CONTEXT("pushidx fill")};

	/* A copy is not reference-counted, which for so many slots would be slow. */
	TupleDesc desc = CreateTupleDescCopy(RelationGetDescr(rel));

	for (int i = 0; i < BATCH_PAIRS; i++)
		filler.slots[i] = MakeSingleTupleTableSlot(desc, table_slot_callbacks(rel));
	statement_send(rule, LIST_PAIRS, &filler.receiver);
	for (int i = 0; i < BATCH_PAIRS; i++)
		ExecDropSingleTupleTableSlot(filler.slots[i]);
	MemoryContextDelete(filler.scratch);
	FreeBulkInsertState(filler.bulk);
	table_finish_bulk_insert(rel, 0);
}

/* Index one row for table_index_build_scan().  The table was empty, so all live rows are new. */
static void
insert_entry(Relation index, ItemPointer tid, Datum *values, bool *nulls, bool alive, void *arg)
{
	const Indexing *indexing = arg;

	if (alive)
		(void) index_insert(index, values, nulls, tid, indexing->rel,
							indexing->info->ii_Unique ? UNIQUE_CHECK_YES : UNIQUE_CHECK_NO, false,
							indexing->info);
}

/*
 * Add the new rows to one index.  Rebuilding it is three times as quick as inserting into it, but
 * needs stronger locks, and is done only if they are free.
 */
static void
update_index(const Rule *rule, Oid oid)
{
	Indexing indexing;
	Relation index;

	if (rule->pairs >= MIN_SORTED_PAIRS && ConditionalLockRelationOid(rule->tbl, ShareLock) &&
		ConditionalLockRelationOid(oid, AccessExclusiveLock))
	{
		compat_reindex(oid);
		CommandCounterIncrement();
		return;
	}
	index = index_open(oid, NoLock);
	indexing = (Indexing){table_open(rule->tbl, NoLock), BuildIndexInfo(index)};
	(void) table_index_build_scan(indexing.rel, index, indexing.info, false, false, insert_entry,
								  &indexing, NULL);
	table_close(indexing.rel, NoLock);
	index_close(index, NoLock);
}

/*
 * Fill a rule's table, which has no rows, and count them in rule->pairs.  src has about "rows"
 * rows.  Returns false, having written nothing, if the table needs ordinary INSERTs.
 */
bool
fill_table(Rule *rule, RuleClaim *worker, int64 rows)
{
	Relation rel = table_open(rule->tbl, NoLock);
	List *indexes = RelationGetIndexList(rel);

	if (!is_plain_table(rel, indexes))
	{
		table_close(rel, NoLock);
		return false;
	}
	progress = (struct Progress){worker, rows};
	PG_TRY();
	{
		fill_heap(rule, rel);
	}
	PG_FINALLY();
	{
		progress.worker = NULL;
	}
	PG_END_TRY();
	table_close(rel, NoLock);

	/* Index the rule table's dst columns first: that blocks no reader, but update_index() may. */
	statement_run(rule, INDEX_PAIRS, (RuleKeys){0}, 0);
	foreach_oid(index, indexes)
		update_index(rule, index);
	return true;
}
