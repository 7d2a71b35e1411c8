/*
 * fault.h
 *	  Fault points, which tests switch on through pushidx.faults.
 *
 * The setting is a list of words.  For a point named P, "pause_P" waits there until the word is
 * taken away, "fail_P" raises an error, and "crash_P" kills the process.  The last two may end
 * in ":N", to act on the Nth time that a process gets there.  docs/testing.md lists the points.
 */
#ifndef PUSHIDX_BASE_FAULT_H
#define PUSHIDX_BASE_FAULT_H

/* True while the setting is not empty.  Testing this first makes an unused fault point cheap. */
extern bool fault_armed;

extern void fault_init(void);
extern bool fault_is_listed(const char *word);
extern void fault_reach(const char *point);

/* Is this word in the setting?  This is for faults that the caller acts out itself. */
static inline bool
fault_is_set(const char *word)
{
	return unlikely(fault_armed) && fault_is_listed(word);
}

/* Mark a place in the code where a test can make the process pause, fail or crash. */
static inline void
fault_point(const char *point)
{
	if (unlikely(fault_armed))
		fault_reach(point);
}

#endif /* PUSHIDX_BASE_FAULT_H */
