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

static const char *const parsing_settings[] = {
	"search_path",			 "TimeZone",	"DateStyle",
	"IntervalStyle",		 "array_nulls", "standard_conforming_strings",
	"transform_null_equals",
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

/* What the server or the database sets, every process has; and it may be a secret. */
static bool
is_claim(const struct config_generic *setting)
{
	if (setting->flags & GUC_CUSTOM_PLACEHOLDER)
		return setting->source == PGC_S_DEFAULT || setting->source > PGC_S_DATABASE;
	return setting->source > PGC_S_DATABASE && setting->context == PGC_USERSET &&
		   strchr(setting->name, GUC_QUALIFIER_SEPARATOR) != NULL;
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
		claims = append_setting(claims, parsing_settings[i]);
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

bool
claims_suit_process(List *claims)
{
	struct config_generic **settings;
	int count;

	/* Then nothing will be evaluated that could ask. */
	if (find_claim(claims, SESSION_USER) == NULL)
		return true;

	settings = compat_list_settings(&count);
	for (int i = 0; i < count; i++)
		if (is_claim(settings[i]) && find_claim(claims, settings[i]->name) == NULL)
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

	/* The worker's own session user is a superuser, whom no policy must take them for. */
	if (session_user != NULL && !apply(SESSION_USER, session_user))
		SetConfigOption(SESSION_USER, GetUserNameFromId(role, false), PGC_USERSET, PGC_S_SESSION);
	if (set_role != NULL)
		(void) apply("role", set_role);

	SetUserIdAndSecContext(role, SECURITY_LOCAL_USERID_CHANGE | SECURITY_RESTRICTED_OPERATION);
	for (int i = 0; i + 1 < list_length(claims); i += 2)
		if (list_nth(claims, i + 1) != session_user && list_nth(claims, i + 1) != set_role)
			(void) apply(list_nth(claims, i), list_nth(claims, i + 1));
	return level;
}

void
claims_resign(int level)
{
	SetUserIdAndSecContext(GetOuterUserId(), 0);
	AtEOXact_GUC(false, level);
}
