/*
 * gist_nan.h
 *	  Keeping a stored NaN from hiding other points from a GiST scan.
 */
#ifndef PUSHIDX_PREDICATE_GIST_NAN_H
#define PUSHIDX_PREDICATE_GIST_NAN_H

extern void gist_nan_init(void);

extern void gist_nan_correct_scans(void);

#endif /* PUSHIDX_PREDICATE_GIST_NAN_H */
