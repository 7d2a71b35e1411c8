/*
 * recover_query.c
 *	  Bringing a stored subscription to a query back to shared memory.
 *
 * After a restart nothing is parsed and no user's table is locked.  The subscription gets its terms
 * and the rows that it held at the channel's tail.  Its first run then finds whatever has changed
 * since, in the rows or in the catalog.  A subscription from a dump is tried like a new one first.
 */
#include "postgres.h"

#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "base/local.h"
#include "live/durable/record.h"
#include "live/durable/recover_query.h"
#include "live/filter/objects.h"
#include "live/filter/tree.h"
#include "live/query/register.h"
#include "live/query/trial_run.h"

/* A stored baseline, and a subscription that has a copy of it in shared memory. */
typedef struct HolderEntry
{
	int64 baseline; /* hash key */
	int64 subscription;
} HolderEntry;

/* Return an empty table of HolderEntries, for one pass over a channel. */
HTAB *
recover_query_begin(void)
{
	return HASH_CREATE("pushidx holders", 16, int64, HolderEntry, CurrentMemoryContext);
}

/* Return a row's terms, except for the premises. */
static SelectSource
read_source(const ResultRow *row)
{
	SelectSource source = {.text = stored_string(row, SUB_FILTER),
						   .params = record_strings(row, SUB_PARAMS),
						   .role = DatumGetObjectId(row->values[SUB_SUBSCRIBER]),
						   .pace = stored_int(row, SUB_PACE),
						   .has_key = !row->nulls[SUB_COLUMNS],
						   .key = record_strings(row, SUB_COLUMNS),
						   .settings = record_strings(row, SUB_SETTINGS),
						   .claims = record_strings(row, SUB_CLAIMS)};

	if (source.text == NULL || strlen(source.text) > (size_t) MAX_FILTER_LENGTH)
		ereport(ERROR,
				(errcode(ERRCODE_DATA_CORRUPTED), errmsg("a stored subscription is damaged")));
	return source;
}

static Subscription *
register_row(SubscriptionRequest *request, const ResultRow *row, const SelectSource *source)
{
	request->id = stored_int(row, SUB_ID);
	request->expires_at = DatumGetTimestampTz(row->values[SUB_EXPIRES_AT]);
	return register_query(request, source);
}

/* Read the rows that a subscription holds into a Baseline in a buffer. */
static StringInfo
read_baseline(const ResultRow *row)
{
	StringInfo baseline = baseline_begin(stored_int(row, SUB_DIGEST));
	int64 keys[] = {stored_int(row, SUB_CHANNEL), stored_int(row, SUB_BASELINE)};

	if (row->nulls[SUB_BASELINE])
		return baseline;
	foreach_stored(scan, STORED_HELD_ROWS, keys, lengthof(keys), false)
	{
		const text *key = DatumGetTextPP(scan.row.values[HELD_KEY]);
		RowDigest128 digest = {
			{stored_int(&scan.row, HELD_DIGEST_1), stored_int(&scan.row, HELD_DIGEST_2)}};

		baseline_add(baseline, VARDATA_ANY(key), VARSIZE_ANY_EXHDR(key), digest,
					 DatumGetFloat8(scan.row.values[HELD_RANK]));
	}
	return baseline;
}

/*
 * If this pass has recovered another holder of the row's stored baseline, let the subscription
 * share that one's copy and return true.  Otherwise note that it is about to have a copy.
 */
static bool
share_baseline(HTAB *holders, const ResultRow *row, Subscription *sub)
{
	const Subscription *other = NULL;
	HolderEntry *entry;
	bool found;

	if (row->nulls[SUB_BASELINE])
		return false;
	entry = hash_search(holders, &(int64){stored_int(row, SUB_BASELINE)}, HASH_ENTER, &found);

	/* An error may have removed the other subscription again. */
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	if (found && (other = registry_find(entry->subscription)) != NULL)
		baseline_assign(&subscription_member(sub)->baseline, subscription_member(other)->baseline);
	LWLockRelease(&database->lock);
	entry->subscription = sub->id;
	return DsaPointerIsValid(subscription_member(sub)->baseline);
}

/* Register a subscription as it was at its channel's tail, with the rows that it held. */
Subscription *
recover_query(SubscriptionRequest *request, const ResultRow *row, HTAB *holders)
{
	SelectSource source = read_source(row);

	/* A channel that cannot be resumed is reset.  It may also have been through pg_upgrade. */
	bool resumes = !XLogRecPtrIsInvalid(request->channel->durable.resume_at);
	bool holds_rows = resumes && stored_int(row, SUB_DIGEST) != 0;
	Subscription *sub;

	source.premises = objects_list_all(record_strings(row, SUB_NAMES), !resumes);
	sub = register_row(request, row, &source);
	if (holds_rows && !share_baseline(holders, row, sub))
		subscription_member(sub)->baseline = baseline_share(read_baseline(row));

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	member_set_state(subscription_member(sub), holds_rows,
					 !holds_rows || !DatumGetBool(row->values[SUB_READY]));
	LWLockRelease(&database->lock);
	return sub;
}

/*
 * Raise an error if a query may read one of these tables.  No trial shows all that a user's
 * function may come to read, so a query that calls one waits for every table.
 */
static void
check_reads(const Recording *recording, List *unrestored)
{
	foreach_oid(relid, unrestored)
	{
		bool may_read = (recording->calls.uses & USES_FUNCTIONS) != 0;

		foreach_ptr(const Read, table_read, recording->reads)
			may_read |= table_read->relid == relid;
		if (may_read && get_rel_name(relid) != NULL)
			ereport(ERROR,
					(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					 errmsg("the policies, key, watch or privileges of \"%s\" are not as they were "
							"dumped",
							get_rel_name(relid))));
	}
}

/*
 * Check a subscription that a dump has brought as subscribe_query() would, and register it.  This
 * runs under resolve_as().  "unrestored" has the OIDs of the tables that a restore has yet to
 * finish.  What the trial finds is put in the row, for the caller to store.
 */
Subscription *
recover_query_from_dump(SubscriptionRequest *request, ResultRow *row, List *unrestored)
{
	SelectSource source = read_source(row);

	sandbox_start_filter_clock();
	PushActiveSnapshot(GetTransactionSnapshot());
	check_reads(trial_run_source(&source), unrestored);
	PopActiveSnapshot();
	record_findings(row, &source);
	return register_row(request, row, &source);
}

/*
 * Return the Alteration for a row of durable_steps, which may be a filter's too.  The transaction's
 * list of commands owns it, so that an abort frees it.
 */
dsa_pointer
recover_query_alteration(int64 subscription, const ResultRow *step)
{
	SelectSource source = {.params = record_strings(step, STEP_PARAMS),
						   .claims = record_strings(step, STEP_CLAIMS),
						   .frozen = record_strings(step, STEP_FROZEN),
						   .renewable = DatumGetBool(step->values[STEP_RENEWABLE])};
	TimestampTz expires_at = DatumGetTimestampTz(step->values[STEP_EXPIRES_AT]);
	int parts = (step->nulls[STEP_PARAMS] ? 0 : TERMS_BIT(TERMS_PARAMS)) |
				(step->nulls[STEP_CLAIMS] ? 0 : TERMS_BIT(TERMS_CLAIMS)) |
				(step->nulls[STEP_FROZEN] ? 0 : TERMS_BIT(TERMS_FROZEN));
	dsa_pointer pointer = command_list_add_alteration(
		subscription, &source, parts, step->nulls[STEP_EXPIRES_AT] ? NULL : &expires_at);
	Alteration *alteration = shmem_address(pointer);

	alteration->serial = stored_int(step, STEP_POSITION);
	alteration->xid = InvalidTransactionId;
	return pointer;
}
