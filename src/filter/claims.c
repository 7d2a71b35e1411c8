/*
 * claims.c
 *	  A subscriber's settings: saving them, and putting them in force in another process.
 */
#include "postgres.h"

#include "catalog/pg_authid.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/guc.h"
#include "utils/guc_tables.h"

#include "base/compat.h"
#include "filter/claims.h"

#define SESSION_USER "session_authorization"

/* One that has the value given here is left out, since durable subscriptions each store theirs. */
static const char *const parsing_settings[][2] = {
	{"search_path", "\"$user\", public"},
	{"TimeZone", "Etc/UTC"},
	{"DateStyle", "ISO, MDY"},
	{"IntervalStyle", "postgres"},
	{"array_nulls", "on"},
	{"standard_conforming_strings", "on"},
	{"transform_null_equals", "off"},
};

/* The first two come first, since the session user decides what else may be set. */
static const char *const session_settings[] = {
	SESSION_USER, "role", "application_name", "default_text_search_config", "extra_float_digits",
};

static List *
append_setting(List *claims, const char *name)
{
	const char *value = GetConfigOption(name, true, false);

	return lappend(lappend(claims, pstrdup(name)), pstrdup(value != NULL ? value : ""));
}

static bool
is_custom(const struct config_generic *setting)
{
	return (setting->flags & GUC_CUSTOM_PLACEHOLDER) != 0;
}

/* A library's setting counts too, if the session or its role has given it a value. */
static bool
is_claim(const struct config_generic *setting)
{
	return is_custom(setting) ||
		   (setting->source > PGC_S_DATABASE && setting->context == PGC_USERSET &&
			strchr(setting->name, GUC_QUALIFIER_SEPARATOR) != NULL);
}

List *
claims_capture(bool all)
{
	List *claims = NIL;
	struct config_generic **settings;
	int count;

	for (size_t i = 0; all && i < lengthof(session_settings); i++)
		claims = append_setting(claims, session_settings[i]);
	for (size_t i = 0; i < lengthof(parsing_settings); i++)
		if (strcmp(GetConfigOption(parsing_settings[i][0], false, false), parsing_settings[i][1]) !=
			0)
			claims = append_setting(claims, parsing_settings[i][0]);
	if (!all)
		return claims;

	settings = compat_list_settings(&count);
	for (int i = 0; i < count; i++)
		if (is_claim(settings[i]))
			claims = append_setting(claims, settings[i]->name);
	return claims;
}

static const char *
find_claim(List *claims, const char *name)
{
	for (int i = 0; i + 1 < list_length(claims); i += 2)
		if (pg_strcasecmp(list_nth(claims, i), name) == 0)
			return list_nth(claims, i + 1);
	return NULL;
}

/* The custom settings that this process has, and the subscriber had not. */
static List *
list_strangers(List *claims)
{
	List *strangers = NIL;
	struct config_generic **settings;
	int count;

	/* Then nothing will be evaluated that could ask. */
	if (find_claim(claims, SESSION_USER) == NULL)
		return NIL;

	settings = compat_list_settings(&count);
	for (int i = 0; i < count; i++)
		if (is_custom(settings[i]) && find_claim(claims, settings[i]->name) == NULL)
			strangers = lappend(strangers, settings[i]);
	return strangers;
}

bool
claims_suit_process(List *claims)
{
	ListCell *cell;

	/* One that has since been given a default is in a fresh process too. */
	foreach(cell, list_strangers(claims))
		if (((struct config_generic *) lfirst(cell))->source == PGC_S_DEFAULT)
			return false;
	return true;
}

/* One that is refused, as after a library has given it a meaning, is left as it is. */
static bool
apply(const char *name, const char *value)
{
	return set_config_option(name, value, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, DEBUG1,
							 false) > 0;
}

int
claims_assume(List *claims, Oid role)
{
	int level = NewGUCNestLevel();
	const char *session_user = find_claim(claims, SESSION_USER);
	const char *set_role = find_claim(claims, "role");
	ListCell *cell;

	/* The worker's own session user is a superuser, whom no policy must take them for. */
	if (session_user != NULL && !apply(SESSION_USER, session_user))
		SetConfigOption(SESSION_USER, GetUserNameFromId(role, false), PGC_USERSET, PGC_S_SESSION);
	if (set_role != NULL)
		(void) apply("role", set_role);

	SetUserIdAndSecContext(role, SECURITY_LOCAL_USERID_CHANGE | SECURITY_RESTRICTED_OPERATION);
	for (size_t i = 0; i < lengthof(parsing_settings); i++)
		if (strcmp(GetConfigOption(parsing_settings[i][0], false, false), parsing_settings[i][1]) !=
			0)
			(void) apply(parsing_settings[i][0], parsing_settings[i][1]);
	for (int i = 0; i + 1 < list_length(claims); i += 2)
		if (list_nth(claims, i + 1) != session_user && list_nth(claims, i + 1) != set_role)
			(void) apply(list_nth(claims, i), list_nth(claims, i + 1));
	foreach(cell, list_strangers(claims))
		(void) apply(((struct config_generic *) lfirst(cell))->name, "");
	return level;
}

int
claims_assume_role(Oid role)
{
	int level = NewGUCNestLevel();

	(void) set_config_option(SESSION_USER, GetUserNameFromId(role, false), PGC_USERSET,
							 PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
	SetUserIdAndSecContext(role, SECURITY_LOCAL_USERID_CHANGE | SECURITY_RESTRICTED_OPERATION);
	return level;
}

void
claims_resign(int level)
{
	SetUserIdAndSecContext(GetOuterUserId(), 0);
	AtEOXact_GUC(false, level);
}
