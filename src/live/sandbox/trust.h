/*
 * trust.h
 *	  Rating how much protection it takes to evaluate an expression or to print a type.
 *
 * The "trust" of an expression says what its code could do, and so whether it needs the sandbox and
 * as whom it must run.  Despite the name, a higher value means that the code is trusted less.
 * Anything that this module does not recognize gets the highest value.
 */
#ifndef PUSHIDX_SANDBOX_TRUST_H
#define PUSHIDX_SANDBOX_TRUST_H

#include "nodes/nodes.h"

#include "live/sandbox/sandbox.h"

/*
 * The values rise with the protection needed, so Max() combines two.  The values go into
 * Template.stored_digest, so they must not change.
 */
typedef enum Trust
{
	TRUST_SAFE,		 /* can neither fail nor take long: needs no sandbox */
	TRUST_BUILTIN,	 /* can fail, but does the same for every role */
	TRUST_EXTENSION, /* C code that is not the server's: runs as the subscriber */
	TRUST_PROCEDURAL /* users' own code, which may call any function by name */
} Trust;

extern Trust trust_expression(Node *expr);
extern Trust trust_json_output(Oid type);
extern Trust trust_with_leakproof(Node *expr);
extern bool trust_is_discreet(Node *expr);
extern Node *trust_discreet_part(Node *filter);

#endif /* PUSHIDX_SANDBOX_TRUST_H */
