/*
 * fold.h
 *	  x
 */
#ifndef PUSHIDX_FILTER_FOLD_H
#define PUSHIDX_FILTER_FOLD_H

#include "live/filter/reads.h"

typedef struct FoldStages
{
	Node *simplified;
	Node *folded;
} FoldStages;

extern Node *fold_freeze(Node *tree, List **frozen, bool replay);
extern bool fold_is_resolved(Node *tree);
extern Node *fold_resolve(Node *tree, Recording *recording, FoldStages *stages);

#endif /* PUSHIDX_FILTER_FOLD_H */
