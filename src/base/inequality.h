/*
 * inequality.h
 *	  Reading a comparison of floats, such as "distance < radius", whichever way it is written.
 */
#ifndef PUSHIDX_BASE_INEQUALITY_H
#define PUSHIDX_BASE_INEQUALITY_H

#include "nodes/nodes.h"

typedef struct Inequality
{
	Node *lesser;
	Node *greater;
	bool strict;
} Inequality;

/* False unless it is <, <=, > or >=, with a float8 on one side and any float on the other. */
extern bool inequality_read(Node *clause, Inequality *inequality);

#endif /* PUSHIDX_BASE_INEQUALITY_H */
