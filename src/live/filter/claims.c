/*
 * claims.c
 *	  Saving a subscriber's settings as claims, and editing those.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/guc.h"
#include "utils/memutils.h"

#include "base/compat.h"
#include "base/pack.h"
#include "live/catalog/catalog.h"
#include "live/catalog/gucs.h"
#include "live/filter/claims.h"

/*
 * Append a name and its value.  The mark is CLAIM_INHERITED, CLAIM_NOTE, or zero for the
 * subscriber's own value.
 */
static List *
append_claim(List *claims, char mark, const char *name, const char *value)
{
	return lappend(lappend(claims, mark != 0 ? psprintf("%c%s", mark, name) : pstrdup(name)),
				   pstrdup(value));
}

/* Return the value of the entry with this mark and name, or NULL. */
const char *
claims_find(List *claims, char mark, const char *name)
{
	for (int i = 0; i + 1 < list_length(claims); i += 2)
	{
		const char *claimed = list_nth(claims, i);

		if ((mark == 0 || *claimed++ == mark) && pg_strcasecmp(claimed, name) == 0)
			return list_nth(claims, i + 1);
	}
	return NULL;
}

/* Do the claims have the setting, either as the subscriber's own or as inherited? */
bool
claims_include(List *claims, const char *name)
{
	return claims_find(claims, 0, name) != NULL ||
		   claims_find(claims, CLAIM_INHERITED, name) != NULL;
}

/* Append the parsing_settings that differ from their listed values and are not claimed yet. */
static List *
append_parsing_settings(List *claims, char mark)
{
	for (size_t i = 0; i < lengthof(parsing_settings); i++)
	{
		const char *name = parsing_settings[i][0];

		if (strcmp(gucs_value(name), parsing_settings[i][1]) != 0 && !claims_include(claims, name))
			claims = append_claim(claims, mark, name, gucs_value(name));
	}
	return claims;
}

/* Return this session's claims, but for the parsing_settings that have the server's values. */
static List *
capture_settings(void)
{
	List *claims = append_claim(NIL, 0, CLAIM_SESSION_USER, gucs_value(CLAIM_SESSION_USER));

	claims = append_claim(claims, 0, "role", gucs_value("role"));
	foreach_ptr(const struct config_generic, setting, gucs_list())
		if (gucs_has_servers_value(setting)
				? gucs_is_custom(setting)
				: setting->source != PGC_S_OVERRIDE && !gucs_governs_worker(setting->name) &&
					  (gucs_is_custom(setting) || !claims_include(claims, setting->name)))
			claims = append_claim(claims, gucs_has_servers_value(setting) ? CLAIM_INHERITED : 0,
								  setting->name, gucs_value(setting->name));
	return claims_add_system_user(claims);
}

/*
 * Return this session's claims.  If "all" is false, they are only the settings that decide what a
 * filter's text means.  If it is true, they are all the settings that a policy or subquery could
 * read.
 */
List *
claims_capture(bool all)
{
	if (!all)
		return append_parsing_settings(NIL, 0);
	return claims_add_note(append_parsing_settings(capture_settings(), CLAIM_INHERITED),
						   INHERITS_NOTE, "");
}

/* Return a digest of the settings that have been given values, and of the present statement. */
static uint64
settings_digest(void)
{
	Size size = EstimateGUCStateSpace();
	char *bytes = palloc0(size);
	uint64 digest = digest_add_string(GetCurrentStatementStartTimestamp(), gucs_value("role"));

	SerializeGUCState(size, bytes);
	digest =
		digest_add_bytes(digest_add_string(digest, gucs_value(CLAIM_SESSION_USER)), bytes, size);
	pfree(bytes);
	return digest;
}

/*
 * Like claims_capture(true), but no reload of the configuration changes what a text means.
 *
 * Listing all settings takes several times as long as the rest of subscribing to a plain filter. So
 * a statement that subscribes many times does that again only when a value has changed.
 */
List *
claims_capture_pinned(void)
{
	static StringInfoData packed;
	static uint64 packed_for;
	uint64 digest = settings_digest();
	const char *next;

	if (digest != packed_for)
	{
		List *claims = append_parsing_settings(capture_settings(), 0);
		MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

		packed_for = 0;
		if (packed.data == NULL)
			initStringInfo(&packed);
		MemoryContextSwitchTo(caller);
		resetStringInfo(&packed);
		pack_strings(&packed, claims);
		packed_for = digest;
	}
	next = packed.data;
	return pack_next_strings(&next);
}

/* Append a note, and return the list.  Several notes may have the same name. */
List *
claims_add_note(List *claims, const char *name, const char *value)
{
	return append_claim(claims, CLAIM_NOTE, name, value);
}

/* Append a note of this session's system_user. */
List *
claims_add_system_user(List *claims)
{
	return claims_add_note(claims, SYSTEM_USER_NOTE, compat_get_system_user());
}

/* Return the value of the first note with this name, or NULL. */
const char *
claims_find_note(List *claims, const char *name)
{
	return claims_find(claims, CLAIM_NOTE, name);
}

/* Is this the entry of a note with this name? */
static bool
is_note(const char *claimed, const char *name)
{
	return *claimed == CLAIM_NOTE && strcmp(claimed + 1, name) == 0;
}

/* Return a copy of the claims without the notes that have this name. */
List *
claims_remove_notes(List *claims, const char *name)
{
	List *kept = NIL;

	for (int i = 0; i + 1 < list_length(claims); i += 2)
		if (!is_note(list_nth(claims, i), name))
			kept = lappend(lappend(kept, list_nth(claims, i)), list_nth(claims, i + 1));
	return kept;
}

/* Return the values of all the notes with this name. */
List *
claims_list_notes(List *claims, const char *name)
{
	List *values = NIL;

	for (int i = 0; i + 1 < list_length(claims); i += 2)
		if (is_note(list_nth(claims, i), name))
			values = lappend(values, list_nth(claims, i + 1));
	return values;
}

/* Does a claim have a qualified name, as custom settings and those of libraries do? */
static bool
is_qualified(const char *claimed)
{
	return *claimed != CLAIM_NOTE && strchr(claimed, '.') != NULL;
}

/*
 * Return the claims that can affect code which reads only the named settings by their names.  That
 * leaves out the other qualified settings, and those that only describe the client.
 */
List *
claims_restrict(List *claims, List *names)
{
	List *kept = NIL;

	for (int i = 0; i + 1 < list_length(claims); i += 2)
	{
		char *claimed = list_nth(claims, i);
		const char *name = claimed + (*claimed == CLAIM_INHERITED);

		if (gucs_is_named_in(names, name) ||
			!(is_qualified(claimed) || strcmp(name, "application_name") == 0 ||
			  strcmp(name, "client_encoding") == 0))
			kept = lappend(lappend(kept, claimed), list_nth(claims, i + 1));
	}
	return kept;
}

/*
 * List the claimed settings that libraries read without naming them in any SQL.  pushidx reads
 * pgvector's even while that library is not loaded.
 */
List *
claims_list_library_settings(List *claims)
{
	List *names = NIL;

	for (int i = 0; i < list_length(claims); i += 2)
	{
		char *name = list_nth(claims, i);

		if (is_qualified(name) && *name != CLAIM_INHERITED &&
			((GetConfigOptionFlags(name, true) & GUC_CUSTOM_PLACEHOLDER) == 0 ||
			 strcmp(name, "hnsw.ef_search") == 0 || strcmp(name, "ivfflat.probes") == 0))
			names = lappend(names, name);
	}
	return names;
}

/* Return the claims with their qualified settings replaced by those of "newer". */
List *
claims_replace_custom(List *claims, List *newer)
{
	List *result = NIL;

	for (int i = 0; i + 1 < list_length(claims); i += 2)
		if (!is_qualified(list_nth(claims, i)))
			result = lappend(lappend(result, list_nth(claims, i)), list_nth(claims, i + 1));
	for (int i = 0; i + 1 < list_length(newer); i += 2)
		if (is_qualified(list_nth(newer, i)))
			result = lappend(lappend(result, list_nth(newer, i)), list_nth(newer, i + 1));
	return result;
}

/* Append those of the format_settings that this session has changed, and that are not claimed. */
List *
claims_add_formats(List *claims)
{
	for (size_t i = 0; i < lengthof(format_settings); i++)
	{
		const char *name = format_settings[i];
		const char *initial = GetConfigOptionResetString(name);

		if (initial != NULL && strcmp(gucs_value(name), initial) != 0 &&
			!claims_include(claims, name))
			claims = append_claim(claims, 0, name, gucs_value(name));
	}
	return claims;
}

/*
 * Do the claims have all the settings that a policy or subquery could read?  A restore can add a
 * session user to claims that lack the other settings, but it adds no "role".
 */
bool
claims_are_complete(List *claims)
{
	return claims_find(claims, 0, CLAIM_SESSION_USER) != NULL &&
		   claims_find(claims, 0, "role") != NULL;
}

/* Return the claims that a plain filter's text needs, which tell nothing of who has subscribed. */
List *
claims_anonymize(List *claims)
{
	List *kept = NIL;

	for (int i = 0; i + 1 < list_length(claims); i += 2)
	{
		char *claimed = list_nth(claims, i);

		if (*claimed == CLAIM_NOTE ? !is_note(claimed, SYSTEM_USER_NOTE)
								   : gucs_is_about_text(claimed + (*claimed == CLAIM_INHERITED)))
			kept = lappend(lappend(kept, claimed), list_nth(claims, i + 1));
	}
	return kept;
}

/* Return all the settings that are in force, with the notes of claims that were not complete. */
List *
claims_complete(List *claims)
{
	List *all = claims_capture(true);

	for (int i = 0; i + 1 < list_length(claims); i += 2)
		if (*(char *) list_nth(claims, i) == CLAIM_NOTE)
			all = lappend(lappend(all, list_nth(claims, i)), list_nth(claims, i + 1));
	return all;
}
