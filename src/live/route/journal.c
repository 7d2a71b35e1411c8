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
 * The server reassembles a TOASTed value in memory of its own, and makes the tuple point there.  A
 * copied entry holds a copy of each such value, after this header.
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

/* The file, once it has been opened for reading, and the position in it. */
static FILE *reader;
static int64 reader_position;

static int64 nentries;
static int causes; /* a bit for each cause that some entry has */

/*
 * The path of the journal's file.  The server removes a slot's files that are named "xid..."
 * whenever it starts to decode, so a decoder that fails leaves none behind for long.
 */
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

/* Append the buffer to the file, and empty it. */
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

	AssertDecoder();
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

/*
 * Add a change without copying its tuples.  They must stay in place until the journal is routed,
 * and must have no external values.
 */
void
journal_append(Leaf *leaf, EventCause cause, HeapTuple old, HeapTuple new)
{
	JournalEntry *entry = add_entry(MAXALIGN(sizeof(JournalEntry)), leaf, cause);

	if (old != NULL)
		entry->tuples[VERSION_OLD] = *old;
	if (new != NULL)
		entry->tuples[VERSION_NEW] = *new;
}

/* List a tuple's pointers to reassembled values.  Others lead to unchanged values on disk. */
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

/* Return the value that an indirect TOAST pointer leads to. */
static struct varlena *
follow_pointer(char *pointer)
{
	struct varatt_indirect indirect;

	VARATT_EXTERNAL_GET_POINTER(indirect, pointer);
	return indirect.pointer;
}

/* The space that a reassembled value takes in an entry, with its header. */
static Size
value_size(const struct varlena *value)
{
	return MAXALIGN(sizeof(ValueHeader)) + MAXALIGN(VARSIZE_ANY(value));
}

/* Copy bytes, and return the next aligned address.  The padding is zeroed, as it may go to disk. */
static inline char *
copy_padded(char *to, const void *from, Size size)
{
	memset(to + MAXALIGN(size) - MAXIMUM_ALIGNOF, 0, MAXIMUM_ALIGNOF);
	memcpy(to, from, size);
	return to + MAXALIGN(size);
}

/* Add a change, with copies of its tuples and reassembled values.  "desc" is the tuples' layout. */
void
journal_append_copy(Leaf *leaf, TupleDesc desc, EventCause cause, HeapTuple old, HeapTuple new)
{
	HeapTuple tuples[NUM_VERSIONS] = {old, new};
	List *pointers = new != NULL &&HeapTupleHasExternal(new) ? list_reassembled(new, desc) : NIL;
	Size size = MAXALIGN(sizeof(JournalEntry));
	JournalEntry *entry;
	char *next;

	for (int version = 0; version < NUM_VERSIONS; version++)
		size += tuples[version] != NULL ? MAXALIGN(tuples[version]->t_len) : 0;
	foreach_ptr(char, pointer, pointers)
		size += value_size(follow_pointer(pointer));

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
	foreach_ptr(char, pointer, pointers)
	{
		ValueHeader header = {pointer - (char *) new->t_data};
		struct varlena *value = follow_pointer(pointer);

		next = copy_padded(copy_padded(next, &header, sizeof(header)), value, VARSIZE_ANY(value));
	}
	list_free(pointers);
}

/* Return the position after the last entry.  The first entry is at zero. */
int64
journal_end(void)
{
	return spilled + (int64) used;
}

/* True if two entries can concern one row: there are several, and not all insert or all delete. */
bool
journal_may_repeat(void)
{
	return nentries > 1 && causes != 1 << CAUSE_INSERT && causes != 1 << CAUSE_DELETE;
}

/* Read the entry at a position of the file into the current memory context. */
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

/* Set the pointers in a copied entry, which may have moved since it was written or last read. */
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

/* Return the entry at a position.  If it is in the file, it is read into the current context. */
JournalEntry *
journal_read(int64 position)
{
	JournalEntry *entry = position < spilled ? read_from_file(position)
											 : (JournalEntry *) (buffer + (position - spilled));

	if (entry->is_copy)
		locate_copy(entry);
	return entry;
}

/*
 * Forget all entries.  This must run in the transaction that read them, which owns the open file.
 */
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
