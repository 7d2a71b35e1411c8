/*
 * launcher.h
 *	  The background worker that starts the others, and looks after databases without a decoder.
 */
#ifndef PUSHIDX_WORKER_LAUNCHER_H
#define PUSHIDX_WORKER_LAUNCHER_H

#include "shmem/database.h"

extern void launcher_register(void);

/* Stop a database's decoder, and wait until it and its slot are gone. */
extern void launcher_stop_decoder(Database *db);

extern PGDLLEXPORT void pushidx_launcher_main(Datum arg);
extern PGDLLEXPORT void pushidx_scout_main(Datum arg);
extern PGDLLEXPORT void pushidx_reserve_main(Datum arg);

#endif /* PUSHIDX_WORKER_LAUNCHER_H */
