/*
 * gucs.h
 *	  Reading this process's settings, and knowing which of the server's can change a result.
 */
#ifndef PUSHIDX_CATALOG_GUCS_H
#define PUSHIDX_CATALOG_GUCS_H

#include "nodes/pg_list.h"
#include "utils/guc_tables.h"

#define NUM_PARSING_SETTINGS 7
#define NUM_FORMAT_SETTINGS 12

extern const char *const parsing_settings[NUM_PARSING_SETTINGS][2];
extern const char *const format_settings[NUM_FORMAT_SETTINGS];

extern bool gucs_governs_worker(const char *name);
extern bool gucs_is_about_text(const char *name);
extern bool gucs_is_custom(const struct config_generic *setting);
extern bool gucs_has_servers_value(const struct config_generic *setting);
extern List *gucs_list(void);
extern const struct config_generic *gucs_find(List *settings, const char *name);
extern const char *gucs_value(const char *name);
extern bool gucs_is_named_in(List *names, const char *name);

#endif /* PUSHIDX_CATALOG_GUCS_H */
