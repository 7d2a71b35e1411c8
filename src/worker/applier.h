/*
 * applier.h
 *	  The workers that read durable channels' queues: the applier and the loader.
 */
#ifndef PUSHIDX_APPLIER_H
#define PUSHIDX_APPLIER_H

#include "base/job.h"

extern Outcome applier_round(void);

/* loader.c */
extern Outcome loader_round(void);
extern void loader_count_swept(int64 rows);

#endif /* PUSHIDX_APPLIER_H */
