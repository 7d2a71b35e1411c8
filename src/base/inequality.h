/*
 * inequality.h
 *	  Reading a comparison of floats, such as "distance < radius", whichever way it is written.
 */
#ifndef PUSHIDX_BASE_INEQUALITY_H
#define PUSHIDX_BASE_INEQUALITY_H

#include "nodes/nodes.h"

/* "lesser < greater" if it is strict, and otherwise "lesser <= greater". */
typedef struct Inequality
{
	Node *lesser;
	Node *greater;
	bool strict;
} Inequality;

extern bool inequality_read(Node *clause, Inequality *inequality);

#endif /* PUSHIDX_BASE_INEQUALITY_H */
