/*
 * trust.h
 *	  How much care it takes to evaluate an expression or to print a type.
 */
#ifndef PUSHIDX_SANDBOX_TRUST_H
#define PUSHIDX_SANDBOX_TRUST_H

#include "nodes/pg_list.h"

#include "live/sandbox/sandbox.h"

/* In rising order of care, so that Max() combines two. */
typedef enum Trust
{
	TRUST_SAFE,		 /* can neither fail nor take long: needs no sandbox */
	TRUST_BUILTIN,	 /* can fail, but does the same for every role */
	TRUST_EXTENSION, /* compiled code that is not the server's: runs as the subscriber */
	TRUST_PROCEDURAL /* users' own code, which may call any function by name */
} Trust;

extern Trust trust_expression(Node *expr);
extern Trust trust_json_output(Oid type);

/* With every LEAKPROOF built-in function taken as safe.  Only for Template.stored_digest. */
extern Trust trust_with_leakproof(Node *expr);

/* A condition that the filter implies, and that may be computed for rows its author cannot see. */
extern Node *trust_discreet_part(Node *filter);

#endif /* PUSHIDX_SANDBOX_TRUST_H */
