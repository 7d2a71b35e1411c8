/*
 * fault.h
 *	  Fault points, which tests switch on through pushidx.faults.
 */
#ifndef PUSHIDX_FAULT_H
#define PUSHIDX_FAULT_H

typedef enum Fault
{
	FAULT_SKIP_GATE,	/* route a commit before it is visible */
	FAULT_SKIP_CUT,		/* load under a snapshot later than the cut */
	FAULT_SLOW_CUT,		/* let commits in between a cut and its snapshot */
	FAULT_PAUSE_LOAD,	/* stop between a cut and its rows */
	FAULT_PAUSE_DECODER /* read no WAL */
} Fault;

extern int fault_mask;

static inline bool
fault_is_set(Fault fault)
{
	return unlikely(fault_mask & (1 << fault));
}

extern void fault_init(void);
extern void fault_pause(Fault fault);

#endif /* PUSHIDX_FAULT_H */
