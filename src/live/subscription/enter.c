/*
 * enter.c
 *	  What each SQL function of live queries does before its own work.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "base/version.h"
#include "live/sandbox/sandbox.h"
#include "live/subscription/enter.h"
#include "live/subscription/registry.h"

/* The deadline of live_await_own_commands(), or zero.  Each commit that has commands sets it. */
static TimestampTz own_commands_awaited_until;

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
 * Called after each commit.  If the transaction filed commands, ask for a decoder, and make this
 * session's next live_await_own_commands() wait until they have been applied.  Returns the deadline
 * of that wait, or zero if the session has nothing to wait for.
 */
TimestampTz
live_note_commit(bool has_commands)
{
	if (has_commands)
	{
		own_commands_awaited_until =
			TimestampTzPlusMilliseconds(GetCurrentTimestamp(), DECODER_PATIENCE_MS);
		database_request_decoder();
	}
	return own_commands_awaited_until;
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
