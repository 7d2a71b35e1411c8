--
-- Logical replication.  Our tables describe one server's channels and rules, but a publication FOR
-- ALL TABLES includes them, and no table can be kept out of such a publication.  So the replica
-- must discard their rows, which it would otherwise take for its own channels' events.
--

-- Only the writes of a subscription's worker are discarded.  session_replication_role and a
-- replication origin do not identify such a worker: a restore or a CDC tool can set both, and its
-- calls of pushidx must take effect.  So must the calls made by a trigger on the replica, which run
-- at a greater trigger depth.
CREATE OR REPLACE FUNCTION pushidx_internal.ignore_replicated() RETURNS trigger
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
COMMENT ON FUNCTION pushidx_internal.ignore_replicated IS
    'internal: keeps another server''s rows out of pushidx''s tables';
REVOKE EXECUTE ON FUNCTION pushidx_internal.ignore_replicated FROM PUBLIC;
