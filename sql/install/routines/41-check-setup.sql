--
-- Checking the server
--

CREATE OR REPLACE FUNCTION pushidx_internal.list_trouble() RETURNS TABLE (
    kind text, lacks_worker boolean, advice text
) LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME', 'pushidx_list_trouble';
COMMENT ON FUNCTION pushidx_internal.list_trouble IS
    'internal: the workers that cannot go on, and why';

CREATE OR REPLACE FUNCTION pushidx.check_setup() RETURNS TABLE (item text, ok boolean, advice text)
    LANGUAGE sql SET search_path = pg_catalog, pg_temp
AS $$
    WITH workers AS (
        SELECT * FROM pushidx.workers
    ), decoder AS (
        SELECT * FROM workers WHERE kind = 'decoder'
    ), trouble AS (
        SELECT * FROM pushidx_internal.list_trouble()
    ), slots AS (
        SELECT count(*) AS others
          FROM pg_replication_slots
         WHERE (plugin, database) IS DISTINCT FROM ('pushidx', current_database())
    ), publications AS (
        SELECT string_agg(DISTINCT quote_ident(pubname), ', ') AS names
          FROM pg_publication_tables
         WHERE schemaname = 'pushidx'
    ), unrestored (advice) AS (
        SELECT 'Some are not in memory yet: ' || last_error
          FROM workers WHERE kind = 'restorer' AND last_error IS NOT NULL
        UNION ALL
        SELECT format('These restored subscriptions are dormant: %s. Finish the restore, or call '
                      'pushidx.resend() on each; pushidx.dormant_subscriptions has the reasons.',
                      string_agg(format('%s on %s in channel "%s"',
                                        id, coalesce(tbl::text, 'a query'), channel), ', '))
          FROM (TABLE pushidx.dormant_subscriptions ORDER BY id LIMIT 20) listed
        HAVING count(*) > 0
    ), checks (item, ok, advice) AS (VALUES
        ('shared_preload_libraries',
         EXISTS (SELECT FROM pg_settings WHERE name = 'pushidx.max_databases'),
         coalesce(
             (SELECT format(
                         'ALTER SYSTEM SET shared_preload_libraries = %s; -- then restart the server',
                         array_to_string(
                             ARRAY(SELECT quote_literal(btrim(library, ' "'))
                                     FROM string_to_table(setting, ',') library)
                                 || quote_literal('pushidx'), ', '))
                FROM pg_settings WHERE name = 'shared_preload_libraries'),
             'Have a superuser add pushidx to shared_preload_libraries, and restart the server.')),
        ('wal_level',
         current_setting('wal_level') = 'logical',
         'ALTER SYSTEM SET wal_level = logical; -- then restart the server'),
        ('max_replication_slots',
         (SELECT others FROM slots) < current_setting('max_replication_slots')::integer,
         format('ALTER SYSTEM SET max_replication_slots = %s; -- then restart the server',
                (SELECT others + 4 FROM slots))),
        ('max_worker_processes',
         current_setting('max_worker_processes')::integer >= 3
             AND NOT EXISTS (SELECT FROM trouble WHERE lacks_worker)
             AND NOT EXISTS (SELECT FROM workers
                              WHERE state = 'waiting' AND last_error ~ 'max_worker_processes'),
         format('ALTER SYSTEM SET max_worker_processes = %s; -- then restart the server',
                current_setting('max_worker_processes')::integer + 4)),
        ('shared memory',
         pushidx_internal.system_memory_limit() IS NULL,
         format('/dev/shm has room for only %1$s MB of pushidx.max_memory.  Enlarge it (in Docker, '
                'with --shm-size), or make do: ALTER SYSTEM SET pushidx.max_memory = ''%1$sMB''; '
                'SELECT pg_reload_conf();', pushidx_internal.system_memory_limit() / 1048576)),
        ('primary',
         NOT pg_is_in_recovery(),
         'This server is a standby; use live queries on its primary.'),
        ('decoder',
         NOT EXISTS (SELECT FROM pushidx.watched)
             OR EXISTS (SELECT FROM decoder WHERE state = 'running')
                AND NOT EXISTS (SELECT FROM trouble WHERE kind = 'decoder'),
         coalesce(
             (SELECT advice FROM trouble WHERE kind = 'decoder'),
             (SELECT CASE WHEN state = 'starting'
                          THEN 'It waits for these transactions to end: SELECT pid, xact_start '
                               'FROM pg_stat_activity WHERE backend_xid IS NOT NULL; '
                               'TABLE pg_prepared_xacts;'
                          ELSE 'It is not running: ' || last_error END
                FROM decoder),
             (SELECT format('SELECT pushidx.watch(%L); -- starts it, once all else is in order', tbl)
                FROM pushidx.watched LIMIT 1))),
        ('workers',
         NOT EXISTS (SELECT FROM trouble WHERE kind <> 'decoder'),
         (SELECT string_agg(DISTINCT advice, '  ') FROM trouble WHERE kind <> 'decoder')),
        ('durable channels',
         NOT EXISTS (SELECT FROM unrestored),
         (SELECT string_agg(advice, '  ') FROM unrestored)),
        ('publications',
         (SELECT names IS NULL FROM publications),
         (SELECT 'The tables of schema pushidx describe this server only, and can stop replication. '
                 'Name your own tables or schemas in: ' || names FROM publications))
    )
    SELECT item, ok, CASE WHEN NOT ok THEN advice END FROM checks
$$;
COMMENT ON FUNCTION pushidx.check_setup IS
    'what live queries need of this server, and how to mend it';
