/*
 * launcher.h
 *	  The background worker that starts the others, and looks after databases with no decoder.
 */
#ifndef PUSHIDX_WORKER_LAUNCHER_H
#define PUSHIDX_WORKER_LAUNCHER_H

#include "shmem/database.h"

extern void launcher_register(void);
extern void launcher_stop_decoder(Database *db);

#endif /* PUSHIDX_WORKER_LAUNCHER_H */
