/*
 * function_cache.c
 *	  Whether what this process has compiled of users' functions still means what their text does.
 *
 * PL/pgSQL looks up the types of a function's variables once in a process, and nothing makes it
 * do so again when another type takes such a name.  Other languages and C functions keep more.
 * So a rule whose stamp changes is left to a process that has not run it yet.  Rules share
 * functions, so a new one is also refused if types have changed since any rule ran here.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "utils/hsearch.h"
#include "utils/inval.h"
#include "utils/syscache.h"

#include "rule/function_cache.h"

typedef struct Admitted
{
	int64 channel; /* hash key */
	uint64 stamp_hash;
} Admitted;

static HTAB *admitted;
static bool types_have_changed;
static bool stale;

static void
note_type_change(Datum arg, int cache, uint32 hash)
{
	types_have_changed = true;
}

bool
function_cache_admit(int64 channel, const char *stamp, bool is_new)
{
	uint64 stamp_hash = hash_bytes_extended((const unsigned char *) stamp, strlen(stamp), 0);
	Admitted *entry;
	bool found;

	if (admitted == NULL)
	{
		admitted = hash_create("pushidx admitted rules", 16,
							   &(HASHCTL){.keysize = sizeof(int64), .entrysize = sizeof(Admitted)},
							   HASH_ELEM | HASH_BLOBS);
		CacheRegisterSyscacheCallback(TYPEOID, note_type_change, 0);
	}
	entry = hash_search(admitted, &channel, HASH_ENTER, &found);
	stale |= found ? entry->stamp_hash != stamp_hash : is_new && types_have_changed;
	entry->stamp_hash = stamp_hash;
	return !stale;
}

bool
function_cache_is_stale(void)
{
	return stale;
}
