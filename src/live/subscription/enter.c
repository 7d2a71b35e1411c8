/*
 * enter.c
 *	  What each SQL function of live queries does before its own work.
 */
#include "postgres.h"

#include "base/version.h"
#include "live/sandbox/sandbox.h"
#include "live/subscription/enter.h"
#include "live/subscription/registry.h"

TimestampTz own_commands_awaited_until;

/*
 * Attach to the database's shared memory.  Raises an error if the caller is subscriber's code in
 * the sandbox, or if the extension needs an update.
 */
void
live_enter(void)
{
	sandbox_refuse_entry();
	version_require_current();
	registry_attach();
}

/* Like live_enter(), but also require a server that can run a decoder. */
void
live_enter_decoding(void)
{
	live_enter();
	database_require_decoding();
}

/*
 * Wait until the decoder has applied the commands that this session has committed.  Gives up
 * without an error at own_commands_awaited_until.
 */
void
live_await_own_commands(void)
{
	if (own_commands_awaited_until != 0 && database_catch_up(own_commands_awaited_until))
		own_commands_awaited_until = 0;
}
