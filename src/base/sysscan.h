/*
 * sysscan.h
 *	  A loop over the rows of a system catalog, which opens and closes the catalog itself.
 */
#ifndef PUSHIDX_BASE_SYSSCAN_H
#define PUSHIDX_BASE_SYSSCAN_H

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "utils/fmgroids.h"
#include "utils/rel.h"

/* A scan of one catalog, under AccessShareLock. */
typedef struct CatalogScan
{
	Relation rel; /* NULL once the scan has ended */
	SysScanDesc scan;
	HeapTuple tuple; /* the current row */
} CatalogScan;

/*
 * Run the body for each row of the scan that "begin" returns, with "var" declared as that scan.
 * The outer loop runs once and ends the scan, so the body may "break" but must not "return".
 */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define foreach_catalog_row(var, begin)                                                            \
	for (CatalogScan var = (begin); var.rel != NULL; sysscan_end(&var))                            \
		while (HeapTupleIsValid(var.tuple = systable_getnext(var.scan)))
/* NOLINTEND(bugprone-macro-parentheses) */

/*
 * Begin a scan of the rows that match the keys.  With an invalid index, it reads the whole catalog.
 * A NULL snapshot stands for the catalog snapshot.
 */
static inline CatalogScan
sysscan_begin(Oid catalog, Oid index, Snapshot snapshot, int nkeys, ScanKey keys)
{
	Relation rel = table_open(catalog, AccessShareLock);

	return (CatalogScan){rel,
						 systable_beginscan(rel, index, OidIsValid(index), snapshot, nkeys, keys)};
}

/* Begin a scan of the rows that have this OID in the column. */
static inline CatalogScan
sysscan_by_oid(Oid catalog, Oid index, AttrNumber column, Oid oid, Snapshot snapshot)
{
	ScanKeyData key;

	ScanKeyInit(&key, column, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(oid));
	return sysscan_begin(catalog, index, snapshot, 1, &key);
}

static inline void
sysscan_end(CatalogScan *scan)
{
	systable_endscan(scan->scan);
	table_close(scan->rel, AccessShareLock);
	scan->rel = NULL;
}

#endif /* PUSHIDX_BASE_SYSSCAN_H */
