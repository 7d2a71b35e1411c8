/*
 * fingerprint.c
 *	  fingerprint(): a digest of what a side index knows, wherever its rows and nodes happen to lie.
 *
 * A node is identified by the digest of its code.  Each fact about such digests is hashed by
 * itself, and the hashes are added up, so that neither TIDs nor slots nor the order of reading
 * matter.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "utils/builtins.h"

#include "vector/am/opened.h"
#include "vector/index/census.h"
#include "vector/index/node.h"
#include "vector/math/hash.h"

/* The digests of an index's nodes. */
typedef struct NodeDigests
{
	uint64 *digests; /* by slot; zero for one that is free or half-dead */
	uint32 count;
	uint64 rows; /* the sum of the digests of the nodes that have a row */
} NodeDigests;

PG_FUNCTION_INFO_V1(pushidx_fingerprint);

/* Record a node's digest.  Stops the walk at slots that were added after it began. */
static bool
digest_node(SideIndex *side, uint32 slot, const void *data, void *arg)
{
	NodeDigests *nodes = arg;
	const SideNode *node = data;

	if (slot >= nodes->count)
		return false;
	if (node->kind != NODE_HALF_DEAD)
		nodes->digests[slot] = node_digest(side, slot, node);
	if (node_has_row(node))
		nodes->rows += nodes->digests[slot];
	return true;
}

/*
 * Hash the index's seed, method, metric, dimensions, centre and rows, and the method's own
 * structure.
 */
static uint64
side_fingerprint(SideIndex *side)
{
	const Space *space = &side->space;
	NodeDigests nodes = {.count = side->store.areas[AREA_NODES].capacity};
	uint64 digest = space->seed;

	nodes.digests =
		palloc_extended(nodes.count * sizeof(uint64), MCXT_ALLOC_HUGE | MCXT_ALLOC_ZERO);
	side_walk(side, AREA_NODES, 0, side->code_offset + space->width, digest_node, &nodes);

	digest = seed_draw(digest, side->store.meta.method);
	digest = seed_draw(digest, space->metric);
	digest = seed_draw(digest, space->dims);
	if (space->centre != NULL)
		digest = hash_bytes_extended((const unsigned char *) space->centre,
									 (int) (space->dims * sizeof(float)), digest);
	digest = seed_draw(digest, side_count_odd_rows(side, ODD_ZERO));
	digest = seed_draw(digest, nodes.rows);
	if (side->method->fingerprint != NULL && space->dims > 0)
		digest = seed_draw(digest, side->method->fingerprint(side, nodes.digests, nodes.count));
	pfree(nodes.digests);
	return digest;
}

Datum
pushidx_fingerprint(PG_FUNCTION_ARGS)
{
	Opened opened = opened_begin(fcinfo);
	uint64 digest = side_fingerprint(opened.side);

	opened_end(opened);
	PG_RETURN_TEXT_P(cstring_to_text(psprintf("%016llx", (unsigned long long) digest)));
}
