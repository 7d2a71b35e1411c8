/*
 * channel_writer.h
 *	  The workers that keep durable channels' tables: the applier, the loader and the vacuumer.
 */
#ifndef PUSHIDX_WORKER_CHANNEL_WRITER_H
#define PUSHIDX_WORKER_CHANNEL_WRITER_H

#include "shmem/job.h"

extern Outcome channel_writer_round(void);

/* loader.c */
extern Outcome loader_round(void);

/* vacuumer.c */
extern Outcome vacuumer_round(void);
extern void vacuumer_count_swept(int64 rows);

#endif /* PUSHIDX_WORKER_CHANNEL_WRITER_H */
