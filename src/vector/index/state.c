/*
 * state.c
 *	  What every method's saved state has in common: its header, its centre and its rows.
 */
#include "postgres.h"

#include <math.h>

#include "miscadmin.h"

#include "vector/index/state.h"

/* Leaves room to go on counting. */
#define MAX_COUNT (PG_INT64_MAX / 4)

/* The first two fields are stored.  A place of NO_SLOT follows the last row. */
typedef struct SavedRow
{
	uint64 digest;
	uint32 place;
	uint32 claimed; /* in the first of those with one digest: how many of them */
} SavedRow;

#define SAVED_ROW_SIZE offsetof(SavedRow, claimed)

static inline int
compare_rows(const SavedRow *a, const SavedRow *b)
{
	if (a->digest != b->digest)
		return a->digest < b->digest ? -1 : 1;
	return (a->place > b->place) - (a->place < b->place);
}

#define ST_SORT sort_rows
#define ST_ELEMENT_TYPE SavedRow
#define ST_COMPARE(a, b) compare_rows(a, b)
#define ST_CHECK_FOR_INTERRUPTS
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

void
state_write_row(SideIndex *side, Stream *stream, uint32 slot, uint32 place)
{
	View view = store_view(&side->store, AREA_NODES, slot);
	const SideNode *node = (const SideNode *) view.data;
	bool has_row = node_has_row(node);
	SavedRow row = {has_row ? node_digest(side, slot, node) : 0, place};

	store_release(view);
	if (has_row)
		stream_write(stream, &row, SAVED_ROW_SIZE);
}

void
state_write_code(Stream *stream, int width, const Code *code)
{
	stream_write(stream, &code->coarse, sizeof(Coarse));
	stream_write(stream, &code->fine, sizeof(Fine));
	stream_write(stream, code->high, width);
	stream_write(stream, code->low, width);
}

void
state_read_code(Stream *stream, int width, Code *code)
{
	stream_read(stream, &code->coarse, sizeof(Coarse));
	stream_read(stream, &code->fine, sizeof(Fine));
	stream_read(stream, code->high, width);
	stream_read(stream, code->low, width);
	(void) stream_expect(stream, code_is_sound(width, code), "It has an impossible code.");
}

/* Writers may go on meanwhile.  Whatever they make us miss is inserted when it is adopted. */
void
state_save(SideIndex *side, Parts *parts)
{
	const Meta *meta = &side->store.meta;
	Stream stream = stream_begin(parts);
	SavedRow end = {0, NO_SLOT};
	StateHeader header = {.magic = STATE_MAGIC,
						  .version = STATE_VERSION,
						  .seed = meta->seed,
						  .method = meta->method,
						  .metric = meta->metric,
						  .m = meta->m,
						  .ef_construction = meta->ef_construction,
						  .lists_asked = meta->lists_asked,
						  .lists = meta->lists,
						  .dims = side->space.dims,
						  .zeroes = side_count_odd_rows(side, ODD_ZERO),
						  .fitted = meta->fitted,
						  .removed = meta->removed};

	stream_write(&stream, &header, sizeof(header));
	if (side->space.centre != NULL)
		stream_write(&stream, side->space.centre, header.dims * sizeof(float));
	if (header.dims > 0)
		side->method->state->save(side, &stream);
	stream_write(&stream, &end, SAVED_ROW_SIZE);
	stream_end_writing(&stream);
}

static bool
read_header(Stream *stream, StateHeader *header)
{
	stream_read(stream, header, sizeof(*header));
	(void) stream_expect(stream, header->magic == STATE_MAGIC,
						 "It is not a state, or is from a server of another byte order.");
	(void) stream_expect(stream, header->version == STATE_VERSION,
						 "It has another format version than this pushidx reads.");
	return stream_expect(
		stream,
		header->method < NUM_METHODS && header->metric >= METRIC_L2 &&
			header->metric <= METRIC_IP && header->m >= 2 && header->m <= MAX_M &&
			header->ef_construction >= 1 && header->ef_construction <= MAX_EF_CONSTRUCTION &&
			header->lists <= MAX_LISTS && header->dims <= MAX_VECTOR_DIMS &&
			(uint64) header->fitted <= MAX_COUNT && (uint64) header->removed <= MAX_COUNT,
		"Its header is impossible.");
}

static float *
read_centre(Stream *stream, const StateHeader *header)
{
	float *centre = palloc0(header->dims * sizeof(float));

	if (side_methods[header->method]->rotates)
		stream_read(stream, centre, header->dims * sizeof(float));
	for (uint32 i = 0; i < header->dims; i++)
		(void) stream_expect(stream, isfinite(centre[i]), "Its centre is not finite.");
	return centre;
}

Adoption *
adoption_verify(Parts *parts, const char **problem)
{
	Adoption *adoption = palloc0(sizeof(Adoption));
	const StateHeader *header = &adoption->header;
	Stream stream = stream_begin(parts);
	uint32 places = 0;
	SavedRow row;

	adoption->parts = parts;
	if (read_header(&stream, &adoption->header) && header->dims > 0)
	{
		pfree(read_centre(&stream, header));
		places = side_methods[header->method]->state->verify(header, &stream);
	}
	for (;; adoption->nrows++)
	{
		stream_read(&stream, &row, SAVED_ROW_SIZE);
		if (row.place == NO_SLOT ||
			!stream_expect(&stream, row.place < places, "It has a row with no place."))
			break;
	}
	stream_end_reading(&stream);
	*problem = stream.problem;
	return stream.problem == NULL ? adoption : NULL;
}

Size
adoption_memory(const Adoption *adoption)
{
	return adoption->nrows * sizeof(SavedRow);
}

void
adoption_begin(Adoption *adoption, SideIndex *side)
{
	Stream stream = stream_begin(adoption->parts);
	StateHeader header;
	PageEdit edit;

	(void) read_header(&stream, &header);
	edit = store_edit_meta(&side->store);
	edit.meta->adopted = true;
	edit.meta->seed = side->space.seed = header.seed;
	edit.meta->m = header.m;
	edit.meta->ef_construction = header.ef_construction;
	edit.meta->lists_asked = header.lists_asked;
	store_commit(edit);
	side_fix_space(side, (int) header.dims, read_centre(&stream, &header));

	adoption->side = side;
	adoption->entry = entry_make(side);
	side->method->state->load(adoption, &stream);

	adoption->rows = palloc_extended(adoption_memory(adoption), MCXT_ALLOC_HUGE | MCXT_ALLOC_ZERO);
	for (int64 i = 0; i < adoption->nrows; i++)
		stream_read(&stream, &adoption->rows[i], SAVED_ROW_SIZE);
	sort_rows(adoption->rows, adoption->nrows);
	pfree(stream.bytes.data);
}

/* One that no other row has claimed. */
static const SavedRow *
claim_row(Adoption *adoption, uint64 digest)
{
	SavedRow *rows = adoption->rows;
	int64 first = 0;
	int64 next;

	for (int64 end = adoption->nrows; first < end;)
	{
		int64 middle = (first + end) / 2;

		if (rows[middle].digest < digest)
			first = middle + 1;
		else
			end = middle;
	}
	next = first < adoption->nrows ? first + rows[first].claimed : first;
	if (next == adoption->nrows || rows[next].digest != digest)
		return NULL;
	rows[first].claimed++;
	adoption->claimed++;
	return &rows[next];
}

bool
adoption_claim(Adoption *adoption, ItemPointer tid, Vector vector)
{
	SideIndex *side = adoption->side;
	const SavedRow *row;

	if (side_is_odd(side, vector))
		return false;
	entry_fill(side, adoption->entry, tid, vector.values);
	if ((row = claim_row(adoption, code_digest(side, &adoption->entry->code))) != NULL)
		side->method->state->place(adoption, adoption->entry, row->place);
	return row != NULL;
}

/* Drift goes on from the state's: rows gone count as removed, and rows added as inserted. */
void
adoption_finish(Adoption *adoption, Feed *feed)
{
	SideIndex *side = adoption->side;
	const StateHeader *header = &adoption->header;
	int64 vectors = adoption->claimed + feed->count + feed->zeroes;
	int64 gone = adoption->nrows - adoption->claimed + Max(header->zeroes - feed->zeroes, 0);
	PageEdit edit;

	pfree(adoption->rows);
	if (side->method->state->finish != NULL)
		side->method->state->finish(adoption);
	store_refresh(&side->store);
	feed_insert(feed, side);

	/* A VACUUM that ran beside the export has taken rows that the header does not count. */
	edit = store_edit_meta(&side->store);
	edit.meta->fitted = header->fitted;
	edit.meta->removed = Max(header->removed + gone, header->fitted - vectors);
	edit.meta->reclaimed = edit.meta->removed;
	store_commit(edit);
}

static void
save_plainly(SideIndex *side, Stream *stream)
{
	for (uint32 slot = 0, end = side->store.areas[AREA_NODES].capacity; slot < end; slot++)
		state_write_row(side, stream, slot, 0);
}

static uint32
verify_plainly(const StateHeader *header, Stream *stream)
{
	return 1;
}

static void
load_plainly(Adoption *adoption, Stream *stream)
{
	node_reserve(adoption->side, adoption->nrows);
}

static void
place_plainly(Adoption *adoption, Entry *entry, uint32 place)
{
	(void) node_add(adoption->side, entry);
}

const StateMethod plain_state_method = {save_plainly, verify_plainly, load_plainly, place_plainly};
