/*
 * decoder.h
 *	  The background worker that decodes one database's WAL and routes its changes.
 */
#ifndef PUSHIDX_WORKER_DECODER_H
#define PUSHIDX_WORKER_DECODER_H

#include "shmem/database.h"

/* The argument is the database's OID. */
extern PGDLLEXPORT void pushidx_decoder_main(Datum arg);

#endif /* PUSHIDX_WORKER_DECODER_H */
