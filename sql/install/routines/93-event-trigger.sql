--
-- DDL is followed by the library's hooks.  Where the server does not preload the library, this
-- trigger loads it in time.
--

DO $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_catalog.pg_event_trigger WHERE evtname = 'pushidx_load_hooks') THEN
        CREATE EVENT TRIGGER pushidx_load_hooks ON ddl_command_start
            EXECUTE FUNCTION pushidx_internal.load_hooks();
        ALTER EVENT TRIGGER pushidx_load_hooks ENABLE ALWAYS;
    END IF;
END
$$;
COMMENT ON EVENT TRIGGER pushidx_load_hooks IS 'see pushidx_internal.load_hooks()';
