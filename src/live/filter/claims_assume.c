/*
 * claims_assume.c
 *	  Putting a subscriber's claims in force, and telling whether this process can.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/value.h"
#include "postmaster/bgworker.h"
#include "utils/formatting.h"
#include "utils/guc.h"
#include "utils/memutils.h"

#include "base/compat.h"
#include "live/catalog/gucs.h"
#include "live/catalog/premise.h"
#include "live/filter/claims.h"
#include "live/filter/claims_assume.h"

static List *assumed;					/* the claims that are in force in this worker */
static const char *adopted_system_user; /* NULL until claims_adopt_system_user() sets it */

/* Is this a custom setting that this process has, and that the subscriber did not have? */
static bool
is_unclaimed_custom(const struct config_generic *setting, List *claims)
{
	return gucs_is_custom(setting) && !claims_include(claims, setting->name);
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
	foreach_ptr(const struct config_generic, setting, gucs_list())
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

	if (gucs_governs_worker(name))
		return false;
	if (claims_find(claims, 0, name) == NULL ||
		(GetConfigOptionFlags(name, true) & GUC_CUSTOM_PLACEHOLDER) != 0)
		return true;
	setting = gucs_find(gucs_list(), name);
	return setting == NULL || setting->context == PGC_USERSET;
}

/* Add a premise on the server's value of a setting, unless the subscriber has their own value. */
static List *
add_if_inherited(List *premises, List *claims, const char *name)
{
	if (claims_find(claims, 0, name) != NULL)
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
		if (assumed != NIL && !claims_include(claims, name))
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
	List *settings = names == NIL ? gucs_list() : NIL;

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
	foreach_ptr(const struct config_generic, setting, gucs_list())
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
		if (!claims_include(claims, name) &&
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
	return !gucs_governs_worker(name) &&
		   set_config_option(name, value, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, DEBUG1,
							 false) > 0;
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
	List *settings = names == NIL ? gucs_list() : NIL;

	foreach_ptr(const struct config_generic, setting, settings)
		if (!gucs_has_servers_value(setting))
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
	if (gucs_is_named_in(own, name))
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
	List *settings = is_listed ? NIL : gucs_list();

	for (size_t i = 0; !is_listed && i < lengthof(format_settings); i++)
	{
		const struct config_generic *setting = gucs_find(settings, format_settings[i]);

		if (!gucs_has_servers_value(setting) && setting->reset_source <= PGC_S_ARGV)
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

	if (claims_find(claims, 0, name) != NULL)
		return;
	value = pstrdup(GetConfigOptionResetString(name));
	if (strcmp(value, gucs_value(name)) != 0)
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
	const char *session_user = claims_find(claims, 0, CLAIM_SESSION_USER);
	const char *set_role = claims_find(claims, 0, "role");
	bool inherits = claims_find_note(claims, INHERITS_NOTE) != NULL;
	List *own = list_own_settings();
	List *pinned = list_pinned_formats();

	Assert(MyBgworkerEntry != NULL);
	assumed = claims;

	/* The worker's session user is a superuser, and no policy may mistake the subscriber for it. */
	if (session_user != NULL && !apply_setting(CLAIM_SESSION_USER, session_user))
		SetConfigOption(CLAIM_SESSION_USER, GetUserNameFromId(role, false), PGC_USERSET,
						PGC_S_SESSION);
	if (set_role != NULL)
		(void) apply_setting("role", set_role);

	SetUserIdAndSecContext(role, SECURITY_LOCAL_USERID_CHANGE | SECURITY_RESTRICTED_OPERATION);
	for (size_t i = 0; i < lengthof(parsing_settings); i++)
	{
		const char *name = parsing_settings[i][0];

		if (claims_include(claims, name) || strcmp(gucs_value(name), parsing_settings[i][1]) == 0)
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
			!claims_include(claims, name))
			(void) apply_setting(name, "");

	for (int i = 0; i + 1 < list_length(claims); i += 2)
	{
		const char *name = list_nth(claims, i);
		const char *value = list_nth(claims, i + 1);

		if (*name == CLAIM_INHERITED)
			inherit_setting(own, name + 1, value);
		else if (*name != CLAIM_NOTE && value != session_user && value != set_role)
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
	(void) set_config_option(CLAIM_SESSION_USER, GetUserNameFromId(role, false), PGC_USERSET,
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
		const char *value = claims_find(claims, 0, name);

		if (value == NULL)
			value = claims_find(claims, CLAIM_INHERITED, name);
		(void) apply_setting(name, value != NULL ? value : parsing_settings[i][1]);
	}
	return level;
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
		const char *name = claimed + (*claimed == CLAIM_INHERITED);

		if (*name != CLAIM_NOTE && strcmp(name, CLAIM_SESSION_USER) != 0 &&
			strcmp(name, "role") != 0 && strcmp(name, "client_encoding") != 0)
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
	foreach_ptr(const struct config_generic, setting, gucs_list())
		if (is_unclaimed_custom(setting, claims) && gucs_is_named_in(names, setting->name) &&
			*gucs_value(setting->name) != '\0')
			return false;
	return true;
}
