/*
 * spool.h
 *	  A file of event records: the rows of a load, or a spill, until they have been read.
 *
 * One backend writes a spool, any may read it, and whoever takes it off a queue
 * deletes it.  The server's own clean-up removes those that a crash leaves.
 */
#ifndef PUSHIDX_SPOOL_H
#define PUSHIDX_SPOOL_H

#include "channel/event.h"

typedef struct Spool
{
	uint64 id; /* zero if there is no file */
	int64 nevents;
	int64 size; /* counts towards pushidx.max_spool */
} Spool;

/* Files are closed at the end of the (sub)transaction, if not before. */
extern FILE *spool_create(Spool *spool);
extern void spool_write(Spool *spool, FILE *file, const Event *event);
extern void spool_rewind(Spool *spool, FILE *file, const Spool *earlier);
extern void spool_close(FILE *file);

extern FILE *spool_open(const Spool *spool, int64 offset);
extern EventRecord *spool_read(FILE *file, StringInfo buffer);

extern void spool_delete(Spool *spool);

#endif /* PUSHIDX_SPOOL_H */
