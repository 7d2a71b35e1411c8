/*
 * router.c
 *	  What the decoder does between changes: at its start, at each commit, and when asked.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/snapmgr.h"

#include "base/fault.h"
#include "filter/catalog.h"
#include "live/change.h"
#include "live/expiry.h"
#include "live/net.h"
#include "live/notice.h"
#include "live/outbox.h"
#include "live/reap.h"
#include "live/routed.h"
#include "live/router.h"
#include "live/splice.h"
#include "live/step.h"
#include "live/wake.h"

bool router_watches_changed;

static uint64 reviewed_at; /* by catalog_clock() */

/* Reading the catalog takes a transaction, just as replaying one does. */
static void
enter_catalog(Snapshot catalog)
{
	MemoryContext caller = CurrentMemoryContext;

	SetupHistoricSnapshot(catalog, NULL);
	StartTransactionCommand();
	PushActiveSnapshot(catalog);
	MemoryContextSwitchTo(caller);
}

static void
leave_catalog(void)
{
	MemoryContext caller = CurrentMemoryContext;

	PopActiveSnapshot();
	TeardownHistoricSnapshot(false);
	AbortCurrentTransaction();
	MemoryContextSwitchTo(caller);
}

static void
end_expired(TimestampTz time)
{
	notice_end_all(expiry_take(time), CAUSE_EXPIRED, "its expires_at has passed");
}

static void
wake(Snapshot catalog, Moment moment)
{
	if (!wake_is_due(moment.lsn))
		return;
	enter_catalog(catalog);
	wake_channels(moment.lsn);
	leave_catalog();
	notice_flush(moment);
}

void
router_reach(Snapshot catalog, Moment moment)
{
	wake(catalog, moment);
	if (routed_follow_settings())
		notice_flush(moment);
	if (expiry_next() > moment.time)
		return;
	end_expired(moment.time);
	notice_flush(moment);
	fault_point("expired");
}

void
router_commit(Snapshot catalog, Moment moment, Batch *batch, bool ran_ddl)
{
	bool published;

	change_report_gaps();
	if (ran_ddl || batch != NULL || reviewed_at != catalog_clock())
	{
		enter_catalog(catalog);

		/* Else the review would end them first, for their lost replica identity. */
		for (int64 i = 0; batch != NULL && i < batch->nsteps; i++)
			if (batch->steps[i].kind == STEP_UNWATCH)
				step_unwatch(batch->steps[i].subject);

		if (reviewed_at != catalog_clock())
		{
			uint64 since = reviewed_at;

			reviewed_at = catalog_clock();
			routed_review(since);
		}
		if (ran_ddl)
		{
			net_route(moment);
			change_report_gaps();
		}
		if (batch != NULL)
			step_apply_batch(batch, moment);
		end_expired(moment.time);
		leave_catalog();
	}
	published = outbox_channels() != NIL;
	notice_flush(moment);
	if (published)
		fault_point("published");
}

static int
compare_batches(const ListCell *a, const ListCell *b)
{
	uint64 first = ((Batch *) lfirst(a))->serial;
	uint64 second = ((Batch *) lfirst(b))->serial;

	return (first > second) - (first < second);
}

void
router_start(Snapshot catalog, Moment moment, List *batches)
{
	ListCell *cell;

	enter_catalog(catalog);
	reviewed_at = catalog_clock();
	wake_survivors(false);
	wake_channels(moment.lsn);
	list_sort(batches, compare_batches);
	foreach(cell, batches)
		step_apply_batch(lfirst(cell), moment);
	end_expired(moment.time);
	leave_catalog();
	notice_flush(moment);
}

void
router_resume(Snapshot catalog, Moment moment)
{
	enter_catalog(catalog);
	reviewed_at = catalog_clock();
	wake_survivors(true);
	leave_catalog();
	notice_flush(moment);
}

void
router_do_chores(Snapshot catalog, uint64 ticket, Moment moment)
{
	ListCell *cell;

	router_reach(catalog, moment);
	foreach(cell, reap_find_orphans(moment.time))
		notice_retire(lfirst(cell));
	outbox_shed();
	notice_flush(moment);

	reap_channels();
	splice_serve(ticket, moment);
}
