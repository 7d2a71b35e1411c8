/*
 * enter.c
 *	  What each SQL function of live queries does before its own work.
 */
#include "postgres.h"

#include "base/version.h"
#include "live/sandbox/sandbox.h"
#include "live/subscription/enter.h"
#include "live/subscription/registry.h"

TimestampTz own_work_awaited_until;

void
live_enter(void)
{
	sandbox_refuse_entry();
	version_require_current();
	registry_attach();
}

void
live_enter_decoding(void)
{
	live_enter();
	database_require_decoding();
}

void
live_await_own_work(void)
{
	if (own_work_awaited_until != 0 && database_catch_up(own_work_awaited_until))
		own_work_awaited_until = 0;
}
