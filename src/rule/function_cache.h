/*
 * function_cache.h
 *	  Whether what this process has compiled of users' functions still means what their text does.
 */
#ifndef PUSHIDX_RULE_FUNCTION_CACHE_H
#define PUSHIDX_RULE_FUNCTION_CACHE_H

/*
 * Call this before running a rule's expressions.  "is_new" says that its table was not worked out
 * under this stamp.  False if the rule must be left to a fresh process, which is never refused.
 */
extern bool function_cache_admit(int64 channel, const char *stamp, bool is_new);

/* Has a rule been refused?  Then this process should leave. */
extern bool function_cache_is_stale(void);

#endif /* PUSHIDX_RULE_FUNCTION_CACHE_H */
