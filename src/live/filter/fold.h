/*
 * fold.h
 *	  Evaluating the parts of a filter or policy that do not depend on the row.
 *
 * To "fold" a tree is to replace each largest such part with its value.  This is done as the
 * subscriber, in their session or in a worker that has assumed their claims.  There are two passes:
 *
 * - To "freeze" is to fold the parts that read neither a table nor the clock, such as
 *   current_setting('x'), once and for good.  The values are saved, and reused whenever the text is
 *   parsed again.  Only filters are frozen, because a policy must always mean what it would in a
 *   new SELECT.
 * - To "resolve" is to fold all that is left, including subqueries, while recording what the values
 *   depend on.  It is repeated whenever they may have changed.
 */
#ifndef PUSHIDX_FILTER_FOLD_H
#define PUSHIDX_FILTER_FOLD_H

#include "live/filter/reads.h"
#include "live/sandbox/sandbox.h"

/* A tree before and after its parts were evaluated.  Their conjuncts correspond one to one. */
typedef struct FoldStages
{
	Node *simplified;
	Node *folded;
} FoldStages;

/* For fold_refreeze(): a filter with its former parameters, and the values frozen for it. */
typedef struct FormerFilter
{
	Node *tree; /* NULL if no value is to be kept */
	List *frozen;
} FormerFilter;

extern Node *fold_prepare(Node *tree);
extern Node *fold_freeze(Node *tree, List **frozen, bool replay);
extern Node *fold_refreeze(Node *tree, FormerFilter former, List **frozen, List **settings);
extern Node *fold_resolve(Node *tree, Recording *recording, FoldStages *stages);

/* The steps of fold_resolve(), for the conditions that it leaves open. */
extern bool fold_note(Node *part, Recording *recording);
extern void fold_record(Recording *recording, SandboxBody body, void *arg);
extern void fold_check_calls(const Calls *calls);

#endif /* PUSHIDX_FILTER_FOLD_H */
