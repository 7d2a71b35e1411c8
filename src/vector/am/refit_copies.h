/*
 * refit_copies.h
 *	  Dropping the valid copy that ALTER COLUMN ... TYPE makes of a stand-in that is left over.
 */
#ifndef PUSHIDX_AM_REFIT_COPIES_H
#define PUSHIDX_AM_REFIT_COPIES_H

#include "utils/relcache.h"

/* Every build calls this.  Such a copy is dropped before the commit would let a dump see it. */
extern void refit_copies_note(Relation heap, Relation index);

#endif /* PUSHIDX_AM_REFIT_COPIES_H */
