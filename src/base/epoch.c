/*
 * epoch.c
 *	  A counter of the catalog changes that this process has heard of.
 */
#include "postgres.h"

#include "utils/inval.h"
#include "utils/plancache.h"
#include "utils/syscache.h"

#include "base/epoch.h"

static uint64 epoch;

static void
note_relation_change(Datum arg, Oid relid)
{
	epoch++;
}

static void
note_catalog_change(Datum arg, int cache, uint32 hash)
{
	epoch++;
}

/*
 * The invalidation callback for changes that can alter what a function computes.  The server keeps
 * the plans of a function's statements through such a change, although a plan has resolved its
 * names, casts and enum labels, and has folded its constants.  The rebuild of a rule must not use
 * such plans, so this discards them.
 */
static void
note_change_of_meaning(Datum arg, int cache, uint32 hash)
{
	epoch++;
	ResetPlanCache();
}

/*
 * Returns a number that is never zero, and that rises whenever this process learns of a change to a
 * table, function, type, role or the like.  The first call registers the invalidation callbacks.
 */
uint64
epoch_current(void)
{
	static const int caches[] = {OPEROID,		 TYPEOID,	   AUTHOID,			  DATABASEOID,
								 AUTHMEMROLEMEM, NAMESPACEOID, SUBSCRIPTIONRELMAP};
	static const int meanings[] = {PROCOID,		ENUMOID,   CASTSOURCETARGET, COLLOID,
								   TSCONFIGOID, TSDICTOID, TSCONFIGMAP};

	if (epoch == 0)
	{
		epoch++;
		CacheRegisterRelcacheCallback(note_relation_change, 0);
		for (size_t i = 0; i < lengthof(caches); i++)
			CacheRegisterSyscacheCallback(caches[i], note_catalog_change, 0);
		for (size_t i = 0; i < lengthof(meanings); i++)
			CacheRegisterSyscacheCallback(meanings[i], note_change_of_meaning, 0);
	}
	return epoch;
}
