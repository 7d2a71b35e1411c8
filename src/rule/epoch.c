/*
 * epoch.c
 *	  Telling when the catalogs may have changed under a rule.
 */
#include "postgres.h"

#include "utils/inval.h"
#include "utils/syscache.h"

#include "rule/epoch.h"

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

uint64
epoch_current(void)
{
	static const int caches[] = {PROCOID,	  OPEROID,	 TYPEOID,			ENUMOID,
								 COLLOID,	  AUTHOID,	 AUTHMEMROLEMEM,	NAMESPACEOID,
								 TSCONFIGOID, TSDICTOID, SUBSCRIPTIONRELMAP};

	if (epoch == 0)
	{
		epoch++;
		CacheRegisterRelcacheCallback(note_relation_change, 0);
		for (size_t i = 0; i < lengthof(caches); i++)
			CacheRegisterSyscacheCallback(caches[i], note_catalog_change, 0);
	}
	return epoch;
}
