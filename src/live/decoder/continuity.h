/*
 * continuity.h
 *	  Deciding whether a table has kept its rows through a change to its files or partitions.
 *
 * The catalog shows that a table has a new file, but not whether VACUUM FULL has copied its rows or
 * an ALTER TABLE has computed others.  Nor does it show whether a partition came or went with rows.
 * The transaction that made the change files commands that tell; see live/ddl/vouch.h.  A change
 * that they do not account for counts as a change to all rows.  That is so after a restart of the
 * server, and for a prepared transaction, since commands exist only in memory.
 */
#ifndef PUSHIDX_DECODER_CONTINUITY_H
#define PUSHIDX_DECODER_CONTINUITY_H

#include "live/filter/table.h"
#include "live/subscription/command.h"

/* What a transaction may have done to a table's rows with no row event. */
typedef struct Discontinuity
{
	bool rows;			/* any row may have come, gone or changed */
	Bitmapset *columns; /* the attnums of those whose values may have changed */
} Discontinuity;

extern Discontinuity continuity_check(const TableInfo *before, const TableInfo *after,
									  const CommandList *command_list);

#endif /* PUSHIDX_DECODER_CONTINUITY_H */
