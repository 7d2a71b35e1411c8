/*
 * policy_digest.h
 *	  The inputs on which a role sees a table: its policies, and noticing when they change.
 */
#ifndef PUSHIDX_FILTER_POLICY_DIGEST_H
#define PUSHIDX_FILTER_POLICY_DIGEST_H

#include "utils/rel.h"

#include "live/filter/table.h"

/* The inputs hold while both parts stay the same. */
typedef struct PolicyDigest
{
	uint64
		stored;	  /* part of a stored format, so nothing may be added; see Template.stored_digest */
	uint64 exact; /* what that misses */
} PolicyDigest;

/* Digests of all but rows that the outcome of policies and subqueries can depend on. */
typedef struct PolicyInputs
{
	PolicyDigest own; /* of the table and the role */
	PolicyDigest functions;
	PolicyDigest roles;
	uint64 role_names;
	uint64 types;
	uint64 text_search;
} PolicyInputs;

/* These lock no user's table, and work under a historic snapshot. */
extern PolicyInputs policy_read_inputs(const TableInfo *table, Oid role, int uses);
extern PolicyDigest policy_digest(PolicyInputs inputs, int uses);

/* policy_digest() adds this to the stored digest of all functions, to see what 0.1.0 made of it. */
extern uint64 policy_functions_shift;

#endif /* PUSHIDX_FILTER_POLICY_DIGEST_H */
