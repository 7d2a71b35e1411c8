/*
 * shape.h
 *	  Recognizing the queries that want only their nearest few rows.
 */
#ifndef PUSHIDX_PLAN_SHAPE_H
#define PUSHIDX_PLAN_SHAPE_H

#include "nodes/pathnodes.h"

/* The order in which a query wants the rows that come out of its joins and filters. */
typedef struct Shape
{
	List *pathkeys;		  /* of ORDER BY, or of the window */
	List *keys;			  /* the SortGroupClauses of that order */
	SortGroupClause *key; /* the first of them */
	Node *distance;		  /* the key rises with this, or falls if the order is descending */
	bool descending;
	bool ranked; /* do window functions number the rows in that order? */
} Shape;

extern bool shape_read(PlannerInfo *root, Shape *shape);
extern bool shape_find_limit(PlannerInfo *root, const Shape *shape);

extern Node *shape_offset(PlannerInfo *root);
extern Node *shape_rows_needed(PlannerInfo *root);
extern int64 shape_page_size(PlannerInfo *root);

extern Node *shape_subtrahend(Node *expr, double *minuend);
extern bool shape_can_repeat(Node *expr);
extern bool shape_is_volatile(PlannerInfo *root, Node *node);

#endif /* PUSHIDX_PLAN_SHAPE_H */
