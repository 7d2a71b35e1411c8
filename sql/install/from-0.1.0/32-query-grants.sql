--
-- The functions for queries take the privileges that subscribe() has, so that the update opens
-- nothing to a role that a DBA has kept from subscribing.  src/live/ddl/legacy.c does the same for
-- a dump of 0.1.0.
--

DO $$
DECLARE
    model constant oid := 'pushidx.subscribe'::regproc::oid;
    function oid;
    statement text;
BEGIN
    FOR function IN
        SELECT oid FROM pg_proc
         WHERE pronamespace = 'pushidx'::regnamespace::oid
           AND proname = ANY ('{subscribe_query, alter_subscription, explain_subscription, mark}')
           AND proacl IS DISTINCT FROM (SELECT proacl FROM pg_proc WHERE oid = model)
    LOOP
        FOR statement IN
            SELECT format(CASE WHEN p.oid = function THEN 'REVOKE ALL ON FUNCTION %s FROM %s'
                               WHEN a.is_grantable
                               THEN 'GRANT ALL ON FUNCTION %s TO %s WITH GRANT OPTION'
                               ELSE 'GRANT ALL ON FUNCTION %s TO %s' END,
                          function::regprocedure,
                          CASE a.grantee WHEN 0::oid THEN 'PUBLIC'
                                         ELSE a.grantee::regrole::text END)
              FROM pg_proc p, aclexplode(coalesce(p.proacl, acldefault('f', p.proowner))) a
             WHERE p.oid IN (function, model) AND a.grantee <> p.proowner
             ORDER BY p.oid = model
        LOOP
            EXECUTE statement;
        END LOOP;

        -- These privileges are the DBA's, and a dump would leave out any that are recorded here.
        DELETE FROM pg_init_privs WHERE classoid = 'pg_proc'::regclass::oid AND objoid = function;
    END LOOP;
END
$$;
