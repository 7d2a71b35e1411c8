/*
 * journal.c
 *	  The changes of the transaction that the decoder is replaying, kept until its commit.
 */
#include "postgres.h"

#include <unistd.h>

#include "access/detoast.h"
#include "access/htup_details.h"
#include "storage/fd.h"
#include "utils/memutils.h"

#include "base/compat.h"
#include "live/route/journal.h"

/* The buffer keeps this size from one transaction to the next. */
#define USUAL_CAPACITY ((Size) 1024 * 1024)

/*
 * The server reassembles a TOASTed value in memory of its own, and has the tuple point there.  An
 * entry has a copy of each such value, after one of these.
 */
typedef struct ValueHeader
{
	Size pointer_offset; /* where in the new tuple that pointer is */
} ValueHeader;

/* The entries before position "spilled" are in the file, and the others in the buffer. */
static char *buffer;
static Size capacity;
static Size used;
static int64 spilled;

static FILE *reader;
static int64 reader_position;

static int64 nentries;
static int causes; /* a bit for each that some entry has */

/* The server removes a slot's files that are named "xid..." whenever it starts to decode. */
static char *
file_path(void)
{
	return psprintf("pg_replslot/%s/xid-pushidx-journal", NameStr(MyReplicationSlot->data.name));
}

static void
report_failure(void)
{
	ereport(ERROR, (errcode_for_file_access(),
					errmsg("could not keep a large transaction's changes in file \"%s\": %m",
						   file_path())));
}

static void
spill(void)
{
	FILE *file = AllocateFile(file_path(), spilled == 0 ? PG_BINARY_W : PG_BINARY_A);

	if (file == NULL || fwrite(buffer, used, 1, file) != 1 || FreeFile(file) != 0)
		report_failure();
	spilled += used;
	used = 0;
}

static void
resize_buffer(Size size)
{
	buffer = buffer == NULL ? MemoryContextAllocHuge(TopMemoryContext, size)
							: repalloc_huge(buffer, size);
	capacity = size;
}

/* Add an entry of this size, with no tuples yet, at the end of the buffer. */
static inline JournalEntry *
add_entry(Size size, Leaf *leaf, EventCause cause)
{
	JournalEntry *entry;

	if (unlikely(used + size > (Size) logical_decoding_work_mem * 1024) && used > 0)
		spill();
	if (unlikely(used + size > capacity))
		resize_buffer(Max(Max(capacity * 2, USUAL_CAPACITY), used + size));
	entry = memset(buffer + used, 0, MAXALIGN(sizeof(JournalEntry)));
	entry->size = size;
	entry->leaf = leaf;
	entry->cause = cause;
	used += size;
	nentries++;
	causes |= 1 << cause;
	return entry;
}

void
journal_append(Leaf *leaf, EventCause cause, HeapTuple old, HeapTuple new)
{
	JournalEntry *entry = add_entry(MAXALIGN(sizeof(JournalEntry)), leaf, cause);

	if (old != NULL)
		entry->tuples[VERSION_OLD] = *old;
	if (new != NULL)
		entry->tuples[VERSION_NEW] = *new;
}

/* The tuple's pointers to reassembled values.  Other pointers lead to unchanged values on disk. */
static List *
list_reassembled(HeapTuple tuple, TupleDesc desc)
{
	List *pointers = NIL;

	for (int i = 0; i < desc->natts; i++)
	{
		bool isnull;
		Datum value = heap_getattr(tuple, i + 1, desc, &isnull);

		if (!isnull && TupleDescAttr(desc, i)->attlen == -1 &&
			VARATT_IS_EXTERNAL_INDIRECT(DatumGetPointer(value)))
			pointers = lappend(pointers, DatumGetPointer(value));
	}
	return pointers;
}

static struct varlena *
follow_pointer(char *pointer)
{
	struct varatt_indirect indirect;

	VARATT_EXTERNAL_GET_POINTER(indirect, pointer);
	return indirect.pointer;
}

static Size
value_size(const struct varlena *value)
{
	return MAXALIGN(sizeof(ValueHeader)) + MAXALIGN(VARSIZE_ANY(value));
}

/* Returns the next aligned address.  The padding is zeroed, since it may go to disk. */
static inline char *
copy_padded(char *to, const void *from, Size size)
{
	memset(to + MAXALIGN(size) - MAXIMUM_ALIGNOF, 0, MAXIMUM_ALIGNOF);
	memcpy(to, from, size);
	return to + MAXALIGN(size);
}

void
journal_append_copy(Leaf *leaf, TupleDesc desc, EventCause cause, HeapTuple old, HeapTuple new)
{
	HeapTuple tuples[NUM_VERSIONS] = {old, new};
	List *pointers = new != NULL &&HeapTupleHasExternal(new) ? list_reassembled(new, desc) : NIL;
	Size size = MAXALIGN(sizeof(JournalEntry));
	JournalEntry *entry;
	char *next;
	ListCell *cell;

	for (int version = 0; version < NUM_VERSIONS; version++)
		size += tuples[version] != NULL ? MAXALIGN(tuples[version]->t_len) : 0;
	foreach(cell, pointers)
		size += value_size(follow_pointer(lfirst(cell)));

	entry = add_entry(size, leaf, cause);
	entry->is_copy = true;
	entry->nvalues = list_length(pointers);
	next = (char *) entry + MAXALIGN(sizeof(JournalEntry));
	for (int version = 0; version < NUM_VERSIONS; version++)
	{
		if (tuples[version] == NULL)
			continue;
		entry->tuples[version].t_len = tuples[version]->t_len;
		next = copy_padded(next, tuples[version]->t_data, tuples[version]->t_len);
	}
	foreach(cell, pointers)
	{
		ValueHeader header = {(char *) lfirst(cell) - (char *) new->t_data};
		struct varlena *value = follow_pointer(lfirst(cell));

		next = copy_padded(copy_padded(next, &header, sizeof(header)), value, VARSIZE_ANY(value));
	}
	list_free(pointers);
}

int64
journal_end(void)
{
	return spilled + (int64) used;
}

bool
journal_may_repeat(void)
{
	return nentries > 1 && causes != 1 << CAUSE_INSERT && causes != 1 << CAUSE_DELETE;
}

static JournalEntry *
read_from_file(int64 position)
{
	JournalEntry *entry;
	Size size;

	if (reader == NULL)
	{
		reader_position = 0;
		if ((reader = AllocateFile(file_path(), PG_BINARY_R)) == NULL)
			report_failure();
	}
	errno = EIO; /* for a file that is too short */
	if ((position != reader_position && fseeko(reader, position, SEEK_SET) != 0) ||
		fread(&size, sizeof(size), 1, reader) != 1 || size < sizeof(JournalEntry) ||
		size > (Size) (spilled - position))
		report_failure();
	entry = palloc_extended(size, MCXT_ALLOC_HUGE);
	entry->size = size;
	if (fread((char *) entry + sizeof(size), size - sizeof(size), 1, reader) != 1)
		report_failure();
	reader_position = position + (int64) size;
	return entry;
}

/* A copy may have moved since it was written, so its pointers are set each time it is read. */
static void
locate_copy(JournalEntry *entry)
{
	char *next = (char *) entry + MAXALIGN(sizeof(JournalEntry));

	for (int version = 0; version < NUM_VERSIONS; version++)
	{
		entry->tuples[version].t_data = (HeapTupleHeader) next;
		next += MAXALIGN(entry->tuples[version].t_len);
	}
	for (int i = 0; i < entry->nvalues; i++)
	{
		char *pointer =
			(char *) entry->tuples[VERSION_NEW].t_data + ((ValueHeader *) next)->pointer_offset;
		struct varatt_indirect indirect = {
			(struct varlena *) (next + MAXALIGN(sizeof(ValueHeader)))};

		memcpy(VARDATA_EXTERNAL(pointer), &indirect, sizeof(indirect));
		next += value_size(indirect.pointer);
	}
}

JournalEntry *
journal_read(int64 position)
{
	JournalEntry *entry = position < spilled ? read_from_file(position)
											 : (JournalEntry *) (buffer + (position - spilled));

	if (entry->is_copy)
		locate_copy(entry);
	return entry;
}

void
journal_clear(void)
{
	if (reader != NULL)
		(void) FreeFile(reader);
	if (spilled > 0 && unlink(file_path()) != 0)
		report_failure();
	if (capacity > USUAL_CAPACITY)
		resize_buffer(USUAL_CAPACITY);
	reader = NULL;
	nentries = spilled = 0;
	used = 0;
	causes = 0;
}
