/*
 * state.c
 *	  What every method's saved state has in common: its header, its centre and its rows.
 */
#include "postgres.h"

#include "vector/index/census.h"
#include "vector/index/state.h"
#include "vector/math/nibbles.h"

/* The largest count that a header may have, which leaves room to go on counting. */
#define MAX_COUNT (PG_INT64_MAX / 4)

/* A row of a state.  The first two fields are stored.  A place of NO_SLOT follows the last row. */
typedef struct SavedRow
{
	uint64 digest;
	uint32 place;
	uint32 claimed; /* in the first row with this digest: how many such rows are claimed */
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

/* Write the row of a node with its place, if the node has a row. */
void
state_write_row(SideIndex *side, StateIO *io, uint32 slot, uint32 place)
{
	View view = store_view(&side->store, AREA_NODES, slot);
	const SideNode *node = (const SideNode *) view.data;
	bool has_row = node_has_row(node);
	SavedRow row = {has_row ? node_digest(side, slot, node) : 0, place};

	store_release(view);
	if (has_row)
		state_io_write(io, &row, SAVED_ROW_SIZE);
}

void
state_write_code(StateIO *io, int width, const Code *code)
{
	state_io_write(io, &code->coarse, sizeof(Coarse));
	state_io_write(io, &code->fine, sizeof(Fine));
	state_io_write(io, code->high, width);
	state_io_write(io, code->low, width);
}

/* Read what state_write_code() wrote, and note a problem if no vector could encode to it. */
void
state_read_code(StateIO *io, int width, bool reduced, Code *code)
{
	state_io_read(io, &code->coarse, sizeof(Coarse));
	state_io_read(io, &code->fine, sizeof(Fine));
	state_io_read(io, code->high, width);
	state_io_read(io, code->low, width);
	(void) state_io_expect(io, (reduced ? nibbles_are_sound : code_is_sound)(width, code),
						   "It has an impossible code.");
}

/*
 * Write the index's state to "parts".  Writers may go on meanwhile.  A row that we miss because of
 * them is simply inserted when the state is adopted.
 */
void
state_save(SideIndex *side, StateParts *parts)
{
	const Meta *meta = &side->store.meta;
	StateIO io = state_io_begin(parts);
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
						  .removed = side_drifting_removals(side),
						  .profile = meta->profile};

	state_io_write(&io, &header, sizeof(header));
	if (side->space.centre != NULL)
		state_io_write(&io, side->space.centre, header.dims * sizeof(float));
	if (header.dims > 0)
		side->method->state->save(side, &io);
	state_io_write(&io, &end, SAVED_ROW_SIZE);
	state_io_end_writing(&io);
}

/* Read a state's header.  Returns false, having noted the problem, if it cannot be used. */
static bool
read_header(StateIO *io, StateHeader *header)
{
	Size common = offsetof(StateHeader, profile);

	*header = (StateHeader){0};
	state_io_read(io, header, common);
	(void) state_io_expect(io, header->magic == STATE_MAGIC,
						   "It is not a state, or is from a server of another byte order.");
	(void) state_io_expect(
		io, header->version >= OLDEST_STATE_VERSION && header->version <= STATE_VERSION,
		"It has another format version than this pushidx reads.");
	if (header->version > OLDEST_STATE_VERSION)
		state_io_read(io, &header->profile, sizeof(*header) - common);
	return state_io_expect(
		io,
		header->method < NUM_METHODS && header->profile < NUM_PROFILES &&
			header->metric >= METRIC_L2 && header->metric <= METRIC_IP && header->m >= 2 &&
			header->m <= MAX_M && header->ef_construction >= 1 &&
			header->ef_construction <= MAX_EF_CONSTRUCTION && header->lists <= MAX_LISTS &&
			header->dims <= MAX_VECTOR_DIMS && (uint64) header->fitted <= MAX_COUNT &&
			(uint64) header->removed <= MAX_COUNT,
		"Its header is impossible.");
}

/* Return the state's centre, which is the origin if the method has none. */
static float *
read_centre(StateIO *io, const StateHeader *header)
{
	float *centre = palloc0(header->dims * sizeof(float));

	if (side_methods[header->method]->rotates)
		state_io_read(io, centre, header->dims * sizeof(float));
	for (uint32 i = 0; i < header->dims; i++)
		(void) state_io_expect(io, isfinite(centre[i]), "Its centre is not finite.");
	return centre;
}

/* Read a whole state to check it.  Returns NULL if it is damaged, and then *problem says how. */
Adoption *
adoption_verify(StateParts *parts, const char **problem)
{
	Adoption *adoption = palloc0(sizeof(Adoption));
	const StateHeader *header = &adoption->header;
	StateIO io = state_io_begin(parts);
	uint32 places = 0;
	SavedRow row;

	adoption->parts = parts;
	if (read_header(&io, &adoption->header) && header->dims > 0)
	{
		pfree(read_centre(&io, header));
		places = side_methods[header->method]->state->verify(header, &io);
	}
	for (;; adoption->nrows++)
	{
		state_io_read(&io, &row, SAVED_ROW_SIZE);
		if (row.place == NO_SLOT ||
			!state_io_expect(&io, row.place < places, "It has a row with no place."))
			break;
	}
	state_io_end_reading(&io);
	*problem = io.problem;
	return io.problem == NULL ? adoption : NULL;
}

/* Return the bytes that adopting the state needs for its rows. */
Size
adoption_memory(const Adoption *adoption)
{
	return adoption->nrows * sizeof(SavedRow);
}

/*
 * Load a verified state's options, centre and structure into an index that is being built.  The
 * index has no vectors yet, and has the state's method and metric.
 */
void
adoption_begin(Adoption *adoption, SideIndex *side)
{
	StateIO io = state_io_begin(adoption->parts);
	StateHeader header;
	PageEdit edit;

	(void) read_header(&io, &header);
	edit = store_edit_meta(&side->store);
	edit.meta->adopted = true;
	edit.meta->seed = side->space.seed = header.seed;
	edit.meta->m = header.m;
	edit.meta->ef_construction = header.ef_construction;
	edit.meta->lists_asked = header.lists_asked;
	store_commit(edit);
	side_fix_space(side, (int) header.dims, read_centre(&io, &header));

	adoption->side = side;
	adoption->entry = entry_make(side);
	side->method->state->load(adoption, &io);

	adoption->rows = palloc_extended(adoption_memory(adoption), MCXT_ALLOC_HUGE | MCXT_ALLOC_ZERO);
	for (int64 i = 0; i < adoption->nrows; i++)
		state_io_read(&io, &adoption->rows[i], SAVED_ROW_SIZE);
	sort_rows(adoption->rows, adoption->nrows);
	pfree(io.bytes.data);
}

/* Claim and return a saved row with this digest that is not yet claimed, or return NULL. */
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

/*
 * Store a table's row in its saved place.  Returns false if it has none; the caller must then add
 * it to the build's input.
 */
bool
adoption_claim(Adoption *adoption, ItemPointer tid, Vector vector, const RowKeys *keys)
{
	SideIndex *side = adoption->side;
	const SavedRow *row;

	if (side_is_odd(side, vector))
		return false;
	entry_fill(side, adoption->entry, tid, vector.values, keys);
	if ((row = claim_row(adoption, code_digest(side, &adoption->entry->code))) != NULL)
		side->method->state->place(adoption, adoption->entry, row->place);
	return row != NULL;
}

/*
 * Insert the rows that had no place, and set the counts of drift.  Drift goes on from the state's:
 * rows that are gone count as removed, and rows that are new as inserted.
 */
void
adoption_finish(Adoption *adoption, BuildInput *input)
{
	SideIndex *side = adoption->side;
	const StateHeader *header = &adoption->header;
	int64 vectors = adoption->claimed + input->counts.vectors + input->counts.zeroes;
	int64 gone =
		adoption->nrows - adoption->claimed + Max(header->zeroes - input->counts.zeroes, 0);
	PageEdit edit;

	pfree(adoption->rows);
	if (side->method->state->finish != NULL)
		side->method->state->finish(adoption);
	store_refresh(&side->store);
	input_insert(input, side);

	/* A VACUUM that ran during the export may have removed rows that the header does not count. */
	edit = store_edit_meta(&side->store);
	edit.meta->fitted = header->fitted;
	edit.meta->removed = Max(header->removed + gone, header->fitted - vectors);
	edit.meta->reclaimed = edit.meta->removed;
	store_commit(edit);
}

/* plain_state_method saves only the rows, all in place 0, and adopts each into any free slot. */
static void
plain_save(SideIndex *side, StateIO *io)
{
	for (uint32 slot = 0, end = side->store.areas[AREA_NODES].capacity; slot < end; slot++)
		state_write_row(side, io, slot, 0);
}

static uint32
plain_verify(const StateHeader *header, StateIO *io)
{
	return 1;
}

static void
plain_load(Adoption *adoption, StateIO *io)
{
	node_reserve(adoption->side, adoption->nrows);
}

static void
plain_place(Adoption *adoption, Entry *entry, uint32 place)
{
	(void) node_add(adoption->side, entry);
}

const StateMethod plain_state_method = {plain_save, plain_verify, plain_load, plain_place};
