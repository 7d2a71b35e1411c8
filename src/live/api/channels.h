/*
 * channels.h
 *	  Making a channel under a name that create_channel() refuses.
 */
#ifndef PUSHIDX_API_CHANNELS_H
#define PUSHIDX_API_CHANNELS_H

/* A durable channel of the current user's.  Returns its name. */
extern char *channels_create_for_rule(void);

#endif /* PUSHIDX_API_CHANNELS_H */
