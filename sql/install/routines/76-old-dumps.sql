--
-- Restoring the durable channels and rules that version 0.1.0 dumped.
--
-- Those dumps copy rows straight into the tables, where one missing table or role would make the
-- input of a regclass or regrole fail the whole COPY.  So src/live/ddl/legacy.c redirects a
-- superuser's COPY to a view whose columns are text, and this trigger looks the names up.
--

CREATE OR REPLACE FUNCTION pushidx_internal.adopt_durable_row() RETURNS trigger
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    restoring constant oid := to_regrole(quote_ident(current_user));
    dumped constant record := NEW;
BEGIN
    IF TG_ARGV[0] <> 'durable_channels' THEN
        NEW.tbl := coalesce(pushidx_internal.restored_table(NEW.tbl), 0);
    END IF;

    CASE TG_ARGV[0]
    WHEN 'durable_channels' THEN
        NEW.owner := pushidx_internal.restored_role(NEW.owner);
        IF NEW.owner IS NULL THEN
            RAISE WARNING 'channel "%" is restored as that of role %', NEW.name, restoring::regrole
                USING DETAIL = format('Role %s does not exist.', dumped.owner);
            NEW.owner := restoring;
        END IF;
        INSERT INTO pushidx.durable_channels
            SELECT * FROM CAST(NEW::text AS pushidx.durable_channels);
    WHEN 'durable_events' THEN
        INSERT INTO pushidx.durable_events SELECT * FROM CAST(NEW::text AS pushidx.durable_events);
    WHEN 'durable_renames' THEN
        INSERT INTO pushidx.durable_renames
            SELECT * FROM CAST(NEW::text AS pushidx.durable_renames) WHERE tbl::oid <> 0;
    WHEN 'durable_subscriptions' THEN
        NEW.subscriber := coalesce(pushidx_internal.restored_role(NEW.subscriber), 0);
        NEW.behind_lsn := NULL;
        INSERT INTO pushidx.durable_subscriptions
            SELECT * FROM CAST(NEW::text AS pushidx.durable_subscriptions);

        -- The recovery worker ends these subscriptions; live/durable/dormant.h explains the states.
        IF NEW.tbl = '0' THEN
            INSERT INTO pushidx.durable_dormant
                VALUES (NEW.channel::bigint, NEW.id::bigint, restoring, 's', NULL, '',
                        format('table %s was not restored', dumped.tbl));
        ELSIF NEW.subscriber = '0' THEN
            INSERT INTO pushidx.durable_dormant
                VALUES (NEW.channel::bigint, NEW.id::bigint, restoring, 'a', NULL, '',
                        format('role %s was not restored', dumped.subscriber));
        END IF;
    WHEN 'rule_records' THEN
        -- A worker fails a rule that lacks any of these, and drops its channel.
        NEW.src := pushidx_internal.restored_table(NEW.src);
        NEW.dst := pushidx_internal.restored_table(NEW.dst);
        NEW.definition := CASE WHEN NEW.src IS NOT NULL AND NEW.dst IS NOT NULL
                               THEN pushidx_internal.restored_table(NEW.definition) END;
        IF NEW.tbl = '0' THEN
            RAISE WARNING 'the table of rule "%" is missing', NEW.name
                USING HINT = 'Call pushidx.drop_rule() to free its name.';
        END IF;
        INSERT INTO pushidx.rule_records SELECT * FROM CAST(NEW::text AS pushidx.rule_records);
    END CASE;
    RETURN NEW;
END
$$;
COMMENT ON FUNCTION pushidx_internal.adopt_durable_row IS
    'internal: restores a row of a durable channel or rule that version 0.1.0 dumped';

DO $$
DECLARE
    tbl text;
BEGIN
    FOREACH tbl IN ARRAY ARRAY['durable_channels', 'durable_events', 'durable_renames',
                               'durable_subscriptions', 'rule_records']
    LOOP
        EXECUTE pg_catalog.format($sql$
            CREATE OR REPLACE VIEW pushidx.dumped_%1$s AS SELECT %2$s WHERE false;
            COMMENT ON VIEW pushidx.dumped_%1$s IS
                'internal: takes the rows of %1$s that version 0.1.0 dumped';
            CREATE OR REPLACE TRIGGER adopt_row INSTEAD OF INSERT ON pushidx.dumped_%1$s
                FOR EACH ROW EXECUTE FUNCTION pushidx_internal.adopt_durable_row(%1$L);
        $sql$, tbl, (
            SELECT pg_catalog.string_agg(pg_catalog.format('NULL::text AS %I', attname), ', '
                                         ORDER BY attnum)
              FROM pg_catalog.pg_attribute
             WHERE attrelid = pg_catalog.format('pushidx.%s', tbl)::regclass::oid
               AND attnum > 0::smallint));
    END LOOP;
END
$$;

CREATE OR REPLACE TRIGGER notice_restore AFTER INSERT ON pushidx.dumped_durable_channels
    EXECUTE FUNCTION pushidx_internal.notice_restore();

REVOKE EXECUTE ON FUNCTION pushidx_internal.adopt_durable_row FROM PUBLIC;
