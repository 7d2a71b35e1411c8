/*
 * enter.h
 *	  What each SQL function of live queries does before its own work.
 */
#ifndef PUSHIDX_SUBSCRIPTION_ENTER_H
#define PUSHIDX_SUBSCRIPTION_ENTER_H

#include "datatype/timestamp.h"

/*
 * How long a call that was told not to wait still waits for the decoder to reach work that has
 * committed.  Only a decoder in trouble takes that long.
 */
#define DECODER_PATIENCE_MS 5000

extern void live_enter(void);
extern void live_enter_decoding(void);
extern TimestampTz live_note_commit(bool has_commands);
extern void live_await_own_commands(void);

#endif /* PUSHIDX_SUBSCRIPTION_ENTER_H */
