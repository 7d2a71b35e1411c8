/*
 * channels.h
 *	  Creating a rule's channel, whose name create_channel() would refuse.
 */
#ifndef PUSHIDX_API_CHANNELS_H
#define PUSHIDX_API_CHANNELS_H

extern char *channels_create_for_rule(void);

#endif /* PUSHIDX_API_CHANNELS_H */
