/*
 * support.h
 *	  The planner support that overlap(), within() and near() have in common.
 *
 * Each of these predicates takes two operands, in either order, and a threshold.  Each implies some
 * ordinary conditions on one operand, which an index can use and the planner can estimate.
 */
#ifndef PUSHIDX_PREDICATE_SUPPORT_H
#define PUSHIDX_PREDICATE_SUPPORT_H

#include "nodes/primnodes.h"
#include "nodes/supportnodes.h"

/* A call of a predicate, with one of its operands taken as the indexed column. */
typedef struct Match
{
	Oid collation;
	Node *column;
	Node *other;
	Node *threshold;
	const SupportRequestIndexCondition *request; /* NULL if it is only for an estimate */
} Match;

/* What the planner support needs to know of one predicate. */
typedef struct Predicate
{
	List *(*imply)(const Match *match); /* OpExprs with the column on their left */
	double selectivity;					/* where there is no constant to go by */

	/*
	 * A cast that only widens a column would hide the column from its indexes.  uncast(), which may
	 * be NULL, returns an operand without such a cast.  The call then goes to the SQL function
	 * named by uncast_function, which takes operands of differing types.
	 */
	Node *(*uncast)(Node *operand);
	const char *uncast_function;
} Predicate;

extern Node *support_answer(const Predicate *predicate, Node *request);

extern Node *support_call(const Match *match, const char *name, Oid type, List *args);
extern Expr *support_condition(const Match *match, Oid opno, Node *value);

#endif /* PUSHIDX_PREDICATE_SUPPORT_H */
