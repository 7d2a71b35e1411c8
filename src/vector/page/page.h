/*
 * page.h
 *	  The layout of a page, for the two halves of the store: extent.c and slot.c.
 */
#ifndef PUSHIDX_PAGE_PAGE_H
#define PUSHIDX_PAGE_PAGE_H

#include "vector/page/store.h"

#define PAGE_CAPACITY (BLCKSZ - MAXALIGN(SizeOfPageHeaderData))

/* WAL leaves out what lies past pd_lower, so a page is declared full once it is written to. */
static inline void
page_mark_used(Page page)
{
	((PageHeader) page)->pd_lower = ((PageHeader) page)->pd_upper;
}

/* An extent's pages are initialised before it is listed. */
static inline void
page_require_written(const Store *store, Buffer buffer)
{
	if (PageIsNew(BufferGetPage(buffer)))
		store_report_damage(store, BufferGetBlockNumber(buffer), "The page is all zeroes.");
}

extern PageEdit page_edit(Store *store, BlockNumber block);
extern uint32 page_meta_checksum(const Meta *meta);

#endif /* PUSHIDX_PAGE_PAGE_H */
