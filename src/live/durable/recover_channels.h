/*
 * recover_channels.h
 *	  The recovery worker's round, which brings stored channels back to shared memory.
 */
#ifndef PUSHIDX_DURABLE_RECOVER_CHANNELS_H
#define PUSHIDX_DURABLE_RECOVER_CHANNELS_H

#include "shmem/job.h"

extern Outcome recover_round(XLogRecPtr slot_position);

#endif /* PUSHIDX_DURABLE_RECOVER_CHANNELS_H */
