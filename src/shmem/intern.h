/*
 * intern.h
 *	  Reference-counted byte strings in the shared heap, each stored once.
 *
 * An interned object is a header, which starts with Interned and is zeroed for
 * its user's own fields, followed by the bytes that identify it.  A zeroed
 * InternTable is empty, and the caller locks.
 */
#ifndef PUSHIDX_SHMEM_INTERN_H
#define PUSHIDX_SHMEM_INTERN_H

#include "shmem/shared_map.h"

typedef struct Interned
{
	uint64 hash;
	uint32 refcount;
	uint32 header_size;
	Size data_size;
} Interned;

typedef struct InternTable
{
	SharedMap objects; /* by hash */
	Size bytes;		   /* of the objects */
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
