/*
 * exact.c
 *	  The "exact" method, which has nodes and nothing more.
 *
 * Its codes are not rotated, so their elements are the vector's own.  The method's part of a node
 * is its Checkpoints, which bound what the rest of a comparison can add, and so can end it early.
 */
#include "postgres.h"

#include "vector/index/progress.h"
#include "vector/index/state.h"
#include "vector/index/vacuum.h"

static Size
lay_out(SideIndex *side)
{
	return sizeof(Checkpoints);
}

/*
 * Store the vectors in consecutive slots.  An ivf index with nothing to fit is built by this too.
 */
static void
build(SideIndex *side, BuildInput *input)
{
	Entry *entry = entry_make(side);
	const float *vector;
	ItemPointerData tid;

	node_reserve(side, input->counts.vectors);
	progress_enter_phase(PHASE_STORING, input->counts.vectors);
	input_rewind(input, true);
	for (uint32 slot = 0; (vector = input_next(input, &tid)) != NULL; slot++)
	{
		entry_fill(side, entry, &tid, vector, &input->keys);
		node_write(side, slot, entry);
		progress_report(slot + 1);
	}
	store_skip_used(&side->store, AREA_NODES, input->counts.vectors);
}

static void
insert(SideIndex *side, Entry *entry, const float *vector)
{
	(void) node_add(side, entry);
}

static void
annotate(const SideIndex *side, SideNode *node, const float *vector)
{
	code_checkpoints(vector, side->space.dims, node_own_part(node));
}

static Bounds
bound(const SideIndex *side, const Target *target, const SideNode *node, double limit)
{
	Code code = node_code(side, node);

	return code_bounds_early(&side->space, target, &code, node_own_part(node), limit);
}

const SideMethod exact_method = {
	.name = "exact",
	.stable_from = PG_INT64_MAX,
	.state = &plain_state_method,
	.lay_out = lay_out,
	.build = build,
	.insert = insert,
	.reclaim = side_reclaim_slots,
	.annotate = annotate,
	.bound = bound,
};
