/*
 * lifecycle.c
 *	  The states that a subscription goes through, and the moves between them.
 *
 * A subscription starts PENDING, in the transaction that makes it.  A subscription that wants
 * initial rows is then LOADING until a cut makes it LIVE, and returns to LOADING at each reset.  A
 * feed, which wants no initial rows, goes straight to LIVE.  Most resets only make a feed SKIPPING
 * for the rest of the transaction.  Either kind is ENDING from the moment that it ends until the
 * transaction's events have been published.
 *
 * A filter whose predicate may have changed is STALE until a worker has caught it up.  If the
 * predicate is new by then, a successor takes over the id, and goes from PENDING to STALE.
 */
#include "postgres.h"

#include "live/subscription/lifecycle.h"

uint64 subscription_changes;

#ifdef USE_ASSERT_CHECKING

#define TO(state) (1 << SUBSCRIPTION_##state)

/* The moves from each state.  Besides these, any state may be kept, or be left for ENDING. */
static const uint8 moves[] = {
	/* The decoder applies its subscribe command, or the recovery worker has brought it back. */
	[SUBSCRIPTION_PENDING] = TO(LOADING) | TO(LIVE) | TO(STALE) | TO(PARKED),

	/* The decoder takes its channel over.  If the channel overflows first, it must load. */
	[SUBSCRIPTION_PARKED] = TO(LIVE) | TO(PARKED_UNREADY),
	[SUBSCRIPTION_PARKED_UNREADY] = TO(LOADING),

	/* Below, the moves to PARKED and PARKED_UNREADY are those of a decoder that rewinds. */
	[SUBSCRIPTION_LOADING] = TO(LIVE) | TO(STALE) | TO(PARKED_UNREADY),
	[SUBSCRIPTION_STALE] = TO(LIVE) | TO(PARKED) | TO(PARKED_UNREADY),
	[SUBSCRIPTION_LIVE] = TO(LOADING) | TO(SKIPPING) | TO(STALE) | TO(PARKED),
	[SUBSCRIPTION_SKIPPING] = TO(LIVE) | TO(LOADING) | TO(STALE),

	/* The last decoder stopped before it freed the subscription, so the next one ends it again. */
	[SUBSCRIPTION_ENDING] = TO(LIVE),
};

/*
 * The moves of a dependency, whose state says only whether changes are routed to it (LIVE) or not.
 * It is PENDING until the decoder has judged the run that made it, and STALE once its filter has
 * failed or cannot be compiled.  It is freed with its set, and is never ENDING.  An inert one is
 * STALE from the start, and a new decoder makes those of filters PENDING again, to be inert.
 */
static const uint8 dependency_moves[lengthof(moves)] = {
	[SUBSCRIPTION_PENDING] = TO(LIVE) | TO(STALE),
	[SUBSCRIPTION_LIVE] = TO(STALE) | TO(PENDING),
	[SUBSCRIPTION_STALE] = TO(PENDING),
};

#endif

/*
 * Change a subscription's state.  No other code assigns the state after registry_add().
 *
 * Only the decoder calls this, except for the recovery worker's move from PENDING to PARKED.  The
 * caller need not hold Database.lock, since the state is one byte and has one writer.  Other
 * processes may thus read a state that is out of date, even under the lock.  They only show the
 * state to users, or act on it through a command, and the decoder checks the state again when it
 * applies the command.
 */
void
subscription_transition(Subscription *sub, SubscriptionState to)
{
	Assert(MyProcPid == (sub->state == SUBSCRIPTION_PENDING && to == SUBSCRIPTION_PARKED
							 ? database->jobs[JOB_RECOVER].status.pid
							 : database->status.worker.pid));
	Assert(to == sub->state || to == SUBSCRIPTION_ENDING ||
		   ((subscription_is_dependency(sub) ? dependency_moves : moves)[sub->state] & (1 << to)));
	sub->state = to;
	subscription_changes++;
}
