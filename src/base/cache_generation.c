/*
 * cache_generation.c
 *	  A counter that tells whether the result of an earlier catalog lookup can be used again.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/namespace.h"
#include "miscadmin.h"
#include "storage/sinval.h"
#include "utils/memutils.h"

#include "base/cache_generation.h"

static uint64 generation = 1;

static void
note_transaction_event(XactEvent event, void *arg)
{
	generation++;
}

/*
 * Returns this process's current generation, which is never zero.  Call this before the work whose
 * result is to be cached, so that a change during that work makes the result out of date.
 */
uint64
cache_generation(void)
{
	static bool registered;
	static uint64 seen[5];
	static char *seen_path;
	uint64 now[lengthof(seen)] = {GetCurrentStatementStartTimestamp(), GetCurrentSubTransactionId(),
								  GetCurrentCommandId(false), SharedInvalidMessageCounter,
								  GetUserId()};

	if (!registered)
		RegisterXactCallback(note_transaction_event, NULL);
	registered = true;

	if (seen_path == NULL || strcmp(seen_path, namespace_search_path) != 0)
	{
		char *path = MemoryContextStrdup(TopMemoryContext, namespace_search_path);

		if (seen_path != NULL)
			pfree(seen_path);
		seen_path = path;
		generation++;
	}
	generation += memcmp(seen, now, sizeof(now)) != 0;
	memcpy(seen, now, sizeof(now));
	return generation;
}
