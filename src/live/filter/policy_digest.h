/*
 * policy_digest.h
 *	  Noticing catalog changes that could alter the result of a policy or subquery.
 *
 * A renewable template holds such results as constants.  The results depend on rows and settings,
 * and also on the "policy inputs": the table's policies, the subscriber's roles, and perhaps text
 * search objects.  The template keeps a "policy digest" of the inputs that it used, and the decoder
 * compares that with the catalog.  Without this, rows would still be sent under a policy that had
 * been replaced, or to a role that had lost a membership.  The functions and types that were used
 * are known only afterwards, and are covered by a premise.
 *
 * Except for policy_add_code_premise(), these functions lock no user's table, and work under a
 * historic snapshot.
 */
#ifndef PUSHIDX_FILTER_POLICY_DIGEST_H
#define PUSHIDX_FILTER_POLICY_DIGEST_H

#include "utils/rel.h"

#include "live/filter/reads.h"
#include "live/filter/table.h"

/* Two digests of the same inputs. */
typedef struct PolicyDigest
{
	uint64 stored; /* goes into Template.stored_digest, so what it covers must not change */
	uint64 exact;  /* of just what can alter a result, and so the one to compare */
} PolicyDigest;

/*
 * A digest for each group of inputs.  The group "own" always goes into the policy digest, and the
 * USES_* flags select the other groups.
 */
typedef struct PolicyInputs
{
	PolicyDigest own;	/* of the table and the role */
	uint64 functions;	/* of all of them; stored */
	uint64 definitions; /* of all objects, to tell whether one changed during an evaluation */
	PolicyDigest roles; /* all roles and their memberships */
	uint64 role_names;
	uint64 text_search;
} PolicyInputs;

extern PolicyInputs policy_read_inputs(const TableInfo *table, Oid role, int uses);
extern PolicyDigest policy_digest(PolicyInputs inputs, int uses);
extern List *policy_add_code_premise(List *premises, const Recording *recording);
extern bool policy_code_is_unchanged(const PolicyInputs *inputs);

/*
 * policy_digest() adds this to the stored digest of all functions.  It is zero except while
 * durable/update.c reproduces a digest of version 0.1.0, which covered pushidx's own functions too.
 */
extern uint64 policy_functions_shift;

#endif /* PUSHIDX_FILTER_POLICY_DIGEST_H */
