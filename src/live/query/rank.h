/*
 * rank.h
 *	  Giving the rows of an ordered result their ranks, while changing as few as possible.
 */
#ifndef PUSHIDX_QUERY_RANK_H
#define PUSHIDX_QUERY_RANK_H

extern void rank_assign(float8 *ranks, const bool *edited, int count);

#endif /* PUSHIDX_QUERY_RANK_H */
