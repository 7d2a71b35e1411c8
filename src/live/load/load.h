/*
 * load.h
 *	  The reader's side of a load, which brings subscriptions the rows that they should have.
 */
#ifndef PUSHIDX_LOAD_LOAD_H
#define PUSHIDX_LOAD_LOAD_H

#include "live/channel/channel.h"

/* The result of load_due_rows(). */
typedef enum LoadOutcome
{
	LOAD_DONE,	   /* a plan was run, though more subscriptions may be due */
	LOAD_PUT_OFF,  /* the tables were locked, the disk was full, or the decoder made no cut */
	LOAD_NO_WORKER /* no sandbox worker was free; call again soon to keep the place in the pool */
} LoadOutcome;

extern LoadOutcome load_due_rows(Channel *channel, TimestampTz deadline);
extern void load_abort(SubTransactionId subid);

#endif /* PUSHIDX_LOAD_LOAD_H */
