/*
 * space.c
 *	  How much room a file system has.
 */
#include "postgres.h"

#include <sys/statvfs.h>

#include "storage/dsm_impl.h"

#include "base/fault.h"
#include "base/space.h"

/* Where Linux keeps POSIX shared memory.  Other systems have no such directory. */
#define POSIX_SEGMENT_DIRECTORY "/dev/shm"

/* Returns the room in the file system that holds this path, or SPACE_UNLIMITED if it is unknown. */
Space
space_at(const char *path)
{
	struct statvfs status;

	if (statvfs(path, &status) != 0 || status.f_blocks == 0)
		return SPACE_UNLIMITED;
	return (Space){(int64) status.f_blocks * status.f_frsize,
				   (int64) status.f_bavail * status.f_frsize};
}

/* Returns the room for the server's dynamic shared memory segments. */
Space
space_for_segments(void)
{
	int64 preallocated = (int64) min_dynamic_shared_memory * 1024 * 1024;
	Space space = SPACE_UNLIMITED;

	if (dynamic_shared_memory_type == DSM_IMPL_POSIX)
		space = space_at(POSIX_SEGMENT_DIRECTORY);
	else if (dynamic_shared_memory_type == DSM_IMPL_MMAP)
		space = space_at(PG_DYNSHMEM_DIR);
	return (Space){space.size + preallocated,
				   fault_is_set("full_shm") ? 0 : space.free + preallocated};
}
