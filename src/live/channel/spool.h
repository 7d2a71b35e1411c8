/*
 * spool.h
 *	  Files of event records, which hold the rows of a load or a spill until they have been read.
 *
 * One process writes a spool, any may read it, and whoever takes its placeholder off a queue
 * deletes it.  The server's own clean-up of temporary files removes those that a crash leaves.  An
 * open file is closed at the end of the (sub)transaction, if not before.
 */
#ifndef PUSHIDX_CHANNEL_SPOOL_H
#define PUSHIDX_CHANNEL_SPOOL_H

#include "live/channel/event.h"

/* Identifies a spool file and says how much it holds.  It may be copied to shared memory. */
typedef struct Spool
{
	uint64 id; /* zero if there is no file */
	int64 nevents;
	int64 size; /* counts towards pushidx.max_spool */
} Spool;

extern bool spool_check_disk(void);
extern int64 spool_limit(void);
extern bool spool_has_room(int64 held, int64 size);
extern bool spool_store(Spool *spool, List *events);
extern FILE *spool_create(Spool *spool);
extern void spool_write(Spool *spool, FILE *file, const Event *event);
extern void spool_flush(FILE *file);
extern void spool_rewind(Spool *spool, FILE *file, const Spool *earlier);
extern void spool_close(FILE *file);
extern bool spool_was_crowded(const Spool *spool, const Spool *earlier, int sqlerrcode);
extern FILE *spool_open(const Spool *spool, int64 offset);
extern EventRecord *spool_read(FILE *file, StringInfo buffer);
extern void spool_delete(Spool *spool);

#endif /* PUSHIDX_CHANNEL_SPOOL_H */
