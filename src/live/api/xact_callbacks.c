/*
 * xact_callbacks.c
 *	  Passing the end of each transaction and subtransaction on to the modules of live queries.
 *
 * This file implements no SQL function.  It completes or undoes what the SQL functions have begun.
 * The callbacks run in every process that has transactions, whether or not it has used pushidx.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "replication/logicalworker.h"

#include "live/api/xact_callbacks.h"
#include "live/channel/session.h"
#include "live/durable/recover.h"
#include "live/load/load.h"
#include "live/sandbox/remote.h"
#include "live/subscription/command.h"
#include "live/subscription/enter.h"

/*
 * After a commit, make the transaction's work on channels permanent.  If it filed commands, ask for
 * a decoder, and have this session and the channels' readers wait for those commands to be applied
 * before they next read events or subscriptions.
 */
static void
at_commit(void)
{
	bool has_commands = command_list_commit();

	session_commit(live_note_commit(has_commands));
	recover_end_transaction(true);

	/*
	 * Tell the decoder that there is WAL to read.  This is all that an ordinary writer pays for
	 * pushidx.  Logical replication commits a prepared transaction from a transaction of its own,
	 * which has no XID.
	 */
	if (TransactionIdIsValid(GetTopTransactionIdIfAny()) || IsLogicalWorker())
		database_note_commit(XactLastCommitEnd);
}

/* Undo what was begun in this subtransaction or in its children. */
static void
at_abort(SubTransactionId subid)
{
	load_abort(subid);
	remote_abort(subid);
	command_list_abort(subid);
	session_abort(subid);
}

/*
 * The transaction callback.  Commands are filed just before the commit record is written, so that
 * the decoder finds them when it reads that record.
 *
 * PREPARE is refused if the transaction has work in shared memory that would have to wait for the
 * commit.  Otherwise PREPARE cleans up as an abort does.
 */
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

/* Register the callbacks, when the library is loaded. */
void
xact_callbacks_init(void)
{
	RegisterXactCallback(on_transaction, NULL);
	RegisterSubXactCallback(on_subtransaction, NULL);
}
