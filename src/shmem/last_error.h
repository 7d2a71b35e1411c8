/*
 * last_error.h
 *	  A worker's latest trouble, as the workers view shows it.
 */
#ifndef PUSHIDX_SHMEM_LAST_ERROR_H
#define PUSHIDX_SHMEM_LAST_ERROR_H

#include "mb/pg_wchar.h"

/* A value, so that it can be made first and then assigned under a spinlock. */
typedef struct LastError
{
	char message[256];
} LastError;

static inline LastError
last_error_make(const char *message)
{
	LastError error = {{0}};

	memcpy(error.message, message,
		   pg_mbcliplen(message, (int) strlen(message), sizeof(error.message) - 1));
	return error;
}

static inline bool
last_error_is_set(const LastError *error)
{
	return error->message[0] != '\0';
}

#endif /* PUSHIDX_SHMEM_LAST_ERROR_H */
