/*
 * function_cache.c
 *	  Deciding when a rule needs a new process, because this one may have cached old functions.
 *
 * PL/pgSQL looks up the types of a function's variables once in a process, and does not look again
 * when another type takes the name of one of those types.  Other languages and C functions cache
 * more.  So a rule whose digest (see health.c) changes is left to a rule worker that has not run it
 * yet.  Rules share functions, so a new rule is also refused if any type has changed since the
 * first rule ran in this process.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "utils/inval.h"
#include "utils/syscache.h"

#include "base/local.h"
#include "rule/function_cache.h"

/* A rule that this process has been asked to run, and the digest that it had then. */
typedef struct Admitted
{
	int64 channel; /* hash key */
	uint64 digest_hash;
} Admitted;

static HTAB *admitted;
static bool types_have_changed;
static bool stale;

static void
note_type_change(Datum arg, int cache, uint32 hash)
{
	types_have_changed = true;
}

/*
 * May this process run a rule's expressions?  "is_new" says that the rule's table was not computed
 * under this digest.  After one refusal all rules are refused.  The first call in a process always
 * succeeds, so a new worker makes progress.
 */
bool
function_cache_admit(int64 channel, const char *digest, bool is_new)
{
	uint64 digest_hash = hash_bytes_extended((const unsigned char *) digest, strlen(digest), 0);
	Admitted *entry;
	bool found;

	if (admitted == NULL)
	{
		admitted = HASH_CREATE("pushidx admitted rules", 16, int64, Admitted, TopMemoryContext);
		CacheRegisterSyscacheCallback(TYPEOID, note_type_change, 0);
	}
	entry = hash_search(admitted, &channel, HASH_ENTER, &found);
	stale |= found ? entry->digest_hash != digest_hash : is_new && types_have_changed;
	entry->digest_hash = digest_hash;
	return !stale;
}

/* True if function_cache_admit() has refused a rule.  This process should then exit. */
bool
function_cache_is_stale(void)
{
	return stale;
}
