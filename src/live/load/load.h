/*
 * load.h
 *	  The reader's side of a load.
 */
#ifndef PUSHIDX_LOAD_LOAD_H
#define PUSHIDX_LOAD_LOAD_H

#include "live/channel/channel.h"

typedef enum LoadOutcome
{
	LOAD_DONE,	   /* some rows, at least */
	LOAD_PUT_OFF,  /* by a lock, or for want of a cut */
	LOAD_NO_WORKER /* the caller keeps its place in the pool by calling again soon */
} LoadOutcome;

/*
 * Load rows for subscriptions that are due, waiting for the decoder until the deadline.
 * The caller is the channel's reader.
 */
extern LoadOutcome load_due_rows(Channel *channel, TimestampTz deadline);

/* Give up a load that began in this subtransaction or a later one. */
extern void load_abort(SubTransactionId subid);

#endif /* PUSHIDX_LOAD_LOAD_H */
