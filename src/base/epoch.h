/*
 * epoch.h
 *	  A counter of the catalog changes that this process has heard of.
 *
 * A process that caches something derived from the catalogs notes the counter's value, called the
 * catalog epoch, and derives the cached result again when the epoch has changed.  This is unrelated
 * to a subscription's epoch, and to that of an XID.
 */
#ifndef PUSHIDX_BASE_EPOCH_H
#define PUSHIDX_BASE_EPOCH_H

extern uint64 epoch_current(void);

#endif /* PUSHIDX_BASE_EPOCH_H */
