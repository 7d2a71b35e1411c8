/*
 * xact_callbacks.h
 *	  Where live queries meet a backend's transactions.
 */
#ifndef PUSHIDX_API_XACT_CALLBACKS_H
#define PUSHIDX_API_XACT_CALLBACKS_H

#include "datatype/timestamp.h"

/*
 * How long a call that was told not to wait will wait even so, for the decoder to
 * reach work that has committed.  Only a decoder in trouble takes that long.
 */
#define DECODER_PATIENCE_MS 5000

extern void transaction_init(void);

/* How each SQL function begins: it needs shared memory, or a decoder as well. */
extern void live_enter(void);
extern void live_enter_decoding(void);

/* A worker's transaction, which leaves the memory context alone.  False if pushidx is gone. */
extern bool live_begin_work(void);
extern void live_commit_work(void);

/* Wait until the decoder has caught up with this session's own subscription work. */
extern void live_await_own_work(void);

#endif /* PUSHIDX_API_XACT_CALLBACKS_H */
