/*
 * node.c
 *	  Nodes: reading, writing and scoring the vectors of a side index.
 */
#include "postgres.h"

#include "common/hashfn.h"

#include "base/fault.h"
#include "vector/index/columns.h"
#include "vector/index/node.h"
#include "vector/index/sketches.h"
#include "vector/math/nibbles.h"

/* Allocate a zeroed entry of this index's size. */
Entry *
entry_make(const SideIndex *side)
{
	Entry *entry = palloc0(sizeof(Entry));

	entry->node = palloc0(side->store.areas[AREA_NODES].slot_size);
	entry->details = palloc0(offsetof(Details, low) + side->space.width);
	entry->code.high =
		side->packed ? palloc0(side->space.width) : (int8 *) entry->node + side->code_offset;
	entry->code.low = entry->details->low;
	entry->whole = side->packed ? code_make(side) : entry->code;
	return entry;
}

/* Return the part of an entry's details that the index stores. */
static void *
stored_details(const SideIndex *side, const Entry *entry)
{
	return side->packed ? (void *) &entry->details->norm : entry->details;
}

/* Return an entry's node, ready to be stored. */
static const SideNode *
stored_node(const SideIndex *side, const Entry *entry)
{
	if (side->packed)
		nibbles_pack(side->space.width, &entry->code, (uint8 *) entry->node + side->code_offset);
	return entry->node;
}

/*
 * Encode a row's vector as a plain node.  The method's own part is left alone, unless the method
 * derives it from the vector.
 */
void
entry_fill(const SideIndex *side, Entry *entry, ItemPointer tid, const float *vector,
		   const RowKeys *keys)
{
	entry->keys = *keys;
	code_encode(&side->space, vector, &entry->whole);
	if (side->packed)
		nibbles_reduce(side->space.width, &entry->whole, &entry->code);
	else
		entry->code = entry->whole;
	*entry->node = (SideNode){NODE_PLAIN, 0, *tid, entry->code.coarse};
	entry->details->fine = entry->code.fine;
	entry->details->norm = sqrt(distance_dot(vector, vector, side->space.dims));
	if (side->method->annotate != NULL)
		side->method->annotate(side, entry->node, vector);
}

/* Copy a node and its details into an entry.  Its keys are left out. */
void
entry_load(SideIndex *side, Entry *entry, uint32 slot)
{
	Store *store = &side->store;

	store_read(store, AREA_NODES, slot, 0, entry->node, store->areas[AREA_NODES].slot_size);
	store_read(store, AREA_DETAILS, slot, 0, stored_details(side, entry),
			   store->areas[AREA_DETAILS].slot_size);
	entry->code.coarse = entry->node->coarse;
	if (side->packed)
	{
		nibbles_unpack(side->space.width, node_code(side, entry->node).nibbles, &entry->code);
		entry->details->fine = entry->code.fine;
	}
	else
		entry->code.fine = entry->details->fine;
}

/* Could some vector have this entry's code? */
bool
entry_is_sound(const SideIndex *side, const Entry *entry)
{
	return (side->packed ? nibbles_are_sound : code_is_sound)(side->space.width, &entry->code);
}

/*
 * Make room for "count" nodes.  AREA_NODES grows first, because a build keeps the earliest pages in
 * memory.
 */
void
node_reserve(SideIndex *side, uint64 count)
{
	Store *store = &side->store;

	store_reserve(store, AREA_NODES, count);
	store_reserve(store, AREA_DETAILS, store->areas[AREA_NODES].capacity);
	columns_reserve(side, store->areas[AREA_NODES].capacity);
	sketches_reserve(side, store->areas[AREA_NODES].capacity);
}

/* Write what must be there before the node is. */
static void
write_details(SideIndex *side, uint32 slot, const Entry *entry)
{
	store_write(&side->store, AREA_DETAILS, slot, stored_details(side, entry));
	if (node_has_row(entry->node))
		columns_write(side, slot, &entry->keys);
	sketches_write(side, slot, &entry->code);
}

/* Write a node into a slot that no other process can be writing. */
void
node_write(SideIndex *side, uint32 slot, const Entry *entry)
{
	write_details(side, slot, entry);
	store_write(&side->store, AREA_NODES, slot, stored_node(side, entry));
	side->last_written = slot;
}

/*
 * Write a node into any free slot, and return the slot.  Holding the slot's page keeps other
 * inserters off it until the node is whole.  The caller holds no page.
 */
uint32
node_add(SideIndex *side, const Entry *entry)
{
	Store *store = &side->store;
	uint32 slot;
	PageEdit edit;

	for (;;)
	{
		node_reserve(side, 1);
		if (!store_claim(store, AREA_NODES, &slot, &edit))
			node_reserve(side, (uint64) store->areas[AREA_NODES].capacity + 1);
		else if (slot >= store->areas[AREA_DETAILS].capacity || !columns_have_room(side, slot) ||
				 !sketches_have_room(side, slot))
			store_cancel(edit);
		else
			break;
	}
	write_details(side, slot, entry);
	fault_point("insert_details");
	store_commit_slot(store, AREA_NODES, slot, edit, stored_node(side, entry));
	side->last_written = slot;
	fault_point("insert_node");
	return slot;
}

/* Return a copy of a node's fixed header. */
SideNode
node_read(SideIndex *side, uint32 slot)
{
	SideNode node;

	store_read(&side->store, AREA_NODES, slot, 0, &node, sizeof(node));
	return node;
}

/*
 * Mark the row of a node as dead, so that searches need not look for it in the table.  "reclaimed"
 * is Meta.reclaimed from before the caller read the node.  Unless Meta.removed still equals that,
 * VACUUM may have given the slot and the TID to a new row, and nothing is marked.  The TID is
 * compared too, as ivf uses the slot of an insert that stopped half-way again without a VACUUM.
 *
 * The mark is logged, as an unlogged one could reach a standby in a page image and never leave it.
 */
void
node_mark_dead(SideIndex *side, uint32 slot, ItemPointerData tid, int64 reclaimed)
{
	Store *store = &side->store;
	PageEdit edit;
	SideNode *node;

	if (store->meta.removed != reclaimed)
		return;
	edit = store_edit(store, AREA_NODES, slot);
	node = (SideNode *) edit.data;
	store_refresh(store);
	if (store->meta.removed != reclaimed || !node_has_row(node) ||
		!ItemPointerEquals(&node->tid, &tid))
	{
		store_cancel(edit);
		return;
	}
	node->tid.ip_posid |= DEAD_MARK;
	store_commit(edit);
}

/* Mark a node's slot free.  Only VACUUM, or a build that adopts a state, does this. */
void
node_free(SideIndex *side, uint32 slot)
{
	PageEdit edit = store_edit(&side->store, AREA_NODES, slot);

	((SideNode *) edit.data)->kind = NODE_FREE;
	store_commit(edit);
	fault_point("vacuum_free");
}

/* Allocate the bytes of a code. */
Code
code_make(const SideIndex *side)
{
	int8 *bytes = palloc(2 * (Size) side->space.width);

	return (Code){.high = bytes, .low = bytes + side->space.width};
}

/*
 * Hash a whole code.  The digest identifies the vector in any index with the same centre and seed.
 */
uint64
code_digest(const SideIndex *side, const Code *code)
{
	uint64 digest;

	memcpy(&digest, &code->coarse.scale, sizeof(digest));
	digest = hash_bytes_extended((const unsigned char *) code->high, side->space.width, digest);
	return hash_bytes_extended((const unsigned char *) code->low, side->space.width, digest);
}

/* Return the code_digest() of a node that the caller is viewing. */
uint64
node_digest(SideIndex *side, uint32 slot, const SideNode *node)
{
	LocalCode local = {code_make(side)};
	uint64 digest;

	local_code_copy(side, &local, node, slot);
	local_code_complete(side, &local);
	digest = code_digest(side, &local.code);
	pfree(local.code.high);
	return digest;
}

/* Copy the coarse code of a node that the caller is viewing, in order to choose links. */
void
local_code_copy(const SideIndex *side, LocalCode *local, const SideNode *node, uint32 slot)
{
	Code code = node_code(side, node);

	local->code.coarse = code.coarse;
	if (side->packed)
		nibbles_unpack(side->space.width, code.nibbles, &local->code);
	else
		memcpy(local->code.high, code.high, side->space.width);
	local->lacks_low = side->packed ? NO_SLOT : slot;
	local->for_links = true;
}

/* Read the coarse code of the node in a slot. */
void
local_code_load(SideIndex *side, LocalCode *local, uint32 slot)
{
	View view = store_view(&side->store, AREA_NODES, slot);

	local_code_copy(side, local, (const SideNode *) view.data, slot);
	store_release(view);
}

/* Fetch the rest of a local code from the node's details, if that has not been done. */
void
local_code_complete(SideIndex *side, LocalCode *local)
{
	View view;

	if (local->lacks_low == NO_SLOT)
		return;
	view = store_view(&side->store, AREA_DETAILS, local->lacks_low);
	local->code.fine = ((const Details *) view.data)->fine;
	memcpy(local->code.low, ((const Details *) view.data)->low, side->space.width);
	local->lacks_low = NO_SLOT;
	store_release(view);
}

/*
 * Score two fine codes.  "code" is the coarse code of the node in "slot", whose low bytes are read
 * here.  If "slot" is NO_SLOT, "code" must have its low bytes already.
 */
double
node_fine_score(SideIndex *side, LocalCode *local, const Code *code, uint32 slot)
{
	Code whole = *code;
	View view = {NULL, InvalidBuffer};
	double score;

	local_code_complete(side, local);
	if (slot != NO_SLOT)
	{
		view = store_view(&side->store, AREA_DETAILS, slot);
		whole.fine = ((const Details *) view.data)->fine;
		whole.low = ((Details *) view.data)->low;
	}
	score = code_fine_score(local_metric(side, local), side->space.width, &local->code, &whole);
	store_release(view);
	return score;
}
