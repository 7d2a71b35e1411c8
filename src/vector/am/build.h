/*
 * build.h
 *	  Building an index from its table: by fitting, or by adopting a saved state.
 */
#ifndef PUSHIDX_AM_BUILD_H
#define PUSHIDX_AM_BUILD_H

#include "access/amapi.h"

extern IndexBuildResult *build_index(Relation heap, Relation index, struct IndexInfo *info);
extern void build_empty_index(Relation index);

#endif /* PUSHIDX_AM_BUILD_H */
