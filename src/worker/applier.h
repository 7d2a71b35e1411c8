/*
 * applier.h
 *	  The workers that keep durable channels' tables: the applier, the loader and the vacuumer.
 */
#ifndef PUSHIDX_APPLIER_H
#define PUSHIDX_APPLIER_H

#include "base/job.h"

extern Outcome applier_round(void);

/* loader.c */
extern Outcome loader_round(void);

/* vacuumer.c */
extern Outcome vacuumer_round(void);
extern void vacuumer_count_swept(int64 rows);

#endif /* PUSHIDX_APPLIER_H */
