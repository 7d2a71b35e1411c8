/*
 * ruler.h
 *	  A rule worker's round: a pass over each rule that is due.
 */
#ifndef PUSHIDX_RULER_H
#define PUSHIDX_RULER_H

#include "base/job.h"

extern Outcome ruler_round(void);

#endif /* PUSHIDX_RULER_H */
