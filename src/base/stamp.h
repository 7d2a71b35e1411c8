/*
 * stamp.h
 *	  Telling that a call meets the same catalog, as the same role, as an earlier one did.
 *
 * One statement can subscribe a million times.  A stamp holds within a statement, until it
 * writes anything, hears of a change to the catalog, or takes another role or search_path.
 */
#ifndef PUSHIDX_STAMP_H
#define PUSHIDX_STAMP_H

/* Never zero.  Take it before the work whose result is to be kept. */
extern uint64 stamp_now(void);

#endif /* PUSHIDX_STAMP_H */
