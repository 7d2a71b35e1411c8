--
-- Each row of the tables of watches becomes a trigger on its table.
--

INSERT INTO pushidx.saved_identities SELECT * FROM pushidx.saved_identities_of_0_1_0;
INSERT INTO pushidx.watched SELECT * FROM pushidx.watched_of_0_1_0;

-- The new views take over the tables' privileges.
DO $$
DECLARE
    old regclass;
    new regclass;
    statement text;
BEGIN
    FOR old, new IN
        VALUES ('pushidx.watched_of_0_1_0', 'pushidx.watched'),
               ('pushidx.saved_identities_of_0_1_0', 'pushidx.saved_identities')
    LOOP
        FOR statement IN
            SELECT pg_catalog.format(
                       'GRANT SELECT ON %s TO %s %s', new,
                       CASE a.grantee WHEN 0::oid THEN 'PUBLIC' ELSE a.grantee::regrole::text END,
                       CASE WHEN a.is_grantable THEN 'WITH GRANT OPTION' END)
              FROM pg_catalog.pg_class c, pg_catalog.aclexplode(c.relacl) a
             WHERE c.oid = old::oid AND a.privilege_type = 'SELECT' AND a.grantee <> c.relowner
        LOOP
            EXECUTE statement;
        END LOOP;

        -- pg_dump writes out how the privileges differ from those recorded here.
        DELETE FROM pg_catalog.pg_init_privs
         WHERE classoid = 'pg_catalog.pg_class'::regclass::oid AND objoid = new::oid;
        INSERT INTO pg_catalog.pg_init_privs
        SELECT new::oid, classoid, objsubid, privtype, initprivs
          FROM pg_catalog.pg_init_privs
         WHERE classoid = 'pg_catalog.pg_class'::regclass::oid AND objoid = old::oid;
    END LOOP;
END
$$;
