/*
 * fingerprint.c
 *	  A digest of what a side index knows, wherever its rows and nodes happen to lie.
 *
 * A node is named by the digest of its code.  Each fact about such names is hashed by itself,
 * and the hashes are added up, so that neither TIDs nor slots nor the order of reading matter.
 */
#include "postgres.h"

#include "common/hashfn.h"

#include "vector/index/side_index.h"
#include "vector/math/hash.h"

typedef struct Naming
{
	uint64 *digests; /* zero for a slot that is not a live part of the index */
	uint32 count;
	uint64 rows;
} Naming;

static bool
name_node(SideIndex *side, uint32 slot, const void *data, void *arg)
{
	Naming *naming = arg;
	const SideNode *node = data;

	if (slot >= naming->count)
		return false;
	if (node->kind != NODE_DOOMED)
		naming->digests[slot] = node_digest(side, slot, node);
	if (ItemPointerIsValid(&node->tid))
		naming->rows += naming->digests[slot];
	return true;
}

uint64
side_fingerprint(SideIndex *side)
{
	const Space *space = &side->space;
	Naming naming = {.count = side->store.areas[AREA_NODES].capacity};
	uint64 digest = space->seed;

	naming.digests =
		palloc_extended(naming.count * sizeof(uint64), MCXT_ALLOC_HUGE | MCXT_ALLOC_ZERO);
	side_walk(side, AREA_NODES, 0, side->code_offset + space->width, name_node, &naming);

	digest = seed_draw(digest, side->store.meta.method);
	digest = seed_draw(digest, space->metric);
	digest = seed_draw(digest, space->dims);
	if (space->centre != NULL)
		digest = hash_bytes_extended((const unsigned char *) space->centre,
									 (int) (space->dims * sizeof(float)), digest);
	digest = seed_draw(digest, side_count_odd_rows(side, ODD_ZERO));
	digest = seed_draw(digest, naming.rows);
	if (side->method->fingerprint != NULL && space->dims > 0)
		digest = seed_draw(digest, side->method->fingerprint(side, naming.digests, naming.count));
	pfree(naming.digests);
	return digest;
}
