--
-- Each of pushidx's tables ignores the rows that logical replication brings to it.
--

DO $$
DECLARE
    tbl regclass;
BEGIN
    FOR tbl IN
        SELECT c.oid
          FROM pg_catalog.pg_class c
          JOIN pg_catalog.pg_depend d ON (d.classid, d.objid, d.deptype) = (c.tableoid, c.oid, 'e')
          JOIN pg_catalog.pg_extension e ON e.oid = d.refobjid
         WHERE e.extname = 'pushidx' AND c.relkind = 'r'
    LOOP
        EXECUTE pg_catalog.format($sql$
            CREATE TRIGGER ignore_replicated BEFORE INSERT OR UPDATE OR DELETE ON %1$s
                FOR EACH ROW EXECUTE FUNCTION pushidx_internal.ignore_replicated();
            ALTER TABLE %1$s ENABLE REPLICA TRIGGER ignore_replicated;
        $sql$, tbl);
    END LOOP;
END
$$;
