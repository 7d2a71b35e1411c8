/*
 * review.h
 *	  Checking the decoder's compiled templates after the catalog or the settings have changed.
 *
 * The decoder calls these functions between transactions, without Database.lock.
 */
#ifndef PUSHIDX_DECODER_REVIEW_H
#define PUSHIDX_DECODER_REVIEW_H

#include "live/subscription/command.h"
#include "live/subscription/subscription.h"

extern void review_templates(uint64 since, const CommandList *command_list);
extern bool review_settings(void);
extern bool review_admit(Subscription *sub);

#endif /* PUSHIDX_DECODER_REVIEW_H */
