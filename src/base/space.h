/*
 * space.h
 *	  How much room a file system has.
 */
#ifndef PUSHIDX_BASE_SPACE_H
#define PUSHIDX_BASE_SPACE_H

/* The total size of a file system, and how much of it is still available. */
typedef struct Space
{
	int64 size; /* in bytes */
	int64 free;
} Space;

/* More than any setting allows, and small enough to compute with. */
#define SPACE_UNLIMITED ((Space){INT64CONST(1) << 56, INT64CONST(1) << 56})

extern Space space_at(const char *path);
extern Space space_for_segments(void);

#endif /* PUSHIDX_BASE_SPACE_H */
