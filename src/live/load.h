/*
 * load.h
 *	  The reader's side of a load.
 */
#ifndef PUSHIDX_LOAD_H
#define PUSHIDX_LOAD_H

#include "channel/channel.h"

/*
 * Load rows for subscriptions that are due, waiting for the decoder until the deadline.
 * False if none could be loaded.  The caller is the channel's reader.
 */
extern bool load_due_rows(Channel *channel, TimestampTz deadline);

/* Give up a load that began in this subtransaction or a later one. */
extern void load_abort(SubTransactionId subid);

#endif /* PUSHIDX_LOAD_H */
