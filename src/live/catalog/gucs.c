/*
 * gucs.c
 *	  Reading this process's settings, and knowing which of the server's can change a result.
 */
#include "postgres.h"

#include "utils/guc.h"

#include "base/compat.h"
#include "live/catalog/gucs.h"

/*
 * The settings that decide what a filter's text means.  A setting that has the value given here is
 * left out of the claims, to keep the rows of durable subscriptions small.
 */
const char *const parsing_settings[NUM_PARSING_SETTINGS][2] = {
	{"search_path", "\"$user\", public"},
	{"TimeZone", "Etc/UTC"},
	{"DateStyle", "ISO, MDY"},
	{"IntervalStyle", "postgres"},
	{"array_nulls", "on"},
	{"standard_conforming_strings", "on"},
	{"transform_null_equals", "off"},
};

/* The settings that the server's STABLE functions read implicitly. */
const char *const format_settings[NUM_FORMAT_SETTINGS] = {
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

/* Is the name one of worker_settings? */
bool
gucs_governs_worker(const char *name)
{
	for (size_t i = 0; i < lengthof(worker_settings); i++)
		if (pg_strcasecmp(name, worker_settings[i]) == 0)
			return true;
	return false;
}

/* Is this one of parsing_settings or format_settings? */
bool
gucs_is_about_text(const char *name)
{
	for (size_t i = 0; i < lengthof(parsing_settings); i++)
		if (pg_strcasecmp(name, parsing_settings[i][0]) == 0)
			return true;
	for (size_t i = 0; i < lengthof(format_settings); i++)
		if (pg_strcasecmp(name, format_settings[i]) == 0)
			return true;
	return false;
}

/* Is this a setting such as app.user_id, which no library has defined? */
bool
gucs_is_custom(const struct config_generic *setting)
{
	return (setting->flags & GUC_CUSTOM_PLACEHOLDER) != 0;
}

/* Does the value come from the server's configuration, rather than a database, role or session? */
bool
gucs_has_servers_value(const struct config_generic *setting)
{
	return setting->source <= PGC_S_ARGV;
}

/*
 * Return a List of all settings.  The server's own array moves when a custom setting is first set.
 */
List *
gucs_list(void)
{
	int count;
	struct config_generic **settings = compat_list_settings(&count);
	List *list = NIL;

	for (int i = 0; i < count; i++)
		list = lappend(list, settings[i]);
	return list;
}

/* Find a setting by name in the result of gucs_list(), or return NULL. */
const struct config_generic *
gucs_find(List *settings, const char *name)
{
	foreach_ptr(struct config_generic, setting, settings)
		if (pg_strcasecmp(setting->name, name) == 0)
			return setting;
	return NULL;
}

/* Return a setting's value, or an empty string if it has none. */
const char *
gucs_value(const char *name)
{
	const char *value = GetConfigOption(name, true, false);

	return value != NULL ? value : "";
}

/* Is the name, or the empty name that stands for any, in a list of settings' names? */
bool
gucs_is_named_in(List *names, const char *name)
{
	foreach_ptr(const char, listed, names)
		if (*listed == '\0' || pg_strcasecmp(listed, name) == 0)
			return true;
	return false;
}
