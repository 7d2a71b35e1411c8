/*
 * local.h
 *	  Memory contexts and hash tables in a process's own memory, with the usual options.
 */
#ifndef PUSHIDX_BASE_LOCAL_H
#define PUSHIDX_BASE_LOCAL_H

#include "utils/hsearch.h"
#include "utils/memutils.h"

/* Create a context of the default sizes under the current one.  The name must be a literal. */
#define CHILD_CONTEXT(name)                                                                        \
	AllocSetContextCreate(CurrentMemoryContext, name, ALLOCSET_DEFAULT_SIZES)

/* Likewise, but the context lasts until it is deleted or the process exits. */
#define TOP_CONTEXT(name) AllocSetContextCreate(TopMemoryContext, name, ALLOCSET_DEFAULT_SIZES)

/* Create a hash table under a context.  Keys are compared as bytes, and "size" is only a hint. */
#define HASH_CREATE(name, size, Key, Entry, context)                                               \
	hash_create(name, size,                                                                        \
				&(HASHCTL){.keysize = sizeof(Key), .entrysize = sizeof(Entry), .hcxt = (context)}, \
				HASH_ELEM | HASH_BLOBS | HASH_CONTEXT)

/* Loop over a hash table, declaring "var".  The body must neither "break" nor "return". */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define foreach_hash_entry(Entry, var, table)                                                      \
	for (HASH_SEQ_STATUS var##__scan,                                                              \
		 *var##__open = (hash_seq_init(&var##__scan, table), &var##__scan);                        \
		 var##__open != NULL; var##__open = NULL)                                                  \
		for (Entry * var; (var = hash_seq_search(var##__open)) != NULL;)
/* NOLINTEND(bugprone-macro-parentheses) */

#endif /* PUSHIDX_BASE_LOCAL_H */
