/*
 * row_writer.c
 *	  Changing rows of one of pushidx's own tables, through the executor.
 */
#include "postgres.h"

#include "commands/trigger.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "utils/guc.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "live/store/row_writer.h"

/* The executor's state for writing to one table. */
struct RowWriter
{
	EState *estate;
	ResultRelInfo *target;
	TupleTableSlot *slot; /* for the new row */
	bool runs_code;		  /* has a DBA added a trigger, a check or an index with an expression? */
};

/*
 * Switch off the table's BEFORE ROW triggers for this writer.  Returns whether it has AFTER ROW
 * triggers.
 */
static bool
choose_triggers(ResultRelInfo *target)
{
	TriggerDesc *triggers = target->ri_TrigDesc;

	if (triggers == NULL)
		return false;
	triggers->trig_insert_before_row = false;
	triggers->trig_update_before_row = false;
	triggers->trig_delete_before_row = false;
	return triggers->trig_insert_after_row || triggers->trig_update_after_row ||
		   triggers->trig_delete_after_row;
}

/*
 * True if a write evaluates an expression: of an index, an index predicate or a check constraint.
 */
static bool
has_expressions(const ResultRelInfo *target)
{
	const TupleConstr *constraints = RelationGetDescr(target->ri_RelationDesc)->constr;

	for (int i = 0; i < target->ri_NumIndices; i++)
		if (target->ri_IndexRelationInfo[i]->ii_Expressions != NIL ||
			target->ri_IndexRelationInfo[i]->ii_Predicate != NIL)
			return true;
	return constraints != NULL && constraints->num_check > 0;
}

/*
 * Prepare to write to a table that the caller has open and locked.  The caller must end the writer
 * in the same subtransaction.
 */
RowWriter *
row_writer_begin(Relation rel)
{
	MemoryContext caller = MemoryContextSwitchTo(CurTransactionContext);
	EState *estate = CreateExecutorState();
	RowWriter *writer;

	MemoryContextSwitchTo(estate->es_query_cxt);
	writer = palloc(sizeof(RowWriter));
	*writer = (RowWriter){estate, makeNode(ResultRelInfo),
						  ExecInitExtraTupleSlot(estate, RelationGetDescr(rel), &TTSOpsVirtual)};
	InitResultRelInfo(writer->target, rel, 0, NULL, 0);
	ExecOpenIndices(writer->target, false);
	writer->runs_code = choose_triggers(writer->target) || has_expressions(writer->target);
	MemoryContextSwitchTo(caller);
	return writer;
}

/* Free the writer.  Returns its table, which is still open. */
Relation
row_writer_end(RowWriter *writer)
{
	EState *estate = writer->estate;
	Relation rel = writer->target->ri_RelationDesc;

	ExecCloseIndices(writer->target);
	ExecCloseResultRelations(estate);
	ExecResetTupleTable(estate->es_tupleTable, false);
	FreeExecutorState(estate);
	return rel;
}

/* Do the write that row_writer_write() describes, as the current user. */
static void
execute(RowWriter *writer, TupleTableSlot *old, const ResultRow *row)
{
	MemoryContext caller = MemoryContextSwitchTo(writer->estate->es_query_cxt);
	TupleTableSlot *slot = ExecClearTuple(writer->slot);

	if (row != NULL)
	{
		Assert(row->ncolumns == slot->tts_tupleDescriptor->natts);
		memcpy(slot->tts_values, row->values, row->ncolumns * sizeof(Datum));
		memcpy(slot->tts_isnull, row->nulls, row->ncolumns * sizeof(bool));
		ExecStoreVirtualTuple(slot);
	}
	if (old == NULL)
		ExecSimpleRelationInsert(writer->target, writer->estate, slot);
	else if (row == NULL)
		ExecSimpleRelationDelete(writer->target, writer->estate, NULL, old);
	else
		ExecSimpleRelationUpdate(writer->target, writer->estate, NULL, old, slot);
	ResetPerTupleExprContext(writer->estate);
	MemoryContextSwitchTo(caller);
}

/*
 * Insert "row" if "old" is NULL, delete "old" if "row" is NULL, and otherwise update.  "old" is the
 * slot in which a scan has found the existing row.
 *
 * Code that a DBA has attached to the table sees every channel's rows.  So it runs as the table's
 * owner and with a safe search_path, whichever user causes the write.  After an error, the abort
 * puts the user and the path back.
 */
void
row_writer_write(RowWriter *writer, TupleTableSlot *old, const ResultRow *row)
{
	Oid user;
	int restrictions;
	int level;

	if (!writer->runs_code)
	{
		execute(writer, old, row);
		return;
	}
	GetUserIdAndSecContext(&user, &restrictions);
	SetUserIdAndSecContext(writer->target->ri_RelationDesc->rd_rel->relowner,
						   restrictions | SECURITY_LOCAL_USERID_CHANGE);
	level = NewGUCNestLevel();
	(void) set_config_option("search_path", "pg_catalog, pg_temp", PGC_USERSET, PGC_S_SESSION,
							 GUC_ACTION_SAVE, true, 0, false);
	PushActiveSnapshot(GetTransactionSnapshot());
	AfterTriggerBeginQuery();
	execute(writer, old, row);
	AfterTriggerEndQuery(writer->estate);
	PopActiveSnapshot();
	AtEOXact_GUC(false, level);
	SetUserIdAndSecContext(user, restrictions);
}
