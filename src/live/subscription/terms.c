/*
 * terms.c
 *	  All that decides the result of a live query or of a filter, in local and in shared memory.
 */
#include "postgres.h"

#include "lib/stringinfo.h"

#include "base/compat.h"
#include "base/pack.h"
#include "live/catalog/premise.h"
#include "live/subscription/terms.h"
#include "shmem/database.h"
#include "shmem/intern.h"

/* How TERMS_OPTIONS begins.  The lists of the key and the names follow. */
typedef struct PackedOptions
{
	int64 pace;
	Oid role;
	uint32 has_key; /* as wide as this, so that the struct has no padding */
} PackedOptions;

static Interned *
part_of(const QueryTerms *terms, TermsPart part)
{
	return shmem_address(terms->parts[part]);
}

/* Return a copy of TERMS_PARAMS, TERMS_SETTINGS or TERMS_CLAIMS. */
List *
terms_read_strings(const QueryTerms *terms, TermsPart part)
{
	const char *cursor = intern_data(part_of(terms, part));

	return pack_next_strings(&cursor);
}

/* Copy the parts that the alteration of a filter replaces to a source. */
void
terms_read_alterable(const QueryTerms *terms, SelectSource *source)
{
	const char *frozen = intern_data(part_of(terms, TERMS_FROZEN));

	source->params = terms_read_strings(terms, TERMS_PARAMS);
	source->claims = terms_read_strings(terms, TERMS_CLAIMS);
	source->frozen = pack_next_strings(&frozen);
	source->renewable = *frozen != 0;
}

/* Return a local copy of terms that have all their parts. */
SelectSource
terms_read(const QueryTerms *terms)
{
	const PackedOptions *options = intern_data(part_of(terms, TERMS_OPTIONS));
	const Interned *premises = part_of(terms, TERMS_PREMISES);
	const char *key = (const char *) (options + 1);
	char *copy = memcpy(palloc(premises->data_size), intern_data(premises), premises->data_size);
	SelectSource source = {.text = pstrdup(intern_data(part_of(terms, TERMS_TEXT))),
						   .role = options->role,
						   .pace = options->pace,
						   .has_key = options->has_key,
						   .key = pack_next_strings(&key),
						   .settings = terms_read_strings(terms, TERMS_SETTINGS)};

	source.names = pack_next_strings(&key);
	terms_read_alterable(terms, &source);
	for (Size offset = 0; offset < premises->data_size;
		 offset += ((Premise *) (copy + offset))->size)
		source.premises = lappend(source.premises, copy + offset);
	return source;
}

/* Return the Source for a filter's terms.  "template" is the one that it was last resolved to. */
Source
terms_filter_source(const SelectSource *terms, const Template *template)
{
	return (Source){.filter = *terms->text != '\0' ? terms->text : NULL,
					.params = terms->params,
					.former = premises_copy(template_premises(template)),
					.saved = true,
					.renewable = terms->renewable,
					.names = terms->names,
					.frozen = terms->frozen,
					.claims = terms->claims};
}

/* The pace that the subscriber asked for. */
int64
terms_pace(const QueryTerms *terms)
{
	return ((const PackedOptions *) intern_data(part_of(terms, TERMS_OPTIONS)))->pace;
}

/* The bytes of all the parts, as if they were not shared. */
Size
terms_size(const QueryTerms *terms)
{
	Size size = 0;

	for (TermsPart part = 0; part < NUM_TERMS_PARTS; part++)
		if (DsaPointerIsValid(terms->parts[part]))
			size += part_of(terms, part)->data_size;
	return size;
}

/* Append the bytes of one part of a source. */
static void
pack_part(StringInfo bytes, TermsPart part, const SelectSource *source)
{
	PackedOptions options = {source->pace, source->role, source->has_key};

	switch (part)
	{
		case TERMS_TEXT:
			appendBinaryStringInfo(bytes, source->text, strlen(source->text) + 1);
			break;
		case TERMS_PARAMS:
			pack_strings(bytes, source->params);
			break;
		case TERMS_OPTIONS:
			appendBinaryStringInfo(bytes, (const char *) &options, sizeof(options));
			pack_strings(bytes, source->key);
			pack_strings(bytes, source->names);
			break;
		case TERMS_FROZEN:
			pack_strings(bytes, source->frozen);
			appendStringInfoChar(bytes, (char) source->renewable);
			break;
		case TERMS_PREMISES:
			foreach_ptr(const Premise, premise, source->premises)
				appendBinaryStringInfo(bytes, (const char *) premise, premise->size);
			break;
		case TERMS_SETTINGS:
			pack_strings(bytes, source->settings);
			break;
		case TERMS_CLAIMS:
			pack_strings(bytes, source->claims);
			break;
	}
}

/* Put a part in place, taking over the caller's reference to it.  The pointer may be invalid. */
static void
replace_part(QueryTerms *terms, TermsPart part, dsa_pointer pointer)
{
	AssertLockedExclusively();
	if (DsaPointerIsValid(terms->parts[part]))
		intern_release(&database->query_terms, terms->parts[part]);
	terms->parts[part] = pointer;
}

/* Set one part from a source. */
void
terms_set(QueryTerms *terms, TermsPart part, const SelectSource *source)
{
	StringInfoData bytes;

	initStringInfo(&bytes);
	pack_part(&bytes, part, source);
	replace_part(terms, part,
				 intern_acquire(&database->query_terms, sizeof(Interned), bytes.data, bytes.len));
	pfree(bytes.data);
}

/* Take a reference to each part that "changes" has, in place of the present one. */
void
terms_update(QueryTerms *terms, const QueryTerms *changes)
{
	for (TermsPart part = 0; part < NUM_TERMS_PARTS; part++)
	{
		if (!DsaPointerIsValid(changes->parts[part]))
			continue;
		part_of(changes, part)->refcount++;
		replace_part(terms, part, changes->parts[part]);
	}
}

/* Drop the references to all parts. */
void
terms_clear(QueryTerms *terms)
{
	for (TermsPart part = 0; part < NUM_TERMS_PARTS; part++)
		replace_part(terms, part, InvalidDsaPointer);
}
