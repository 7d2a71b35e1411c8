/*
 * slot.c
 *	  A decoder's replication slot.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "access/xlogutils.h"
#include "storage/standby.h"
#include "utils/inval.h"

#include "base/compat.h"
#include "base/fault.h"
#include "base/settings.h"
#include "base/wal.h"
#include "shmem/database.h"
#include "worker/slot.h"

/* Once the slot retains this fraction of pushidx.max_lag, the decoder helps it to advance. */
#define HURRY_DIVISOR 8

static NameData
slot_name(Oid database_oid)
{
	NameData name;

	snprintf(NameStr(name), sizeof(name), "pushidx_%u", database_oid);
	return name;
}

/* A copy of a database's slot, with "in_use" false if there is no such slot. */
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

/* Make a decoding context that reads from the start of the WAL that our slot retains. */
static LogicalDecodingContext *
start_reading(void)
{
	LogicalDecodingContext *decoding =
		CreateDecodingContext(InvalidXLogRecPtr, NIL, false, &wal_reader_routine, NULL, NULL, NULL);

	XLogBeginRead(decoding->reader, MyReplicationSlot->data.restart_lsn);
	InvalidateSystemCaches();
	return decoding;
}

/*
 * Replace the database's slot with a new, temporary one, and return a context for reading it.  This
 * waits for every open transaction that has written, in any database.
 */
LogicalDecodingContext *
slot_create(void)
{
	NameData name = slot_name(MyDatabaseId);
	LogicalDecodingContext *decoding;

	CheckLogicalDecodingRequirements();
	slot_drop(MyDatabaseId);
	compat_create_temporary_slot(NameStr(name));

	/*
	 * Finding the start point must wait for WAL that is yet to be written.  The server's page
	 * reader can wait, and wal_reader_routine cannot.
	 */
	decoding = CreateInitDecodingContext("pushidx", NIL, false, InvalidXLogRecPtr,
										 XL_ROUTINE(.page_read = read_local_xlog_page,
													.segment_open = wal_segment_open,
													.segment_close = wal_segment_close),
										 NULL, NULL, NULL);
	DecodingContextFindStartpoint(decoding);
	FreeDecodingContext(decoding);

	return start_reading();
}

/* Acquire the slot that an earlier decoder has kept, and return a context for reading it. */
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

/* Make our slot persistent, or temporary again. */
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

/* Confirm our slot up to this LSN, or if it is kept, at most as far as all channels are stored. */
void
slot_advance(XLogRecPtr routed)
{
	if (is_kept())
		routed = Min(routed, pg_atomic_read_u64(&database->stored_lsn));
	if (routed <= MyReplicationSlot->data.confirmed_flush)
		return;
	LogicalConfirmReceivedLocation(routed);
	fault_point("slot");

	/*
	 * A slot's restart_lsn advances only to a record of running transactions.  The server normally
	 * writes those 15 seconds apart, so write one now if much WAL is retained.
	 */
	if (slot_retained_bytes(MyDatabaseId) > setting_bytes(setting_max_lag) / HURRY_DIVISOR)
		(void) LogStandbySnapshot();
}

/* Where decoding from a database's kept slot can begin.  Invalid if it has no usable one. */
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

/* Drop a database's slot, if it has one that no process is using. */
void
slot_drop(Oid database_oid)
{
	ReplicationSlot slot = copy_slot(database_oid);

	if (slot.in_use && slot.active_pid == 0 && slot.data.database == database_oid)
		ReplicationSlotDrop(NameStr(slot.data.name), true);
}

/*
 * Enforce pushidx.max_lag on the slots of databases that have no entry in shared memory, and so get
 * no decoder.  The launcher calls this.
 */
void
slot_drop_abandoned(void)
{
	/* An unlocked look is enough, since the functions below find the slot again by name. */
	for (int i = 0; i < max_replication_slots; i++)
	{
		const ReplicationSlot *slot = &ReplicationSlotCtl->replication_slots[i];
		Oid oid = slot->data.database;

		if (slot->in_use && OidIsValid(oid) && database_find(oid) == NULL &&
			slot_retained_bytes(oid) > setting_bytes(setting_max_lag))
			slot_drop(oid);
	}
}

/* The bytes of WAL that a database's slot retains, or -1 if it has no slot. */
int64
slot_retained_bytes(Oid database_oid)
{
	XLogRecPtr restart = copy_slot(database_oid).data.restart_lsn;

	return XLogRecPtrIsInvalid(restart) ? -1 : (int64) (GetXLogInsertRecPtr() - restart);
}
