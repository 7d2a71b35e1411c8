--
-- Logical replication.  Our tables describe one server's channels and rules, but a
-- publication FOR ALL TABLES takes them in, and nothing can keep a table out of one.  So it is the
-- replica that drops their rows, which would otherwise pass for its own channels' events.
--

-- Neither the replica's role nor an origin tells: a restore or a CDC tool can have both, and what
-- it asks of pushidx must stand.  So must what a replica's own trigger asks, one level down.
CREATE OR REPLACE FUNCTION pushidx.ignore_replicated() RETURNS trigger
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    IF pg_trigger_depth() = 1
       AND EXISTS (SELECT FROM pg_stat_get_subscription(NULL) WHERE pid = pg_backend_pid())
    THEN
        RETURN NULL;
    END IF;
    RETURN CASE TG_OP WHEN 'DELETE' THEN OLD ELSE NEW END;
END
$$;
COMMENT ON FUNCTION pushidx.ignore_replicated IS
    'internal: keeps another server''s rows out of pushidx''s tables';
REVOKE EXECUTE ON FUNCTION pushidx.ignore_replicated FROM PUBLIC;
