/*
 * channel_writer.h
 *	  The channel writer, which stores durable channels' events, sends NOTIFY, and purges.
 */
#ifndef PUSHIDX_WORKER_CHANNEL_WRITER_H
#define PUSHIDX_WORKER_CHANNEL_WRITER_H

#include "shmem/job.h"

extern Outcome channel_writer_round(void);

#endif /* PUSHIDX_WORKER_CHANNEL_WRITER_H */
