/*
 * epoch.h
 *	  Telling when the catalogs may have changed.
 */
#ifndef PUSHIDX_BASE_EPOCH_H
#define PUSHIDX_BASE_EPOCH_H

/* It changes whenever this process learns of a change to a table, function or role. */
extern uint64 epoch_current(void);

#endif /* PUSHIDX_BASE_EPOCH_H */
