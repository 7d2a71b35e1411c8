/*
 * lifecycle.c
 *	  The states that a subscription goes through, and the moves between them.
 *
 * A subscription is born PENDING, in the transaction that makes it.  A usual life is then LOADING,
 * LIVE and ENDING, with a return to LOADING at each reset, by way of STALE if its policies or
 * subqueries must be resolved again.  Renewing makes a successor, which is born PENDING too.
 */
#include "postgres.h"

#include "live/subscription/lifecycle.h"
#include "live/subscription/renewal.h"

#ifdef USE_ASSERT_CHECKING

#define TO(state) (1 << SUBSCRIPTION_##state)

/* The moves from each state.  Besides these, any state may stay, or go to ENDING. */
static const uint8 moves[] = {
	/* The decoder applies its subscribe command, or the recovery worker has brought it back. */
	[SUBSCRIPTION_PENDING] = TO(LOADING) | TO(LIVE) | TO(STALE) | TO(DORMANT),

	/* The decoder reaches its channel's position, or its channel overflows before that. */
	[SUBSCRIPTION_DORMANT] = TO(LIVE) | TO(SHELVED),
	[SUBSCRIPTION_SHELVED] = TO(LOADING) | TO(STALE),

	/* The moves from here to DORMANT and SHELVED are those of a decoder that rewinds. */
	[SUBSCRIPTION_LOADING] = TO(LIVE) | TO(STALE) | TO(SHELVED),
	[SUBSCRIPTION_STALE] = TO(SHELVED),
	[SUBSCRIPTION_LIVE] = TO(LOADING) | TO(SKIPPING) | TO(STALE) | TO(DORMANT),
	[SUBSCRIPTION_SKIPPING] = TO(LIVE) | TO(LOADING) | TO(STALE),

	/* The last decoder stopped before it published the end, so the next one ends it again. */
	[SUBSCRIPTION_ENDING] = TO(LIVE),
};

/* A dependency holds no rows.  It is routed to or not, and a new decoder tries a stale one again.
 */
static const uint8 dependency_moves[] = {
	[SUBSCRIPTION_PENDING] = TO(LIVE),
	[SUBSCRIPTION_DORMANT] = TO(LIVE),
	[SUBSCRIPTION_STALE] = TO(LIVE) | TO(DORMANT),
	[SUBSCRIPTION_LIVE] = TO(STALE) | TO(DORMANT),
	[SUBSCRIPTION_ENDING] = 0,
};

#endif

/*
 * Change a subscription's state.  Nothing else assigns it.
 *
 * Only the decoder calls this, but for the recovery worker's move from PENDING to DORMANT.  The
 * decoder need not hold Database.lock: the state is one byte, and other processes act on what they
 * read there only through commands, which the decoder checks again.
 */
void
subscription_transition(Subscription *sub, SubscriptionState to)
{
	if (sub->state == SUBSCRIPTION_PENDING && to == SUBSCRIPTION_DORMANT)
		AssertWorker(JOB_RECOVER);
	else
		AssertDecoder();
	Assert(to == sub->state || to == SUBSCRIPTION_ENDING ||
		   ((subscription_is_dependency(sub) ? dependency_moves : moves)[sub->state] & (1 << to)));
	sub->state = to;
}
