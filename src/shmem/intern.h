/*
 * intern.h
 *	  Reference-counted byte strings in the shared heap, each stored once.
 *
 * An interned object is a header followed by the bytes that identify it.  The header starts with
 * Interned, and the rest of it is for the caller's own fields, which start out zero.  A zeroed
 * InternTable is empty.  The caller does the locking.
 */
#ifndef PUSHIDX_SHMEM_INTERN_H
#define PUSHIDX_SHMEM_INTERN_H

#include "shmem/shared_map.h"

/* The start of every interned object. */
typedef struct Interned
{
	uint64 hash; /* of the bytes */
	uint32 refcount;
	uint32 header_size; /* the offset of the bytes */
	Size data_size;
} Interned;

/* A set of interned objects. */
typedef struct InternTable
{
	SharedMap objects; /* by hash */
	Size bytes;		   /* memory taken by the objects */
} InternTable;

static inline void *
intern_data(const Interned *object)
{
	return (char *) object + object->header_size;
}

extern dsa_pointer intern_find(const InternTable *table, const void *data, Size size);
extern dsa_pointer intern_acquire(InternTable *table, Size header_size, const void *data,
								  Size size);
extern void intern_release(InternTable *table, dsa_pointer pointer);

extern Size intern_bytes(const InternTable *table);
extern Size intern_growth(const InternTable *table, Size size);

#endif /* PUSHIDX_SHMEM_INTERN_H */
