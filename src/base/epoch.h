/*
 * epoch.h
 *	  A counter of the catalog changes that this process has heard of.
 *
 * A process that caches something derived from the catalogs notes the epoch, and derives it again
 * when the epoch has moved on.
 */
#ifndef PUSHIDX_BASE_EPOCH_H
#define PUSHIDX_BASE_EPOCH_H

extern uint64 epoch_current(void);

#endif /* PUSHIDX_BASE_EPOCH_H */
