/*
 * policy_digest.h
 *	  Noticing catalog changes that could alter the result of a policy or subquery.
 *
 * A renewable template holds such results as constants.  The results depend on rows and settings,
 * and also on the "policy inputs": the table's policies, the subscriber's roles, and perhaps
 * functions, types and text search objects.  The template keeps a "policy digest" of the inputs
 * that it used, and the decoder compares that with the catalog.  Without this, rows would still be
 * sent under a policy that had been replaced, or to a role that had lost a membership.
 *
 * These functions lock no user's table, and work under a historic snapshot.
 */
#ifndef PUSHIDX_FILTER_POLICY_DIGEST_H
#define PUSHIDX_FILTER_POLICY_DIGEST_H

#include "utils/rel.h"

#include "live/filter/table.h"

/*
 * The inputs are unchanged while both parts stay the same.  The first part goes into
 * Template.stored_digest, so nothing may be added to what it covers.
 */
typedef struct PolicyDigest
{
	uint64 stored;
	uint64 exact; /* covers what "stored" misses, and is never stored */
} PolicyDigest;

/*
 * A digest for each group of inputs.  The group "own" always goes into the policy digest, and the
 * USES_* flags select the other groups.
 */
typedef struct PolicyInputs
{
	PolicyDigest own; /* of the table and the role */
	PolicyDigest functions;
	PolicyDigest roles; /* all roles and their memberships */
	uint64 role_names;
	uint64 types;
	uint64 text_search;
} PolicyInputs;

extern PolicyInputs policy_read_inputs(const TableInfo *table, Oid role, int uses);
extern PolicyDigest policy_digest(PolicyInputs inputs, int uses);

/*
 * policy_digest() adds this to the stored digest of all functions.  It is zero except while
 * durable/update.c reproduces a digest of version 0.1.0, which covered pushidx's own functions too.
 */
extern uint64 policy_functions_shift;

#endif /* PUSHIDX_FILTER_POLICY_DIGEST_H */
