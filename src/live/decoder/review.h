/*
 * review.h
 *	  Checking the decoder's compiled templates against the catalog and the settings, after a
 *change.
 */
#ifndef PUSHIDX_DECODER_REVIEW_H
#define PUSHIDX_DECODER_REVIEW_H

#include "live/decoder/compiled.h"

/* The first needs a transaction and the historic snapshot. */
extern void review_templates(uint64 since);
/* After a reload, make those stale that read a setting which it changed.  False if none was. */
extern bool review_settings(void);
/* End the subscription or make it stale, if its template cannot be served.  False if so. */
extern bool review_admit(Subscription *sub);

#endif /* PUSHIDX_DECODER_REVIEW_H */
