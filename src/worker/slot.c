/*
 * slot.c
 *	  A decoder's replication slot, which is temporary and goes when the decoder does.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "access/xlogutils.h"
#include "miscadmin.h"
#include "replication/slot.h"
#include "storage/standby.h"
#include "utils/inval.h"

#include "base/compat.h"
#include "base/settings.h"
#include "base/wal.h"
#include "worker/slot.h"

/* From this share of pushidx.max_lag on, the decoder hurries its slot along. */
#define HURRY_DIVISOR 8

static NameData
slot_name(Oid database_oid)
{
	NameData name;

	snprintf(NameStr(name), sizeof(name), "pushidx_%u", database_oid);
	return name;
}

LogicalDecodingContext *
slot_create(void)
{
	NameData name = slot_name(MyDatabaseId);
	LogicalDecodingContext *decoding;

	CheckLogicalDecodingRequirements();
	compat_create_temporary_slot(NameStr(name));

	/* Finding the start waits for WAL that is yet to be written, as only the stock reader can. */
	decoding = CreateInitDecodingContext("pushidx", NIL, false, InvalidXLogRecPtr,
										 XL_ROUTINE(.page_read = read_local_xlog_page,
													.segment_open = wal_segment_open,
													.segment_close = wal_segment_close),
										 NULL, NULL, NULL);
	DecodingContextFindStartpoint(decoding);
	FreeDecodingContext(decoding);

	decoding =
		CreateDecodingContext(InvalidXLogRecPtr, NIL, false, &wal_reader_routine, NULL, NULL, NULL);
	XLogBeginRead(decoding->reader, MyReplicationSlot->data.restart_lsn);
	InvalidateSystemCaches();
	return decoding;
}

void
slot_advance(XLogRecPtr routed)
{
	if (routed <= MyReplicationSlot->data.confirmed_flush)
		return;
	LogicalConfirmReceivedLocation(routed);

	/* A slot moves only to a record of running transactions; those come 15 seconds apart. */
	if (slot_retained_bytes(MyDatabaseId) > setting_bytes(setting_max_lag) / HURRY_DIVISOR)
		(void) LogStandbySnapshot();
}

int64
slot_retained_bytes(Oid database_oid)
{
	NameData name = slot_name(database_oid);
	XLogRecPtr restart = InvalidXLogRecPtr;
	ReplicationSlot *slot;

	LWLockAcquire(ReplicationSlotControlLock, LW_SHARED);
	if ((slot = SearchNamedReplicationSlot(NameStr(name), false)) != NULL)
	{
		SpinLockAcquire(&slot->mutex);
		restart = slot->data.restart_lsn;
		SpinLockRelease(&slot->mutex);
	}
	LWLockRelease(ReplicationSlotControlLock);
	return XLogRecPtrIsInvalid(restart) ? -1 : (int64) (GetXLogInsertRecPtr() - restart);
}
