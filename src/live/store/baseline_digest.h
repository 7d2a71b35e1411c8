/*
 * baseline_digest.h
 *	  The digest by which a baseline tells whether a row has changed.
 *
 * A refresh computes it from the row that it prints, and a durable channel from the event that it
 * stores.  It depends on the byte order, so it is never dumped.
 */
#ifndef PUSHIDX_STORE_BASELINE_DIGEST_H
#define PUSHIDX_STORE_BASELINE_DIGEST_H

#include "common/hashfn.h"

typedef struct RowDigest128
{
	uint64 halves[2];
} RowDigest128;

/* Return the digest of a row's JSON text. */
static inline RowDigest128
baseline_digest(const char *json, int length)
{
	uint64 first = hash_bytes_extended((const unsigned char *) json, length, 1);

	return (RowDigest128){
		{first, hash_bytes_extended((const unsigned char *) json, length, ~first)}};
}

#endif /* PUSHIDX_STORE_BASELINE_DIGEST_H */
