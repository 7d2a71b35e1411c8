/*
 * states.c
 *	  Saved states, as rows of pushidx.index_states: exporting, restoring and adopting them.
 *
 * Users may not write those rows, so they are read and written as a catalog's are, with no check of
 * privileges.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/indexing.h"
#include "catalog/namespace.h"
#include "commands/trigger.h"
#include "common/hashfn.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "base/lock.h"
#include "base/sqlcall.h"
#include "vector/am/opened.h"
#include "vector/am/options.h"
#include "vector/am/states.h"

#define MAX_STATE_NAME 1000
#define MAX_PART_MB 4
#define EVERY_PART (-1)

/*
 * The columns of index_states.  The first three are the primary key. pushidx.dumped_states has the
 * same columns, with owners as text.
 */
enum
{
	COLUMN_NAME = 1,
	COLUMN_OWNER,
	COLUMN_PART,
	COLUMN_SAVED_AT,
	COLUMN_DATA,
	NUM_COLUMNS = COLUMN_DATA
};

/* An open state.  Its StateParts come first, so that a pointer to them can be cast to it. */
typedef struct SavedState
{
	StateParts parts;
	const char *name;
	Oid owner;
	Relation table;
	Oid key; /* the index of its primary key */
	Snapshot snapshot;
	Relation index;		  /* the index that is to adopt it */
	TimestampTz saved_at; /* of the parts that are written */
} SavedState;

PG_FUNCTION_INFO_V1(pushidx_export_state);
PG_FUNCTION_INFO_V1(pushidx_restore_state);

/* Begin to scan one part of a state, or EVERY_PART.  "keys" has room for three. */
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

/* StateParts.get.  With "bytes" NULL, it only tells whether the part exists. */
static bool
get_part(StateParts *parts, int number, StringInfo bytes)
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

/* StateParts.put. */
static void
put_part(StateParts *parts, int number, const StringInfoData *bytes)
{
	const SavedState *state = (SavedState *) parts;
	text *data = cstring_to_text_with_len(bytes->data, bytes->len);
	Datum values[NUM_COLUMNS] = {CStringGetTextDatum(state->name), ObjectIdGetDatum(state->owner),
								 Int32GetDatum(number), TimestampTzGetDatum(state->saved_at),
								 PointerGetDatum(data)};
	bool nulls[NUM_COLUMNS] = {0};
	HeapTuple tuple = heap_form_tuple(RelationGetDescr(state->table), values, nulls);

	CatalogTupleInsert(state->table, tuple);
	heap_freetuple(tuple);
	pfree(data);
}

static Oid
find_table(const char *name)
{
	return get_relname_relid(name, get_namespace_oid(EXTENSION_SCHEMA, false));
}

/*
 * Open the table for a state, which need not exist.  All its parts are read under one new snapshot.
 */
static SavedState *
open_state(const char *name, Oid owner, LOCKMODE mode)
{
	SavedState *state = palloc(sizeof(SavedState));

	*state = (SavedState){{put_part, get_part}, name, owner};
	state->table = table_open(find_table("index_states"), mode);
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

static void
require_name(const char *name)
{
	if (name[0] == '\0' || strlen(name) > MAX_STATE_NAME)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("a state's name is empty or too long"),
						errhint("Give one of 1 to %d bytes.", MAX_STATE_NAME)));
}

/*
 * Open a state for writing, and delete one part of it or EVERY_PART.  LOCK_STATE_NAME is held until
 * the transaction ends, so two writers of one state take turns, and the later one's state is kept.
 */
static SavedState *
replace_state(const char *name, Oid owner, int part, TimestampTz saved_at)
{
	SavedState *state;
	ScanKeyData keys[3];
	SysScanDesc scan;
	HeapTuple tuple;

	lock_acquire(LOCK_STATE_NAME,
				 hash_bytes_extended((const unsigned char *) name, (int) strlen(name), owner));
	CommandCounterIncrement();
	state = open_state(name, owner, RowExclusiveLock);
	state->saved_at = saved_at;
	scan = scan_parts(state, part, keys);
	while ((tuple = systable_getnext(scan)) != NULL)
		CatalogTupleDelete(state->table, &tuple->t_self);
	systable_endscan(scan);
	return state;
}

/* export_state(index, name): save an index's state, replacing the owner's state of that name. */
Datum
pushidx_export_state(PG_FUNCTION_ARGS)
{
	const char *name;
	Opened opened;
	SavedState *state;

	arg_require(fcinfo, 0, "index");
	arg_require(fcinfo, 1, "name");
	name = arg_string(fcinfo, 1);
	require_name(name);
	PreventCommandIfReadOnly("pushidx.export_state()");
	opened = opened_begin(fcinfo);
	opened_require_owner(RelationGetRelid(opened.index));

	state = replace_state(name, opened.heap->rd_rel->relowner, EVERY_PART,
						  GetCurrentStatementStartTimestamp());
	state_save(opened.side, &state->parts);
	close_state(state);
	opened_end(opened);
	CommandCounterIncrement();
	PG_RETURN_VOID();
}

/*
 * May the current user restore a state of this role?  If not, warn once for the state.  It is left
 * out without an error, so that the other states are not lost.
 */
static bool
may_restore(const char *name, const char *role, int part)
{
	Oid owner = get_role_oid(role, true);

	if (OidIsValid(owner) && has_privs_of_role(GetUserId(), owner))
		return true;
	if (part == 0)
		ereport(
			WARNING,
			(errcode(OidIsValid(owner) ? ERRCODE_INSUFFICIENT_PRIVILEGE : ERRCODE_UNDEFINED_OBJECT),
			 errmsg("state \"%s\" is not restored", name),
			 OidIsValid(owner) ? errdetail("You lack the privileges of its owner, \"%s\".", role)
							   : errdetail("Its owner, \"%s\", does not exist.", role),
			 errhint("An index that names it is fitted afresh.  Export that one again.")));
	return false;
}

/*
 * Store a row of dumped_states.  The first part begins the state anew.  The bytes are not verified
 * here, but whenever they are to be adopted.
 */
static void
restore_part(const Datum *values)
{
	const char *name = TextDatumGetCString(values[COLUMN_NAME - 1]);
	const char *role = TextDatumGetCString(values[COLUMN_OWNER - 1]);
	int part = DatumGetInt32(values[COLUMN_PART - 1]);
	bytea *data = DatumGetByteaPP(values[COLUMN_DATA - 1]);
	StringInfoData bytes = {VARDATA_ANY(data), (int) VARSIZE_ANY_EXHDR(data)};
	SavedState *state;

	require_name(name);
	if (part < 0 || bytes.len > MAX_PART_MB * 1024 * 1024)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("state \"%s\" has an impossible part", name),
						errhint("Parts are numbered from 0, and have up to %d MB.", MAX_PART_MB)));
	if (!may_restore(name, role, part))
		return;
	state = replace_state(name, get_role_oid(role, false), part == 0 ? EVERY_PART : part,
						  DatumGetTimestampTz(values[COLUMN_SAVED_AT - 1]));
	put_part(&state->parts, part, &bytes);
	close_state(state);
}

/* The trigger that takes each row that is inserted into pushidx.dumped_states. */
Datum
pushidx_restore_state(PG_FUNCTION_ARGS)
{
	const TriggerData *trigger = (TriggerData *) fcinfo->context;
	Datum values[NUM_COLUMNS];
	bool nulls[NUM_COLUMNS];

	if (!CALLED_AS_TRIGGER(fcinfo) || !TRIGGER_FIRED_FOR_ROW(trigger->tg_event) ||
		RelationGetRelid(trigger->tg_relation) != find_table("dumped_states") ||
		RelationGetNumberOfAttributes(trigger->tg_relation) != NUM_COLUMNS)
		ereport(ERROR,
				(errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
				 errmsg("pushidx_internal.restore_state() is only for pushidx.dumped_states")));
	heap_deform_tuple(trigger->tg_trigtuple, RelationGetDescr(trigger->tg_relation), values, nulls);
	if (memchr(nulls, true, sizeof(nulls)) != NULL)
		ereport(ERROR, (errcode(ERRCODE_NOT_NULL_VIOLATION),
						errmsg("a dumped state must not have NULL columns"),
						errhint("Restore its rows as pg_dump wrote them.")));
	restore_part(values);
	return PointerGetDatum(NULL);
}

/* Warn that a state is not adopted. */
static void
warn(const SavedState *state, int code, const char *what, const char *detail, const char *hint)
{
	ereport(WARNING, (errcode(code),
					  errmsg("state \"%s\" %s, so index \"%s\" is fitted afresh", state->name, what,
							 RelationGetRelationName(state->index)),
					  errdetail_internal("%s", detail), errhint("%s", hint)));
}

/* Warn that a state does not suit the index, and return false. */
static bool
warn_unsuitable(const SavedState *state, const char *detail)
{
	warn(state, ERRCODE_INVALID_PARAMETER_VALUE, "is unsuitable", detail,
		 "Give the column, operator class and options of the index that was exported.");
	return false;
}

/* Does the state agree with the index's options, and fit in memory?  If not, give a WARNING. */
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

/*
 * Return the verified state that an index's option names.  Returns NULL if it names none, or after
 * a WARNING if the state cannot be adopted.
 */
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
	state = open_state(pstrdup(name), heap->rd_rel->relowner, AccessShareLock);
	state->index = index;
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

/* Is the state for vectors of this length?  If not, give a WARNING. */
bool
states_suit_dims(const Adoption *adoption, int dims)
{
	return adoption->header.dims == (uint32) dims ||
		   warn_unsuitable((SavedState *) adoption->parts,
						   psprintf("Its vectors have %u dimensions, and the table's have %d.",
									adoption->header.dims, dims));
}

/* Close the table, once the state has been loaded or given up. */
void
states_close(Adoption *adoption)
{
	close_state((SavedState *) adoption->parts);
}
