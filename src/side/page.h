/*
 * page.h
 *	  The layout of a page, for the two halves of the store: extent.c and slot.c.
 */
#ifndef PUSHIDX_PAGE_H
#define PUSHIDX_PAGE_H

#include "side/store.h"

#define META_BLOCK 0
#define PAGE_CAPACITY (BLCKSZ - MAXALIGN(SizeOfPageHeaderData))

/* WAL leaves out what lies past pd_lower, so a page is declared full once it is written to. */
static inline void
page_mark_used(Page page)
{
	((PageHeader) page)->pd_lower = ((PageHeader) page)->pd_upper;
}

extern PageEdit page_edit(Store *store, BlockNumber block);

#endif /* PUSHIDX_PAGE_H */
