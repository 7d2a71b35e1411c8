/*
 * doubt.c
 *	  Which of the nodes that a method has found may be the nearest, when the codes are packed.
 */
#include "postgres.h"

#include "base/settings.h"
#include "vector/math/nibbles.h"
#include "vector/search/doubt.h"

/* The horizon lies this many standard errors short of the nodes that are left out. */
#define HORIZON_ERRORS 1.5

/* Return the estimate for a node that has been found. */
static Estimate
estimate(SideIndex *side, const Target *target, Scored item)
{
	SideNode node = node_read(side, item.slot);

	return nibbles_estimate(&side->space, &target->code, &node.coarse, item.score);
}

/*
 * Return by how many standard errors a node must be worse than the last row wanted.  The more nodes
 * are tied for each such row, the more that row owes its place to luck.
 */
static double
errors_allowed(double tied)
{
	return sqrt(-2 * log(Max(1 - setting_target_recall, 1e-6))) + log(tied) / 2;
}

/* Return how far to look, if so many nodes are in doubt.  Their errors may differ. */
static int
reach(int count)
{
	return count + count / 4 + 2;
}

/* Measure the doubt about the first "wanted" of these nodes, which are sorted by score. */
Doubt
doubt_measure(SideIndex *side, const Target *target, const Scored *found, int count, int64 wanted)
{
	int first = (int) Min(wanted, count);
	Doubt doubt = {first, false, -INFINITY};
	Estimate last;
	double errors = errors_allowed(1);

	if (first == 0)
		return doubt;
	last = estimate(side, target, found[first - 1]);
	for (int i = first; i < Min(count, reach(doubt.count)); i++)
	{
		Estimate next = estimate(side, target, found[i]);

		if (next.score - last.score <= errors * Max(next.spread, last.spread))
		{
			doubt.count = i + 1;
			errors = errors_allowed((double) doubt.count / first);
		}
	}
	doubt.is_closed = reach(doubt.count) <= count;
	doubt.horizon = code_distance_of_score(&side->space, target,
										   last.score + (errors - HORIZON_ERRORS) * last.spread);
	return doubt;
}
