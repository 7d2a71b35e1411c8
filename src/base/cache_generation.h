/*
 * cache_generation.h
 *	  A counter that tells whether the result of an earlier catalog lookup can be used again.
 *
 * One statement can call subscribe() a million times, and should not repeat the same lookups for
 * each call.  A cached result is good while the generation stays the same.  A generation lasts at
 * most one statement, and ends as soon as the process writes anything, enters or leaves a
 * subtransaction, receives a catalog invalidation, or changes its role or search_path.
 */
#ifndef PUSHIDX_BASE_CACHE_GENERATION_H
#define PUSHIDX_BASE_CACHE_GENERATION_H

extern uint64 cache_generation(void);

#endif /* PUSHIDX_BASE_CACHE_GENERATION_H */
