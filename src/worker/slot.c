/*
 * slot.c
 *	  A decoder's replication slot.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "access/xlogutils.h"
#include "miscadmin.h"
#include "replication/slot.h"
#include "storage/standby.h"
#include "utils/inval.h"

#include "base/compat.h"
#include "base/fault.h"
#include "base/settings.h"
#include "base/wal.h"
#include "shmem/database.h"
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

/* A copy, with "in_use" false if there is no such slot. */
static ReplicationSlot
copy_slot(Oid database_oid)
{
	NameData name = slot_name(database_oid);
	ReplicationSlot copy = {0};
	ReplicationSlot *slot;

	LWLockAcquire(ReplicationSlotControlLock, LW_SHARED);
	if ((slot = SearchNamedReplicationSlot(NameStr(name), false)) != NULL)
	{
		SpinLockAcquire(&slot->mutex);
		copy = *slot;
		SpinLockRelease(&slot->mutex);
	}
	LWLockRelease(ReplicationSlotControlLock);
	return copy;
}

static LogicalDecodingContext *
start_reading(void)
{
	LogicalDecodingContext *decoding =
		CreateDecodingContext(InvalidXLogRecPtr, NIL, false, &wal_reader_routine, NULL, NULL, NULL);

	XLogBeginRead(decoding->reader, MyReplicationSlot->data.restart_lsn);
	InvalidateSystemCaches();
	return decoding;
}

LogicalDecodingContext *
slot_create(void)
{
	NameData name = slot_name(MyDatabaseId);
	LogicalDecodingContext *decoding;

	CheckLogicalDecodingRequirements();
	slot_drop(MyDatabaseId);
	compat_create_temporary_slot(NameStr(name));

	/* Finding the start waits for WAL that is yet to be written, as only the stock reader can. */
	decoding = CreateInitDecodingContext("pushidx", NIL, false, InvalidXLogRecPtr,
										 XL_ROUTINE(.page_read = read_local_xlog_page,
													.segment_open = wal_segment_open,
													.segment_close = wal_segment_close),
										 NULL, NULL, NULL);
	DecodingContextFindStartpoint(decoding);
	FreeDecodingContext(decoding);

	return start_reading();
}

LogicalDecodingContext *
slot_resume(void)
{
	NameData name = slot_name(MyDatabaseId);

	CheckLogicalDecodingRequirements();
	compat_acquire_slot(NameStr(name));
	return start_reading();
}

static bool
is_kept(void)
{
	return MyReplicationSlot->data.persistency == RS_PERSISTENT;
}

void
slot_keep(bool keep)
{
	if (keep == is_kept())
		return;
	SpinLockAcquire(&MyReplicationSlot->mutex);
	MyReplicationSlot->data.persistency = keep ? RS_PERSISTENT : RS_TEMPORARY;
	SpinLockRelease(&MyReplicationSlot->mutex);
	ReplicationSlotMarkDirty();
	ReplicationSlotSave();
}

void
slot_advance(XLogRecPtr routed)
{
	if (is_kept())
		routed = Min(routed, pg_atomic_read_u64(&database->stored_lsn));
	if (routed <= MyReplicationSlot->data.confirmed_flush)
		return;
	LogicalConfirmReceivedLocation(routed);
	fault_point("slot");

	/* A slot moves only to a record of running transactions; those come 15 seconds apart. */
	if (slot_retained_bytes(MyDatabaseId) > setting_bytes(setting_max_lag) / HURRY_DIVISOR)
		(void) LogStandbySnapshot();
}

XLogRecPtr
slot_resumable_from(Oid database_oid)
{
	ReplicationSlot slot = copy_slot(database_oid);

	if (!slot.in_use || slot.data.persistency != RS_PERSISTENT ||
		slot.data.database != database_oid || strcmp(NameStr(slot.data.plugin), "pushidx") != 0 ||
		!compat_slot_is_valid(&slot))
		return InvalidXLogRecPtr;
	return slot.data.confirmed_flush;
}

void
slot_drop(Oid database_oid)
{
	ReplicationSlot slot = copy_slot(database_oid);

	if (slot.in_use && slot.active_pid == 0 && slot.data.database == database_oid)
		ReplicationSlotDrop(NameStr(slot.data.name), true);
}

void
slot_drop_abandoned(void)
{
	/* A look without the lock will do: the rest goes by name. */
	for (int i = 0; i < max_replication_slots; i++)
	{
		const ReplicationSlot *slot = &ReplicationSlotCtl->replication_slots[i];
		Oid oid = slot->data.database;

		if (slot->in_use && OidIsValid(oid) && database_find(oid) == NULL &&
			slot_retained_bytes(oid) > setting_bytes(setting_max_lag))
			slot_drop(oid);
	}
}

int64
slot_retained_bytes(Oid database_oid)
{
	XLogRecPtr restart = copy_slot(database_oid).data.restart_lsn;

	return XLogRecPtrIsInvalid(restart) ? -1 : (int64) (GetXLogInsertRecPtr() - restart);
}
