/*
 * settings.h
 *	  The pushidx.* settings.  Sizes are in kilobytes, times in milliseconds.
 */
#ifndef PUSHIDX_BASE_SETTINGS_H
#define PUSHIDX_BASE_SETTINGS_H

#define DEFAULT_TARGET_RECALL 0.97
#define MAX_EF_SEARCH 10000

/* docs/reference.md says what each setting does. */
extern int setting_max_databases;
extern int setting_max_memory;
extern int setting_max_spool;
extern int setting_max_lag;
extern int setting_channel_buffer;
extern int setting_durable_backlog;
extern int setting_max_subscriptions;
extern int setting_max_scan_subscriptions;
extern int setting_filter_timeout;
extern int setting_max_query_rows;
extern int setting_query_timeout;
extern int setting_max_refit_workers;
extern bool setting_flush_async_commits;
extern bool setting_exact;
extern double setting_target_recall;

extern int setting_effective_ef_search(void);
extern int setting_usual_ef_search(double vectors);
extern int setting_effective_probes(void);

static inline int64
setting_bytes(int kilobytes)
{
	return (int64) kilobytes * 1024;
}

extern void settings_init(void);

#endif /* PUSHIDX_BASE_SETTINGS_H */
