/*
 * states.c
 *	  Saved states, as rows of pushidx.index_states; and export_state().
 *
 * Users may not write those rows, so we do it below the level of privileges.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/indexing.h"
#include "catalog/namespace.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "tcop/utility.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "am/am.h"
#include "am/opened.h"
#include "am/states.h"
#include "base/compat.h"
#include "base/lock.h"
#include "base/sqlcall.h"

#define MAX_STATE_NAME 1000
#define EVERY_PART (-1)

/* The first three are the primary key. */
enum
{
	COLUMN_NAME = 1,
	COLUMN_OWNER,
	COLUMN_PART,
	COLUMN_SAVED_AT,
	COLUMN_DATA,
	NUM_COLUMNS = COLUMN_DATA
};

typedef struct SavedState
{
	Parts parts;
	const char *name;
	Oid owner;
	Relation table;
	Oid key; /* the index of its primary key */
	Snapshot snapshot;
	Relation index; /* that it is for */
} SavedState;

PG_FUNCTION_INFO_V1(pushidx_export_state);

static SysScanDesc
scan_parts(const SavedState *state, int part, ScanKeyData *keys)
{
	ScanKeyInit(&keys[0], COLUMN_NAME, BTEqualStrategyNumber, F_TEXTEQ,
				CStringGetTextDatum(state->name));
	ScanKeyInit(&keys[1], COLUMN_OWNER, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(state->owner));
	ScanKeyInit(&keys[2], COLUMN_PART, BTEqualStrategyNumber, F_INT4EQ, Int32GetDatum(part));

	return systable_beginscan(state->table, state->key, OidIsValid(state->key), state->snapshot,
							  part == EVERY_PART ? 2 : 3, keys);
}

static bool
get_part(Parts *parts, int number, StringInfo bytes)
{
	const SavedState *state = (SavedState *) parts;
	ScanKeyData keys[3];
	SysScanDesc scan = scan_parts(state, number, keys);
	HeapTuple tuple = systable_getnext(scan);
	bool isnull = true;
	Datum datum = tuple != NULL
					  ? heap_getattr(tuple, COLUMN_DATA, RelationGetDescr(state->table), &isnull)
					  : 0;

	if (!isnull && bytes != NULL)
	{
		bytea *data = DatumGetByteaPCopy(datum);

		appendBinaryStringInfo(bytes, VARDATA(data), (int) (VARSIZE(data) - VARHDRSZ));
		pfree(data);
	}
	systable_endscan(scan);
	return !isnull;
}

static void
put_part(Parts *parts, int number, const StringInfoData *bytes)
{
	const SavedState *state = (SavedState *) parts;
	text *data = cstring_to_text_with_len(bytes->data, bytes->len);
	Datum values[NUM_COLUMNS] = {
		CStringGetTextDatum(state->name), ObjectIdGetDatum(state->owner), Int32GetDatum(number),
		TimestampTzGetDatum(GetCurrentStatementStartTimestamp()), PointerGetDatum(data)};
	bool nulls[NUM_COLUMNS] = {0};
	HeapTuple tuple = heap_form_tuple(RelationGetDescr(state->table), values, nulls);

	CatalogTupleInsert(state->table, tuple);
	heap_freetuple(tuple);
	pfree(data);
}

static SavedState *
open_state(const char *name, Relation heap, Relation index, LOCKMODE mode)
{
	SavedState *state = palloc(sizeof(SavedState));
	Oid table = get_relname_relid("index_states", get_namespace_oid(EXTENSION_SCHEMA, false));

	*state = (SavedState){{put_part, get_part}, name, heap->rd_rel->relowner};
	state->index = index;
	state->table = table_open(table, mode);
	if (RelationGetNumberOfAttributes(state->table) != NUM_COLUMNS)
		elog(ERROR, "pushidx's library and SQL definitions do not match");
	state->key = get_relname_relid("index_states_pkey", RelationGetNamespace(state->table));
	state->snapshot = RegisterSnapshot(GetLatestSnapshot());
	return state;
}

static void
close_state(SavedState *state)
{
	UnregisterSnapshot(state->snapshot);
	table_close(state->table, NoLock);
}

Datum
pushidx_export_state(PG_FUNCTION_ARGS)
{
	const char *name;
	Opened opened;
	SavedState *state;
	ScanKeyData keys[3];
	SysScanDesc scan;
	HeapTuple tuple;

	arg_require(fcinfo, 0, "index");
	arg_require(fcinfo, 1, "name");
	name = arg_string(fcinfo, 1);
	if (name[0] == '\0' || strlen(name) > MAX_STATE_NAME)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("a state's name is empty or too long"),
						errhint("Give one of 1 to %d bytes.", MAX_STATE_NAME)));
	PreventCommandIfReadOnly("pushidx.export_state()");
	opened = opened_begin(fcinfo);
	opened_require_owner(RelationGetRelid(opened.index));

	/* Of two exports under one name, the later replaces the earlier. */
	lock_acquire(LOCK_STATE_NAME,
				 hash_bytes_extended((const unsigned char *) name, (int) strlen(name),
									 opened.heap->rd_rel->relowner));
	CommandCounterIncrement();
	state = open_state(name, opened.heap, opened.index, RowExclusiveLock);
	scan = scan_parts(state, EVERY_PART, keys);
	while ((tuple = systable_getnext(scan)) != NULL)
		CatalogTupleDelete(state->table, &tuple->t_self);
	systable_endscan(scan);

	state_save(opened.side, &state->parts);
	close_state(state);
	opened_end(opened);
	CommandCounterIncrement();
	PG_RETURN_VOID();
}

static void
warn(const SavedState *state, int code, const char *what, const char *detail, const char *hint)
{
	ereport(WARNING, (errcode(code),
					  errmsg("state \"%s\" %s, so index \"%s\" is fitted afresh", state->name, what,
							 RelationGetRelationName(state->index)),
					  errdetail_internal("%s", detail), errhint("%s", hint)));
}

static bool
warn_unsuitable(const SavedState *state, const char *detail)
{
	warn(state, ERRCODE_INVALID_PARAMETER_VALUE, "is unsuitable", detail,
		 "Give the column, operator class and options of the index that was exported.");
	return false;
}

static bool
is_suitable(const SavedState *state, const Adoption *adoption, const Meta *meta)
{
	const StateHeader *header = &adoption->header;
	const char *option = options_conflict(state->index, header);

	if (header->method != meta->method)
		return warn_unsuitable(
			state, psprintf("It is for method \"%s\".", side_methods[header->method]->name));
	if (header->metric != meta->metric)
		return warn_unsuitable(state, "It is for another distance.");
	if (option != NULL)
		return warn_unsuitable(state, psprintf("It has another value of option \"%s\".", option));
	if (header->dims == 0)
		return warn_unsuitable(state, "It is from an index that had no vectors.");

	if (adoption_memory(adoption) / 1024 <= (Size) maintenance_work_mem / 16 * ADOPTION_SHARE)
		return true;
	warn(state, ERRCODE_CONFIGURATION_LIMIT_EXCEEDED, "is too large",
		 psprintf("Adopting it needs a maintenance_work_mem of %d MB.",
				  (int) (adoption_memory(adoption) / ADOPTION_SHARE * 16 >> 20) + 1),
		 "Raise it, and build the index again.");
	return false;
}

Adoption *
states_open(Relation heap, Relation index, const Meta *meta)
{
	const char *name = options_state(index);
	Adoption *adoption = NULL;
	const char *problem;
	SavedState *state;

	/* pg_upgrade builds each index empty, and then puts the old files in its place. */
	if (name == NULL || IsBinaryUpgrade)
		return NULL;
	state = open_state(pstrdup(name), heap, index, AccessShareLock);
	if (!get_part(&state->parts, 0, NULL))
		warn(state, ERRCODE_UNDEFINED_OBJECT, "does not exist",
			 psprintf("Only a state of the table's owner, \"%s\", can be adopted.",
					  GetUserNameFromId(state->owner, false)),
			 "See pushidx.index_states.  Restore a dump's data before its post-data section.");
	else if ((adoption = adoption_verify(&state->parts, &problem)) == NULL)
		warn(state, ERRCODE_DATA_CORRUPTED, "is damaged", problem, "Export it again.");
	else if (is_suitable(state, adoption, meta))
		return adoption;
	close_state(state);
	return NULL;
}

bool
states_suit_dims(const Adoption *adoption, int dims)
{
	return adoption->header.dims == (uint32) dims ||
		   warn_unsuitable((SavedState *) adoption->parts,
						   psprintf("Its vectors have %u dimensions, and the table's have %d.",
									adoption->header.dims, dims));
}

void
states_close(Adoption *adoption)
{
	close_state((SavedState *) adoption->parts);
}
