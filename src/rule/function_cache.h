/*
 * function_cache.h
 *	  Deciding when a rule needs a new process, because this one may have cached old functions.
 */
#ifndef PUSHIDX_RULE_FUNCTION_CACHE_H
#define PUSHIDX_RULE_FUNCTION_CACHE_H

extern bool function_cache_admit(int64 channel, const char *digest, bool is_new);
extern bool function_cache_is_stale(void);

#endif /* PUSHIDX_RULE_FUNCTION_CACHE_H */
