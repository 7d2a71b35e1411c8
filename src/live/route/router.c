/*
 * router.c
 *	  What the decoder does between changes: at its start, at each commit, and for housekeeping.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "base/fault.h"
#include "live/catalog/catalog.h"
#include "live/decoder/backlog.h"
#include "live/decoder/behind.h"
#include "live/decoder/command_apply.h"
#include "live/decoder/control_event.h"
#include "live/decoder/expiry.h"
#include "live/decoder/load_cut.h"
#include "live/decoder/publish.h"
#include "live/decoder/query_cut.h"
#include "live/decoder/query_deliver.h"
#include "live/decoder/query_schedule.h"
#include "live/decoder/review.h"
#include "live/decoder/staging.h"
#include "live/decoder/takeover.h"
#include "live/route/budget.h"
#include "live/route/change.h"
#include "live/route/history.h"
#include "live/route/net_effect.h"
#include "live/route/router.h"
#include "live/subscription/reap.h"

static uint64 reviewed_at; /* the catalog_clock() of the last review */
static Snapshot entered;   /* the argument of router_enter_catalog(), until that is undone */

/*
 * Start a transaction that reads the catalog under a historic snapshot, as a replay does, unless
 * the last call's is still open.
 */
void
router_enter_catalog(Snapshot catalog)
{
	MemoryContext caller = CurrentMemoryContext;

	AssertDecoder();
	Assert(entered == NULL || entered == catalog);
	if (entered != NULL)
		return;
	entered = catalog;
	SetupHistoricSnapshot(catalog, NULL);
	StartTransactionCommand();
	PushActiveSnapshot(catalog);
	MemoryContextSwitchTo(caller);
}

/* Undo router_enter_catalog(), if need be.  The transaction has written nothing, and is aborted. */
void
router_leave_catalog(void)
{
	MemoryContext caller = CurrentMemoryContext;

	if (entered == NULL)
		return;
	entered = NULL;
	PopActiveSnapshot();
	TeardownHistoricSnapshot(false);
	AbortCurrentTransaction();
	MemoryContextSwitchTo(caller);
}

static void
end_expired(TimestampTz time)
{
	control_end_all(expiry_take(time), CAUSE_EXPIRED, "its expires_at has passed");
}

static void
fire_timers(TimestampTz time)
{
	foreach_ptr(LiveQuery, filter, query_fire_timers(time))
		control_stale(filter);
}

/*
 * Do what has been waiting for this position or time: take over parked channels, follow a reload
 * of the settings, fire timers, and end the subscriptions that have expired.  This precedes each
 * commit.
 */
void
router_reach(Snapshot catalog, CommitPosition commit_pos)
{
	behind_reach(commit_pos);
	budget_advance(commit_pos.time);
	if (takeover_is_due(commit_pos.lsn))
	{
		router_enter_catalog(catalog);
		takeover_channels(commit_pos.lsn);
		router_leave_catalog();
		publish_all(commit_pos);
	}
	if (review_settings())
		publish_all(commit_pos);
	if (unlikely(query_next_timer() <= commit_pos.time))
	{
		fire_timers(commit_pos.time);
		publish_all(commit_pos);
	}
	behind_reach(commit_pos);
	if (expiry_next() > commit_pos.time)
		return;
	end_expired(commit_pos.time);
	publish_all(commit_pos);
	fault_point("expired");
}

/*
 * Finish a transaction that has been replayed, and publish its events.  "command_list" has the
 * transaction's commands, or is NULL.  If the transaction has run DDL, its changes are still in the
 * journal, since they can be routed only after the review.
 */
void
router_commit(Snapshot catalog, CommitPosition commit_pos, CommandList *command_list, bool ran_ddl)
{
	bool published;

	change_report_gaps();
	if (!ran_ddl)
		behind_reach(commit_pos);
	if (ran_ddl || reviewed_at != catalog_clock())
		query_catalog_changed_at = database->cuts;
	if (ran_ddl || command_list != NULL || reviewed_at != catalog_clock())
	{
		router_enter_catalog(catalog);

		/*
		 * Apply unwatch commands first, or the review would end the table's subscriptions with a
		 * complaint about its replica identity.
		 */
		for (int64 i = 0; command_list != NULL && i < command_list->ncommands; i++)
			if (command_list->commands[i].kind == COMMAND_UNWATCH)
				command_apply_unwatch(command_list->commands[i].subject);

		if (reviewed_at != catalog_clock())
		{
			uint64 since = reviewed_at;

			reviewed_at = catalog_clock();
			review_templates(since, command_list);
		}
		if (ran_ddl)
		{
			net_effect_route(commit_pos);
			behind_reach(commit_pos);
		}
		if (command_list != NULL)
			command_apply_list(command_list, commit_pos);
		end_expired(commit_pos.time);
		router_leave_catalog();
	}
	published = staging_channels() != NIL;
	publish_all(commit_pos);
	if (published)
		fault_point("published");
}

/* Order command lists as they were filed. */
static int
compare_lists(const ListCell *a, const ListCell *b)
{
	uint64 first = ((CommandList *) lfirst(a))->serial;
	uint64 second = ((CommandList *) lfirst(b))->serial;

	return (first > second) - (first < second);
}

/*
 * Start routing from a new slot.  Take over and reset what earlier decoders have left, and apply
 * the command lists of the transactions that have committed before this position.
 */
void
router_start(Snapshot catalog, CommitPosition commit_pos, List *command_lists)
{
	behind_reach(commit_pos);
	router_enter_catalog(catalog);
	reviewed_at = catalog_clock();
	takeover_survivors(false);
	takeover_channels(commit_pos.lsn);
	list_sort(command_lists, compare_lists);
	foreach_ptr(CommandList, command_list, command_lists)
		command_apply_list(command_list, commit_pos);
	end_expired(commit_pos.time);
	router_leave_catalog();
	publish_all(commit_pos);
}

/* Start routing from where an earlier decoder, or the stored channels, stopped. */
void
router_resume(Snapshot catalog, CommitPosition commit_pos)
{
	behind_reach(commit_pos);
	router_enter_catalog(catalog);
	reviewed_at = catalog_clock();
	takeover_survivors(true);
	router_leave_catalog();
	publish_all(commit_pos);
}

/*
 * Free closed channels, enforce the limits on memory and disk, and make the cuts that were asked
 * for.  All the WAL that was written before this request and this time must have been routed.
 */
void
router_do_housekeeping(Snapshot catalog, uint64 request, CommitPosition commit_pos)
{
	router_reach(catalog, commit_pos);
	foreach_ptr(Subscription, orphan, reap_find_orphans(commit_pos.time))
		control_retire(orphan);
	backlog_shed();
	publish_all(commit_pos);

	reap_channels();
	load_cut_serve(request, commit_pos);
}

/*
 * Deliver the batches that have been run, make the cuts of loads that had to wait for that, and
 * make the next batches.  "done" has each lane's batch if it is to be delivered, and otherwise
 * NULL. "request" is that of the last housekeeping.
 */
void
router_serve_queries(Snapshot catalog, Batch *done[NUM_LANES], uint64 request,
					 CommitPosition commit_pos)
{
	behind_reach(commit_pos);
	fire_timers(commit_pos.time);
	if (review_settings() || staging_channels() != NIL)
		publish_all(commit_pos);
	for (Lane lane = 0; lane < NUM_LANES; lane++)
	{
		if (done[lane] == NULL)
			continue;
		router_enter_catalog(catalog);
		query_judge(done[lane]);
		history_replay(done[lane]);
		router_leave_catalog();
		fault_point("judged");
		query_deliver(done[lane], commit_pos);
		fault_point("delivered");
		load_cut_serve(request, commit_pos);
	}
	for (Lane lane = 0; lane < NUM_LANES; lane++)
	{
		if (done[lane] == NULL && !query_cut_is_wanted(lane))
			continue;
		query_cut(lane, commit_pos);
	}
	history_trim();
}
