/*
 * claims.c
 *	  Saving a subscriber's settings, and putting them in force in a worker.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "nodes/value.h"
#include "postmaster/bgworker.h"
#include "utils/formatting.h"
#include "utils/guc.h"
#include "utils/guc_tables.h"
#include "utils/memutils.h"

#include "base/compat.h"
#include "base/pack.h"
#include "live/catalog/catalog.h"
#include "live/catalog/premise.h"
#include "live/filter/claims.h"

#define SESSION_USER "session_authorization"

/*
 * The prefixes of the names of inherited settings and of notes.  An inherited setting is stored
 * with its value too, for a worker in which a default of the database or of the worker's role hides
 * the server's value.
 */
#define INHERITED '~'
#define NOTE ':'

/*
 * This note says that any of parsing_settings that the claims omit is inherited.  Without the note,
 * an omitted setting has the value listed in parsing_settings.
 */
#define INHERITS_NOTE "inherits"

/* This note holds what system_user returned in the subscriber's session. */
#define SYSTEM_USER_NOTE "system_user"

/*
 * The settings that decide what a filter's text means.  A setting that has the value given here is
 * left out of the claims, to keep the rows of durable subscriptions small.
 */
static const char *const parsing_settings[][2] = {
	{"search_path", "\"$user\", public"},
	{"TimeZone", "Etc/UTC"},
	{"DateStyle", "ISO, MDY"},
	{"IntervalStyle", "postgres"},
	{"array_nulls", "on"},
	{"standard_conforming_strings", "on"},
	{"transform_null_equals", "off"},
};

/* The settings that the server's STABLE functions read implicitly. */
static const char *const format_settings[] = {
	"TimeZone",	   "DateStyle",	 "IntervalStyle", "timezone_abbreviations",
	"lc_monetary", "lc_numeric", "lc_time",		  "default_text_search_config",
	"xmloption",   "xmlbinary",	 "bytea_output",  "extra_float_digits",
};

/*
 * The settings that govern the worker itself, and that no subscriber may choose for it.  They could
 * stop the worker, or change which rows its queries see.
 */
static const char *const worker_settings[] = {
	"default_transaction_deferrable",
	"default_transaction_isolation",
	"default_transaction_read_only",
	"exit_on_error",
	"gin_fuzzy_search_limit",
	"jit",
	"lock_timeout",
	"row_security",
	"seed",
	"synchronous_commit",
	"transaction_deferrable",
	"transaction_isolation",
	"transaction_read_only",
	"transaction_timeout",
};

static List *assumed;					/* the claims that are in force in this worker */
static const char *adopted_system_user; /* NULL until claims_adopt_system_user() sets it */

/* Is the name one of worker_settings? */
static bool
governs_worker(const char *name)
{
	for (size_t i = 0; i < lengthof(worker_settings); i++)
		if (pg_strcasecmp(name, worker_settings[i]) == 0)
			return true;
	return false;
}

/* Is this a setting such as app.user_id, which no library has defined? */
static bool
is_custom(const struct config_generic *setting)
{
	return (setting->flags & GUC_CUSTOM_PLACEHOLDER) != 0;
}

/* Does the value come from the server's configuration, rather than a database, role or session? */
static bool
has_servers_value(const struct config_generic *setting)
{
	return setting->source <= PGC_S_ARGV;
}

/*
 * Return a List of all settings.  The server's own array moves when a custom setting is first set.
 */
static List *
list_settings(void)
{
	int count;
	struct config_generic **settings = compat_list_settings(&count);
	List *list = NIL;

	for (int i = 0; i < count; i++)
		list = lappend(list, settings[i]);
	return list;
}

/* Find a setting by name in the result of list_settings(), or return NULL. */
static const struct config_generic *
find_setting(List *settings, const char *name)
{
	foreach_ptr(struct config_generic, setting, settings)
		if (pg_strcasecmp(setting->name, name) == 0)
			return setting;
	return NULL;
}

static const char *
current_value(const char *name)
{
	const char *value = GetConfigOption(name, true, false);

	return value != NULL ? value : "";
}

/*
 * Append a name and its value.  The mark is INHERITED, NOTE, or zero for the subscriber's own
 * value.
 */
static List *
append_claim(List *claims, char mark, const char *name, const char *value)
{
	return lappend(lappend(claims, mark != 0 ? psprintf("%c%s", mark, name) : pstrdup(name)),
				   pstrdup(value));
}

/* Return the value of the entry with this mark and name, or NULL. */
static const char *
find_claim(List *claims, char mark, const char *name)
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
static bool
is_claimed(List *claims, const char *name)
{
	return find_claim(claims, 0, name) != NULL || find_claim(claims, INHERITED, name) != NULL;
}

/* Append the parsing_settings that differ from their listed values and are not claimed yet. */
static List *
append_parsing_settings(List *claims, char mark)
{
	for (size_t i = 0; i < lengthof(parsing_settings); i++)
	{
		const char *name = parsing_settings[i][0];

		if (strcmp(current_value(name), parsing_settings[i][1]) != 0 && !is_claimed(claims, name))
			claims = append_claim(claims, mark, name, current_value(name));
	}
	return claims;
}

/* Return this session's claims, but for the parsing_settings that have the server's values. */
static List *
capture_settings(void)
{
	List *claims = append_claim(NIL, 0, SESSION_USER, current_value(SESSION_USER));

	claims = append_claim(claims, 0, "role", current_value("role"));
	foreach_ptr(const struct config_generic, setting, list_settings())
		if (has_servers_value(setting)
				? is_custom(setting)
				: setting->source != PGC_S_OVERRIDE && !governs_worker(setting->name) &&
					  (is_custom(setting) || !is_claimed(claims, setting->name)))
			claims = append_claim(claims, has_servers_value(setting) ? INHERITED : 0, setting->name,
								  current_value(setting->name));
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
	return claims_add_note(append_parsing_settings(capture_settings(), INHERITED), INHERITS_NOTE,
						   "");
}

/* Return a digest of the settings that have been given values, and of the present statement. */
static uint64
settings_digest(void)
{
	Size size = EstimateGUCStateSpace();
	char *bytes = palloc0(size);
	uint64 digest = digest_add_string(GetCurrentStatementStartTimestamp(), current_value("role"));

	SerializeGUCState(size, bytes);
	digest = digest_add_bytes(digest_add_string(digest, current_value(SESSION_USER)), bytes, size);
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
	return append_claim(claims, NOTE, name, value);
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
	return find_claim(claims, NOTE, name);
}

/* Is this the entry of a note with this name? */
static bool
is_note(const char *claimed, const char *name)
{
	return *claimed == NOTE && strcmp(claimed + 1, name) == 0;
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

/* Is the name, or the empty name that stands for any, in a list of settings' names? */
static bool
is_named_in(List *names, const char *name)
{
	foreach_ptr(const char, listed, names)
		if (*listed == '\0' || pg_strcasecmp(listed, name) == 0)
			return true;
	return false;
}

/* Does a claim have a qualified name, as custom settings and those of libraries do? */
static bool
is_qualified(const char *claimed)
{
	return *claimed != NOTE && strchr(claimed, '.') != NULL;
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
		const char *name = claimed + (*claimed == INHERITED);

		if (is_named_in(names, name) ||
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

		if (is_qualified(name) && *name != INHERITED &&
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

/* Is this a custom setting that this process has, and that the subscriber did not have? */
static bool
is_unclaimed_custom(const struct config_generic *setting, List *claims)
{
	return is_custom(setting) && !is_claimed(claims, setting->name);
}

/*
 * Raise an error if the subscriber lacked the named custom setting, but this worker has a default
 * for it.  An empty name stands for any setting.
 *
 * Every worker starts with the defaults of the database and of the first superuser, and cannot
 * undefine them.  A policy would read an empty string in place of NULL, and could let other rows
 * through.
 */
static void
refuse_unclaimed_defaults(List *claims, const char *name)
{
	foreach_ptr(const struct config_generic, setting, list_settings())
		if (setting->reset_source > PGC_S_ARGV && is_unclaimed_custom(setting, claims) &&
			(*name == '\0' || pg_strcasecmp(setting->name, name) == 0))
			ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
							errmsg("setting \"%s\" has a default in background workers, and no "
								   "value for the subscriber",
								   setting->name),
							errhint("Give it a value, and subscribe again.")));
}

/*
 * Could a worker give the setting the subscriber's value?  It cannot if the setting governs the
 * worker, or if the subscriber has a value of their own that an ordinary user may not set.
 */
static bool
is_repeatable(List *claims, const char *name)
{
	const struct config_generic *setting;

	if (governs_worker(name))
		return false;
	if (find_claim(claims, 0, name) == NULL ||
		(GetConfigOptionFlags(name, true) & GUC_CUSTOM_PLACEHOLDER) != 0)
		return true;
	setting = find_setting(list_settings(), name);
	return setting == NULL || setting->context == PGC_USERSET;
}

/* Add a premise on the server's value of a setting, unless the subscriber has their own value. */
static List *
add_if_inherited(List *premises, List *claims, const char *name)
{
	if (find_claim(claims, 0, name) != NULL)
		return premises;
	return premises_add(premises, &(Question){PREMISE_SETTING, .name = name});
}

/*
 * Add a premise for each inherited setting that an evaluation has read, so that a reload which
 * changes it is noticed.  "settings" and "formats" are the fields of Calls.  Raises an error
 * for a setting that a worker could not reproduce.
 */
List *
claims_add_premises(List *premises, List *claims, List *settings, bool formats)
{
	foreach_node(String, written, settings)
	{
		const char *name = asc_tolower(strVal(written), strlen(strVal(written)));

		if (!is_repeatable(claims, name))
			ereport(ERROR,
					(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					 errmsg("a policy or subquery cannot depend on setting \"%s\"", name),
					 errdetail("It is evaluated again in a worker, which has its own value."),
					 errhint("Copy the value to a custom setting, and read that.")));
		if (assumed != NIL && !is_claimed(claims, name))
			refuse_unclaimed_defaults(claims, name);
		premises = add_if_inherited(premises, claims, name);
	}
	for (size_t i = 0; formats && i < lengthof(format_settings); i++)
		premises = add_if_inherited(premises, claims, format_settings[i]);
	return premises;
}

/*
 * Return the names of the settings that this process had at the first call, before it served any
 * subscriber.  A new worker would have them too.
 */
static List *
list_first_settings(void)
{
	static List *names;
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	List *settings = names == NIL ? list_settings() : NIL;

	foreach_ptr(struct config_generic, setting, settings)
		names = lappend(names, makeString(pstrdup(setting->name)));
	MemoryContextSwitchTo(caller);
	return names;
}

/*
 * Can this worker still act for a subscriber with these claims?  If not, a new process must.
 *
 * A custom setting cannot be undefined.  So a setting from an earlier subscriber's claims would
 * read as '' where this subscriber saw NULL, and the setting's name would be revealed.  Likewise, a
 * system user that was adopted for an earlier subscriber cannot be replaced.
 */
bool
claims_suit_process(List *claims)
{
	List *first = list_first_settings();
	const char *system_user = claims_find_note(claims, SYSTEM_USER_NOTE);

	if (system_user != NULL && adopted_system_user != NULL &&
		strcmp(system_user, adopted_system_user) != 0)
		return false;
	foreach_ptr(const struct config_generic, setting, list_settings())
		if (is_unclaimed_custom(setting, claims) && setting->source == PGC_S_DEFAULT &&
			!list_member(first, makeString(pstrdup(setting->name))))
			return false;
	return true;
}

/*
 * Like claims_suit_process(), for code that reads only the named settings.  The name "system_user"
 * stands for that function, and the empty name for anything.
 */
bool
claims_suit_reads(List *claims, List *names)
{
	List *first = list_first_settings();

	foreach_ptr(char, name, names)
	{
		if (*name == '\0' || strcmp(name, SYSTEM_USER_NOTE) == 0)
			return claims_suit_process(claims);
		if (!is_claimed(claims, name) &&
			(GetConfigOptionFlags(name, true) & GUC_CUSTOM_PLACEHOLDER) != 0 &&
			!list_member(first, makeString(name)))
			return claims_suit_process(claims);
	}
	return true;
}

/*
 * Make system_user return what it did for the subscriber whose claims are in force.  A process can
 * be given a system user only once, so this is put off until a function asks.  Returns false if no
 * claims say who the user is, or if the process already has a different system user.
 */
bool
claims_adopt_system_user(void)
{
	const char *system_user = claims_find_note(assumed, SYSTEM_USER_NOTE);

	if (system_user != NULL && adopted_system_user == NULL)
	{
		adopted_system_user = MemoryContextStrdup(TopMemoryContext, system_user);
		compat_set_system_user(system_user);
	}
	return system_user != NULL && strcmp(system_user, compat_get_system_user()) == 0;
}

/*
 * Set a value with an ordinary user's rights, and return whether that worked.
 *
 * A value that is refused, as when a library has since defined the setting, is skipped.  Claims
 * that come from a dump are a user's input, so worker_settings are refused here, as well as in
 * claims_capture().
 */
static bool
apply_setting(const char *name, const char *value)
{
	return !governs_worker(name) && set_config_option(name, value, PGC_USERSET, PGC_S_SESSION,
													  GUC_ACTION_SAVE, true, DEBUG1, false) > 0;
}

/*
 * List the names of the settings to which this worker has given values of its own, or which have
 * defaults of the database or the role.  Those do not change once it serves subscribers, and
 * listing all settings anew for each would cost as much as a small query does.
 */
static List *
list_own_settings(void)
{
	static List *names;
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	List *settings = names == NIL ? list_settings() : NIL;

	foreach_ptr(const struct config_generic, setting, settings)
		if (!has_servers_value(setting))
			names = lappend(names, pstrdup(setting->name));
	list_free(settings);
	MemoryContextSwitchTo(caller);
	return names;
}

/*
 * Put an inherited setting in force.  If this process has the server's value, that stays.  If a
 * default hides the server's value, the value saved in the claims is used.  If the server no longer
 * has the setting, it reads as '', as it would in the subscriber's session.
 */
static void
inherit_setting(List *own, const char *name, const char *last_value)
{
	if (is_named_in(own, name))
		(void) apply_setting(name, last_value);
	else if (GetConfigOption(name, true, false) == NULL)
		(void) apply_setting(name, "");
}

/*
 * List those format_settings to which this worker has given values of its own, and for which RESET
 * would give the server's.
 */
static List *
list_pinned_formats(void)
{
	static List *names;
	static bool is_listed;
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	List *settings = is_listed ? NIL : list_settings();

	for (size_t i = 0; !is_listed && i < lengthof(format_settings); i++)
	{
		const struct config_generic *setting = find_setting(settings, format_settings[i]);

		if (!has_servers_value(setting) && setting->reset_source <= PGC_S_ARGV)
			names = lappend(names, pstrdup(setting->name));
	}
	is_listed = true;
	list_free(settings);
	MemoryContextSwitchTo(caller);
	return names;
}

/*
 * Put the server's present value of a pinned setting in force, unless the subscriber has their own.
 */
static void
unpin_setting(List *claims, const char *name)
{
	char *value;

	if (find_claim(claims, 0, name) != NULL)
		return;
	value = pstrdup(GetConfigOptionResetString(name));
	if (strcmp(value, current_value(name)) != 0)
		(void) apply_setting(name, value);
}

/*
 * Make this worker act as the role, with these claims in force.  Returns the level to pass to
 * claims_resign(); an abort also puts everything back.  Either way claims_forget() must follow, and
 * the list must stay valid until then.
 */
int
claims_assume(List *claims, Oid role)
{
	int level = NewGUCNestLevel();
	const char *session_user = find_claim(claims, 0, SESSION_USER);
	const char *set_role = find_claim(claims, 0, "role");
	bool inherits = claims_find_note(claims, INHERITS_NOTE) != NULL;
	List *own = list_own_settings();
	List *pinned = list_pinned_formats();

	Assert(MyBgworkerEntry != NULL);
	assumed = claims;

	/* The worker's session user is a superuser, and no policy may mistake the subscriber for it. */
	if (session_user != NULL && !apply_setting(SESSION_USER, session_user))
		SetConfigOption(SESSION_USER, GetUserNameFromId(role, false), PGC_USERSET, PGC_S_SESSION);
	if (set_role != NULL)
		(void) apply_setting("role", set_role);

	SetUserIdAndSecContext(role, SECURITY_LOCAL_USERID_CHANGE | SECURITY_RESTRICTED_OPERATION);
	for (size_t i = 0; i < lengthof(parsing_settings); i++)
	{
		const char *name = parsing_settings[i][0];

		if (is_claimed(claims, name) || strcmp(current_value(name), parsing_settings[i][1]) == 0)
			continue;
		if (inherits)
			inherit_setting(own, name, parsing_settings[i][1]);
		else
			(void) apply_setting(name, parsing_settings[i][1]);
	}

	/* Blank the defaults that this worker got on connecting, and that the subscriber never had. */
	foreach_ptr(const char, name, session_user != NULL ? own : NIL)
		if (strchr(name, '.') != NULL &&
			(GetConfigOptionFlags(name, true) & GUC_CUSTOM_PLACEHOLDER) != 0 &&
			!is_claimed(claims, name))
			(void) apply_setting(name, "");

	for (int i = 0; i + 1 < list_length(claims); i += 2)
	{
		const char *name = list_nth(claims, i);
		const char *value = list_nth(claims, i + 1);

		if (*name == INHERITED)
			inherit_setting(own, name + 1, value);
		else if (*name != NOTE && value != session_user && value != set_role)
			(void) apply_setting(name, value);
	}
	foreach_ptr(const char, name, inherits ? pinned : NIL)
		unpin_setting(claims, name);
	return level;
}

/* Like claims_assume(), but with no claims.  The role becomes the session user too. */
int
claims_assume_role(Oid role)
{
	int level = NewGUCNestLevel();

	Assert(MyBgworkerEntry != NULL);
	(void) set_config_option(SESSION_USER, GetUserNameFromId(role, false), PGC_USERSET,
							 PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
	SetUserIdAndSecContext(role, SECURITY_LOCAL_USERID_CHANGE | SECURITY_RESTRICTED_OPERATION);
	return level;
}

/* Drop the reference to the list that was passed to claims_assume(). */
void
claims_forget(void)
{
	assumed = NIL;
}

/* Return to the worker's own role and settings. */
void
claims_resign(int level)
{
	SetUserIdAndSecContext(GetOuterUserId(), 0);
	AtEOXact_GUC(false, level);
}

/*
 * In the subscriber's own session, put in force those of the claims that decide what a text means.
 * Returns the level to pass to AtEOXact_GUC().
 */
int
claims_assume_parsing(List *claims)
{
	int level = NewGUCNestLevel();

	for (size_t i = 0; i < lengthof(parsing_settings); i++)
	{
		const char *name = parsing_settings[i][0];
		const char *value = find_claim(claims, 0, name);

		if (value == NULL)
			value = find_claim(claims, INHERITED, name);
		(void) apply_setting(name, value != NULL ? value : parsing_settings[i][1]);
	}
	return level;
}

/* Append those of the format_settings that this session has changed, and that are not claimed. */
List *
claims_add_formats(List *claims)
{
	for (size_t i = 0; i < lengthof(format_settings); i++)
	{
		const char *name = format_settings[i];
		const char *initial = GetConfigOptionResetString(name);

		if (initial != NULL && strcmp(current_value(name), initial) != 0 &&
			!is_claimed(claims, name))
			claims = append_claim(claims, 0, name, current_value(name));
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
	return find_claim(claims, 0, SESSION_USER) != NULL && find_claim(claims, 0, "role") != NULL;
}

/* Is this one of parsing_settings or format_settings? */
static bool
is_about_text(const char *name)
{
	for (size_t i = 0; i < lengthof(parsing_settings); i++)
		if (pg_strcasecmp(name, parsing_settings[i][0]) == 0)
			return true;
	for (size_t i = 0; i < lengthof(format_settings); i++)
		if (pg_strcasecmp(name, format_settings[i]) == 0)
			return true;
	return false;
}

/* Return the claims that a plain filter's text needs, which tell nothing of who has subscribed. */
List *
claims_anonymize(List *claims)
{
	List *kept = NIL;

	for (int i = 0; i + 1 < list_length(claims); i += 2)
	{
		char *claimed = list_nth(claims, i);

		if (*claimed == NOTE ? !is_note(claimed, SYSTEM_USER_NOTE)
							 : is_about_text(claimed + (*claimed == INHERITED)))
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
		if (*(char *) list_nth(claims, i) == NOTE)
			all = lappend(lappend(all, list_nth(claims, i)), list_nth(claims, i + 1));
	return all;
}

/*
 * Like claims_assume_parsing(), but for all the claims, except those that say who the client is and
 * how it is spoken to.  Custom settings that the claims lack keep their values, since they cannot
 * be undefined; see claims_hold_in_session().
 */
int
claims_assume_in_session(List *claims)
{
	int level = NewGUCNestLevel();

	for (size_t i = 0; i < lengthof(format_settings); i++)
		(void) apply_setting(format_settings[i], NULL);
	(void) claims_assume_parsing(claims);
	for (int i = 0; i + 1 < list_length(claims); i += 2)
	{
		const char *claimed = list_nth(claims, i);
		const char *name = claimed + (*claimed == INHERITED);

		if (*name != NOTE && strcmp(name, SESSION_USER) != 0 && strcmp(name, "role") != 0 &&
			strcmp(name, "client_encoding") != 0)
			(void) apply_setting(name, list_nth(claims, i + 1));
	}
	return level;
}

/*
 * After claims_assume_in_session(), do the named settings have the subscriber's values?  An empty
 * value counts as none, as it must on a pooled connection.
 */
bool
claims_hold_in_session(List *claims, List *names)
{
	if (!claims_are_complete(claims))
		return names == NIL;
	foreach_ptr(const struct config_generic, setting, list_settings())
		if (is_unclaimed_custom(setting, claims) && is_named_in(names, setting->name) &&
			*current_value(setting->name) != '\0')
			return false;
	return true;
}
