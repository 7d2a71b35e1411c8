/*
 * space.h
 *	  How much room a file system has.
 */
#ifndef PUSHIDX_BASE_SPACE_H
#define PUSHIDX_BASE_SPACE_H

typedef struct Space
{
	int64 size; /* in bytes */
	int64 free;
} Space;

/* More than any setting allows, and small enough to compute with. */
#define SPACE_UNLIMITED ((Space){INT64CONST(1) << 56, INT64CONST(1) << 56})

/* The file system that holds this path counts as unlimited if it does not tell. */
extern Space space_at(const char *path);

/* The room for the server's dynamic shared memory segments. */
extern Space space_for_segments(void);

#endif /* PUSHIDX_BASE_SPACE_H */
