/*
 * cache_generation.h
 *	  Telling that a call meets the same catalog, as the same role, as an earlier one did.
 *
 * One statement can subscribe a million times.  An occasion lasts within a statement, until it
 * writes anything, hears of a change to the catalog, or takes another role or search_path.
 */
#ifndef PUSHIDX_BASE_CACHE_GENERATION_H
#define PUSHIDX_BASE_CACHE_GENERATION_H

/* Never zero.  Take it before the work whose result is to be kept. */
extern uint64 cache_generation(void);

#endif /* PUSHIDX_BASE_CACHE_GENERATION_H */
