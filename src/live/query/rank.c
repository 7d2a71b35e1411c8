/*
 * rank.c
 *	  Giving the rows of an ordered result their ranks, while changing as few as possible.
 *
 * The longest sequence of unchanged rows whose old ranks still rise keeps them.  Every other row
 * gets a rank between those of its neighbours.  Where a gap has become too narrow for that, a
 * stretch of rows around it is spread out evenly.  The stretch is doubled until it has plenty of
 * room, so that many more rows can enter before the next renumbering.
 */
#include "postgres.h"

#include <math.h>

#include "miscadmin.h"

#include "live/query/rank.h"

/*
 * Two ranks differ by at least this share of their size, so that 15 digits tell them apart.  A
 * renumbering leaves SPARE_ROOM times as much.
 */
#define MIN_GAP 0x1p-45
#define SPARE_ROOM 0x1p20

/* Set to NaN all ranks but those of one longest rising subsequence. */
static void
keep_rising(float8 *ranks, int count)
{
	int *ends = palloc_extended(count * sizeof(int), MCXT_ALLOC_HUGE); /* by a sequence's length */
	int *previous = palloc_extended(count * sizeof(int), MCXT_ALLOC_HUGE);
	int longest = 0;
	int kept;

	for (int i = 0; i < count; i++)
	{
		int low = 0;
		int high = longest;

		if (isnan(ranks[i]))
			continue;
		while (low < high)
		{
			int middle = low + (high - low) / 2;

			if (ranks[ends[middle]] < ranks[i])
				low = middle + 1;
			else
				high = middle;
		}
		previous[i] = low > 0 ? ends[low - 1] : -1;
		ends[low] = i;
		longest = Max(longest, low + 1);
	}

	kept = longest > 0 ? ends[longest - 1] : -1;
	for (int i = count - 1; i >= 0; i--)
	{
		if (i == kept)
			kept = previous[i];
		else
			ranks[i] = NAN;
	}
}

/*
 * Rank the rows that lie strictly between two positions, each of which has a rank or is just off
 * an end of the array.  Returns false, with nothing changed, if they would be closer than "gap".
 */
static bool
spread(float8 *ranks, int count, int low, int high, float8 gap)
{
	float8 step = 1;
	float8 start = low >= 0 ? ranks[low] : high < count ? floor(ranks[high]) - (high - low) : 0;

	if (low >= 0 && high < count)
	{
		step = (ranks[high] - start) / (high - low);
		if (step < gap * fmax(fmax(fabs(start), fabs(ranks[high])), 1))
			return false;
	}
	else
		start = ceil(start);
	for (int i = low + 1; i < high; i++)
		ranks[i] = start + step * (i - low);
	return true;
}

/* Return the first position from this one on that has a rank, or else "count". */
static int
next_ranked(const float8 *ranks, int count, int position)
{
	while (position < count && isnan(ranks[position]))
		position++;
	return Min(position, count);
}

/*
 * Set to NaN the ranks that have to change.  A row that is edited costs an event whatever its rank,
 * so the other rows choose first, and an edited row keeps its rank only where that still fits.
 */
static void
choose_kept(float8 *ranks, const bool *edited, int count)
{
	float8 *old = memcpy(palloc_extended(count * sizeof(float8), MCXT_ALLOC_HUGE), ranks,
						 count * sizeof(float8));
	float8 last = -INFINITY;

	for (int i = 0; i < count; i++)
		ranks[i] = edited[i] ? NAN : ranks[i];
	keep_rising(ranks, count);
	for (int i = 0, next = -1; i < count; i++)
	{
		if (next < i)
			next = next_ranked(ranks, count, i);
		if (edited[i] && old[i] > last && (next == count || old[i] < ranks[next]))
			ranks[i] = old[i];
		last = isnan(ranks[i]) ? last : ranks[i];
	}
}

/*
 * "ranks" has the rows' old ranks in their new order, with NaN for new rows.  Make it rise.
 * "edited" says which rows have changed apart from their place.
 */
void
rank_assign(float8 *ranks, const bool *edited, int count)
{
	choose_kept(ranks, edited, count);
	for (int i = 0; i < count; i++)
	{
		int low = i - 1;
		int high = next_ranked(ranks, count, i);
		float8 gap = MIN_GAP;

		CHECK_FOR_INTERRUPTS();
		while (high > i && !spread(ranks, count, low, high, gap))
		{
			int half = (high - low + 1) / 2;

			low = Max(low - half, -1);
			high = next_ranked(ranks, count, high + half);
			gap = MIN_GAP * SPARE_ROOM;
		}
		i = high;
	}
}
