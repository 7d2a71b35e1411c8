/*
 * helper.h
 *	  Replacing a call of an SQL function that reads tables with a condition on its arguments.
 *
 * A "helper" is a function such as is_member(room).  The planner inlines none that has a subquery,
 * is SECURITY DEFINER or has a SET clause.  Here the subqueries of its body are run once for all
 * arguments, which leaves a condition such as room = ANY ('{7,9}').
 */
#ifndef PUSHIDX_LOOKUP_HELPER_H
#define PUSHIDX_LOOKUP_HELPER_H

#include "nodes/primnodes.h"

/* Evaluates all that it can of a body, in which the unknown arguments are Vars. */
typedef Node *(*HelperFold)(Node *body, void *arg);

/* One call that is to be inlined. */
typedef struct HelperCall
{
	FuncExpr *call;
	bool is_qual; /* may false stand for NULL in the result? */
	HelperFold fold;
	void *arg;

	Node *result;		/* NULL if the call cannot be inlined */
	bool as_other_role; /* do the result's constants come from what another role has read? */
} HelperCall;

extern bool helper_is_candidate(Node *node);
extern void helper_inline(HelperCall *helper);

#endif /* PUSHIDX_LOOKUP_HELPER_H */
