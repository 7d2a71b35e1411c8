/*
 * xact_callbacks.c
 *	  Passing a transaction's commit or abort on to the modules of live queries.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "replication/logicalworker.h"
#include "utils/timestamp.h"

#include "live/api/xact_callbacks.h"
#include "live/channel/session.h"
#include "live/durable/recover.h"
#include "live/load/load.h"
#include "live/sandbox/remote.h"
#include "live/subscription/command.h"
#include "live/subscription/enter.h"

static void
at_commit(void)
{
	if (command_list_commit())
	{
		own_work_awaited_until =
			TimestampTzPlusMilliseconds(GetCurrentTimestamp(), DECODER_PATIENCE_MS);
		database_request_decoder();
	}
	session_commit(own_work_awaited_until);
	recover_end_transaction(true);

	/*
	 * All that an ordinary writer pays for pushidx.  Logical replication commits a prepared
	 * transaction from one of its own, which has no XID.
	 */
	if (TransactionIdIsValid(GetTopTransactionIdIfAny()) || IsLogicalWorker())
		database_note_commit(XactLastCommitEnd);
}

static void
at_abort(SubTransactionId subid)
{
	load_abort(subid);
	remote_abort(subid);
	command_list_abort(subid);
	session_abort(subid);
}

static void
on_transaction(XactEvent event, void *arg)
{
	switch (event)
	{
		case XACT_EVENT_PRE_PREPARE:
			if (session_uses_channels() || command_list_forbids_prepare())
				ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
								errmsg("cannot PREPARE a transaction that has used a channel or "
									   "changed subscriptions"),
								errhint("Do that in a transaction of its own.")));
			break;
		case XACT_EVENT_PRE_COMMIT:
			command_list_file();
			break;
		case XACT_EVENT_COMMIT:
			at_commit();
			break;
		case XACT_EVENT_PREPARE:
		case XACT_EVENT_ABORT:
			recover_end_transaction(event == XACT_EVENT_PREPARE);
			at_abort(TopSubTransactionId);
			break;
		default:
			break;
	}
}

static void
on_subtransaction(SubXactEvent event, SubTransactionId subid, SubTransactionId parent, void *arg)
{
	if (event == SUBXACT_EVENT_ABORT_SUB)
		at_abort(subid);
}

void
xact_callbacks_init(void)
{
	RegisterXactCallback(on_transaction, NULL);
	RegisterSubXactCallback(on_subtransaction, NULL);
}
