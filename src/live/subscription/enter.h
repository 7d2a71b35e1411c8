/*
 * enter.h
 *	  What each SQL function of live queries does before its own work.
 */
#ifndef PUSHIDX_SUBSCRIPTION_ENTER_H
#define PUSHIDX_SUBSCRIPTION_ENTER_H

#include "datatype/timestamp.h"

/*
 * How long a call that was told not to wait will wait even so, for the decoder to
 * reach work that has committed.  Only a decoder in trouble takes that long.
 */
#define DECODER_PATIENCE_MS 5000

/* Attach to shared memory.  The second also requires a server that can run a decoder. */
extern void live_enter(void);
extern void live_enter_decoding(void);

/* Wait until the decoder has applied the commands that this session has committed. */
extern void live_await_own_work(void);

/* When that wait gives up.  A commit with commands sets this; it is zero if none is outstanding. */
extern TimestampTz own_work_awaited_until;

#endif /* PUSHIDX_SUBSCRIPTION_ENTER_H */
