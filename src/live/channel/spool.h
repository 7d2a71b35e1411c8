/*
 * spool.h
 *	  A file of event records: the rows of a load, or a spill, until they have been read.
 *
 * One backend writes a spool, any may read it, and whoever takes it off a queue
 * deletes it.  The server's own clean-up removes those that a crash leaves.
 */
#ifndef PUSHIDX_CHANNEL_SPOOL_H
#define PUSHIDX_CHANNEL_SPOOL_H

#include "live/channel/event.h"

typedef struct Spool
{
	uint64 id; /* zero if there is no file */
	int64 nevents;
	int64 size; /* counts towards pushidx.max_spool */
} Spool;

/*
 * The limit is pushidx.max_spool, or less if the disk had no room for that at this process's last
 * look.  spool_has_room() says whether a channel that holds some bytes may spill so many more.
 */
extern bool spool_look_at_disk(void);
extern int64 spool_limit(void);
extern bool spool_has_room(int64 held, int64 size);

/* Write a list of Events, whatever the limits.  On failure, returns false and leaves nothing. */
extern bool spool_store(Spool *spool, List *events);

/*
 * For a load.  Files are closed at the end of the (sub)transaction, if not before.  A spool can be
 * rewound only to where it has been flushed.
 */
extern FILE *spool_create(Spool *spool);
extern void spool_write(Spool *spool, FILE *file, const Event *event);
extern void spool_flush(FILE *file);
extern void spool_rewind(Spool *spool, FILE *file, const Spool *earlier);
extern void spool_close(FILE *file);

/* After an error, before rewinding: did the rows since "earlier" fail because of other rows? */
extern bool spool_was_crowded(const Spool *spool, const Spool *earlier, int sqlerrcode);

extern FILE *spool_open(const Spool *spool, int64 offset);
extern EventRecord *spool_read(FILE *file, StringInfo buffer);

extern void spool_delete(Spool *spool);

#endif /* PUSHIDX_CHANNEL_SPOOL_H */
