--
-- Dumping durable channels and rules.
--
-- A dump has them as rows of dumped_channels, in which tables and roles are named in text.  So a
-- missing table or role does not fail the COPY, and each role can be shown only its own channels
-- and rules.  The rows come in the order below.
--
--     ids                      the last block of subscription ids
--     policies ...             a digest for each table that has row-level security, and one for
--                              each watched table and role whose queries may read it
--     rename ...
--     channel, or rule         for each, followed by its own rows:
--         subscription ..., binding ..., step (a stored command) ..., event ..., end
--
-- The functions here read no view, since pg_dump forbids that, and lock no user's table.
--

-- Returns a digest of a table's policies for reading: of all of them, or of those that apply to the
-- given role.  It is empty if row-level security does not apply.  The digest covers the policies'
-- names, which mean the same after a restore.  It leaves out their expressions, whose text differs
-- between versions of the server; a policy is restored whole or not at all.
--
-- A view that relies on a primary key is restored as a placeholder first, and gets its query after
-- the rows.  Its digest tells which of the two it is.
CREATE OR REPLACE FUNCTION pushidx_internal.policies_digest(tbl oid, role oid DEFAULT NULL)
    RETURNS text
    LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    RETURN coalesce((
        SELECT encode(sha256(convert_to(ROW(c.relforcerowsecurity, ARRAY(
                   SELECT ROW(p.polname, p.polpermissive)::text
                     FROM pg_policy p
                    WHERE p.polrelid = c.oid AND p.polcmd IN ('r', '*')
                      AND (role IS NULL OR 0 = ANY (p.polroles)
                           OR EXISTS (SELECT FROM unnest(p.polroles) named
                                       WHERE pg_has_role(role, named, 'USAGE')))
                    ORDER BY p.polname))::text, 'UTF8')), 'hex')
          FROM pg_class c
         WHERE c.oid = tbl AND c.relrowsecurity
           AND NOT EXISTS (SELECT FROM pg_roles r
                            WHERE r.oid = role
                              AND (r.rolsuper OR r.rolbypassrls OR NOT c.relforcerowsecurity
                                   AND pg_has_role(role, c.relowner, 'USAGE')))), (
        SELECT 'defined'
          FROM pg_rewrite w JOIN pg_depend d ON (d.classid, d.objid) = (w.tableoid, w.oid)
         WHERE w.ev_class = tbl AND w.ev_type = '1' AND d.refclassid = 'pg_constraint'::regclass
         LIMIT 1), '');
END
$$;
COMMENT ON FUNCTION pushidx_internal.policies_digest IS
    'internal: a digest of a table''s row-level security';

-- The digest covers what a restore adds after the rows, so a restored subscription stays dormant
-- until the digest matches again.  For a rule's subscription it covers all of the rule's tables,
-- and the indexes and the trigger of the table that the rule fills.
CREATE OR REPLACE FUNCTION pushidx_internal.subscription_digest(
    channel bigint, tbl oid, subscriber oid
) RETURNS text
    LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    rule pushidx.rule_records := (SELECT r FROM pushidx.rule_records r WHERE r.channel = $1);
BEGIN
    RETURN encode(sha256(convert_to(ARRAY(
        SELECT ROW(
                   pushidx_internal.policies_digest(rel, subscriber),
                   ARRAY(SELECT attname FROM pg_attribute
                          WHERE attrelid = rel AND attnum > 0 AND NOT attisdropped
                            AND NOT has_column_privilege(subscriber, rel, attnum, 'SELECT')
                          ORDER BY 1),
                   ARRAY(SELECT attname FROM pg_attribute
                          WHERE attrelid = rel AND attnum = ANY (coalesce(
                                    (SELECT indkey::smallint[] FROM pg_index
                                      WHERE indrelid = rel AND indisvalid AND indisprimary),
                                    pushidx_internal.key_columns(rel)))
                          ORDER BY 1),
                   (SELECT count(*) FROM pg_index
                     WHERE indrelid = rel AND rel = rule.tbl AND indisvalid),
                   ARRAY(SELECT tgenabled FROM pg_trigger
                          WHERE tgrelid = rel AND tgname = 'pushidx_rule'))
          FROM unnest(ARRAY[tbl, rule.src, rule.dst, rule.tbl]::oid[]) WITH ORDINALITY t (rel, n)
         WHERE rel IS NOT NULL
         ORDER BY n)::text, 'UTF8')), 'hex');
END
$$;
COMMENT ON FUNCTION pushidx_internal.subscription_digest IS
    'internal: a digest of the policies, keys and privileges that a subscription rests on';

-- A restored query waits for this digest of each table that it may read.
CREATE OR REPLACE FUNCTION pushidx_internal.access_digest(tbl oid, subscriber oid) RETURNS text
    LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
AS $$
    SELECT CASE WHEN EXISTS (SELECT FROM pg_trigger
                              WHERE tgrelid = $1 AND tgfoid = 'pushidx.mark_watch()'::regprocedure)
                THEN pushidx_internal.subscription_digest(0, $1, $2) ELSE '' END
$$;
COMMENT ON FUNCTION pushidx_internal.access_digest IS
    'internal: a digest of a table''s watch, key, policies and privileges for a role';

CREATE OR REPLACE FUNCTION pushidx_internal.may_become(member oid, role oid) RETURNS boolean
    LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    RETURN coalesce(pg_has_role(member, role,
                                CASE WHEN current_setting('server_version_num')::integer < 160000
                                     THEN 'MEMBER' ELSE 'SET' END), false);
END
$$;
COMMENT ON FUNCTION pushidx_internal.may_become IS
    'internal: may one role run SET ROLE to another?';

CREATE OR REPLACE FUNCTION pushidx_internal.setting_is_secret(name text) RETURNS boolean
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'pushidx_setting_is_secret';
COMMENT ON FUNCTION pushidx_internal.setting_is_secret IS
    'internal: does SHOW refuse a setting to users?';

CREATE OR REPLACE FUNCTION pushidx_internal.anonymous_claims(claims text[]) RETURNS text[]
    LANGUAGE c IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'pushidx_anonymous_claims';
COMMENT ON FUNCTION pushidx_internal.anonymous_claims IS
    'internal: the claims that a filter needs while no policy applies to it';

-- Returns the attributes that a dump has in place of a subscription's claims.  Claims are pairs of
-- a name and a value; see live/filter/claims.h.  They come from the session that subscribed, so
-- they are withheld unless the dumping role may become both the subscriber and that session's user.
-- Sharing the channel is not enough.  The values of secret settings are blanked.  A plain filter,
-- which has no policy or subquery, can do without the claims that tell of the session's user.
CREATE OR REPLACE FUNCTION pushidx_internal.dump_claims(
    claims text[], subscriber oid, dumper oid, is_plain boolean
) RETURNS jsonb
    LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    shown boolean := pushidx_internal.may_become(dumper, subscriber);
BEGIN
    FOR n IN 1 .. coalesce(cardinality(claims), 0) BY 2 LOOP
        IF claims[n] = 'session_authorization' AND claims[n + 1] <> session_user THEN
            shown := shown
                AND pushidx_internal.may_become(dumper, to_regrole(quote_ident(claims[n + 1])));
        ELSIF pushidx_internal.setting_is_secret(ltrim(claims[n], '~')) THEN
            claims[n + 1] := '';
        END IF;
    END LOOP;
    RETURN CASE WHEN shown THEN jsonb_build_object('claims', claims)
                WHEN is_plain AND pushidx_internal.may_become(dumper, subscriber)
                THEN jsonb_build_object('claims', pushidx_internal.anonymous_claims(claims))
                ELSE '{"claims": null, "frozen": null, "withheld": true}' END;
END
$$;
COMMENT ON FUNCTION pushidx_internal.dump_claims IS 'internal: the claims that a role may see';

-- Events of rules are left out, since a restored rule is rebuilt.  Ranks are printed exactly.
CREATE OR REPLACE FUNCTION pushidx_internal.dump_channel(
    channel bigint, dumper oid, with_events boolean
) RETURNS SETOF pushidx.dumped_channels
    LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET extra_float_digits = 3
AS $$
#variable_conflict use_column
DECLARE
    none constant json := NULL;
    reads_all constant boolean := pg_has_role(dumper, 'pg_read_all_data', 'USAGE');
BEGIN
    -- Alterations that are still in durable_steps are dumped as part of their subscriptions.
    RETURN QUERY
        WITH forms AS MATERIALIZED (
            SELECT coalesce(tbl::oid, 0) AS relid, subscriber,
                   pushidx_internal.subscription_digest($1, coalesce(tbl::oid, 0), subscriber)
                       AS awaits,
                   pushidx_internal.policies_digest(tbl, subscriber) = '' AS has_no_policy
              FROM pushidx.durable_subscriptions WHERE channel = $1 GROUP BY tbl, subscriber
        ), alterations AS MATERIALIZED (
            SELECT subscription AS id, jsonb_object_agg(name, setting ORDER BY position) AS changes
              FROM pushidx.durable_steps a, jsonb_each(to_jsonb(a)) c (name, setting)
             WHERE channel = $1 AND setting <> 'null'
               AND name IN ('params', 'claims', 'expires_at', 'frozen', 'renewable')
             GROUP BY subscription)
        SELECT 'subscription',
               jsonb_strip_nulls(
                   to_jsonb(s) - '{channel, baseline, settings, resolved_at, behind_lsn}'::text[]
                   || CASE WHEN s.tbl IS NULL THEN '{"names": [], "digest": 0}'::jsonb ELSE '{}' END
                   || jsonb_build_object('awaits', coalesce(d.digest, f.awaits))
                   || CASE WHEN d.state = 'a'
                           THEN pushidx_internal.dump_claims(NULL, NULL, dumper, false)
                           WHEN reads_all THEN '{}'
                           ELSE pushidx_internal.dump_claims(s.claims, s.subscriber, dumper,
                                                             NOT s.renewable AND f.has_no_policy)
                      END),
               none, none, none
          FROM pushidx.durable_subscriptions stored
          LEFT JOIN alterations a USING (id)
          LEFT JOIN pushidx.durable_dormant d USING (channel, id)
          JOIN forms f ON f.relid = coalesce(stored.tbl::oid, 0)
                      AND f.subscriber = stored.subscriber
         CROSS JOIN jsonb_populate_record(stored, coalesce(a.changes, '{}')) s
         WHERE stored.channel = $1 ORDER BY stored.id;
    RETURN QUERY
        SELECT 'binding', to_jsonb(b) - '{channel, xid, position}'::text[], none, none, none
          FROM pushidx.durable_bindings b WHERE channel = $1;

    -- The order in which the commands' transactions committed is not stored.  The order of each
    -- transaction's last command is the closest substitute.
    RETURN QUERY
        SELECT 'step',
               jsonb_build_object('subscription', subscription, 'kind', kind, 'value', value),
               none, none, none
          FROM pushidx.durable_steps s WHERE channel = $1 AND kind IN ('x', 'b', 'u', 'm')
         ORDER BY max(position) OVER (PARTITION BY xid), position;

    -- Users' rows stay json, since jsonb cannot hold every value that json can.
    RETURN QUERY
        SELECT 'event',
               jsonb_strip_nulls(jsonb_build_object(
                   'seq', seq, 'subscriptions', subscriptions, 'op', op, 'cause', cause, 'tbl', tbl,
                   'lsn', lsn, 'xid', xid, 'committed_at', committed_at,
                   'last_in_xact', last_in_xact, 'detail', detail, 'bytes', bytes,
                   'events', events, 'stored_at', stored_at, 'rank', rank::text)),
               e.key, e.new, e.old
          FROM pushidx.durable_events e
         WHERE with_events AND channel = $1
           AND seq > (SELECT seq FROM pushidx.durable_cursors WHERE channel = $1)
         ORDER BY seq;
    RETURN QUERY SELECT 'end', '{}'::jsonb, none, none, none;
END
$$;
COMMENT ON FUNCTION pushidx_internal.dump_channel IS
    'internal: the rows that follow a channel''s in a dump';

CREATE OR REPLACE FUNCTION pushidx_internal.dump_rows_for(dumper oid)
    RETURNS SETOF pushidx.dumped_channels
    LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off
AS $$
DECLARE
    none constant json := NULL;
    reads_all constant boolean := pg_has_role(dumper, 'pg_read_all_data', 'USAGE');
    item record;
    left_out bigint := 0;
BEGIN
    RETURN QUERY
        SELECT 'ids', jsonb_build_object('id', last_value), none, none, none
          FROM pushidx.subscription_ids WHERE is_called;
    RETURN QUERY
        SELECT 'policies',
               jsonb_build_object('tbl', oid::regclass,
                                  'digest', pushidx_internal.policies_digest(oid)),
               none, none, none
          FROM pg_class
         WHERE (relrowsecurity OR relkind = 'v' AND pushidx_internal.policies_digest(oid) <> '')
           AND relpersistence <> 't'
           AND EXISTS (SELECT FROM pushidx.durable_subscriptions s
                         LEFT JOIN pg_class t ON t.oid = s.tbl
                        WHERE s.renewable OR t.relrowsecurity)
         ORDER BY oid;
    RETURN QUERY
        SELECT 'policies',
               jsonb_build_object('tbl', rel::regclass, 'subscriber', subscriber,
                                  'digest', pushidx_internal.access_digest(rel, subscriber)),
               none, none, none
          FROM (SELECT DISTINCT s.subscriber
                  FROM pushidx.durable_subscriptions s
                  JOIN pushidx.durable_channels c ON c.id = s.channel
                  JOIN pg_authid r ON r.oid = s.subscriber
                 WHERE s.tbl IS NULL AND (reads_all OR pg_has_role(dumper, c.owner::oid, 'USAGE'))
               ) subscribers,
               (SELECT DISTINCT tgrelid FROM pg_trigger
                 WHERE tgfoid = 'pushidx.mark_watch()'::regprocedure) watched (rel)
         WHERE has_any_column_privilege(subscriber::oid, rel, 'SELECT')
         ORDER BY subscriber, rel;
    RETURN QUERY
        SELECT 'rename', to_jsonb(r), none, none, none
          FROM pushidx.durable_renames r
         WHERE reads_all OR has_any_column_privilege(dumper, tbl, 'SELECT')
         ORDER BY id;

    FOR item IN
        SELECT 'channel' AS kind, c.id, c.owner::oid, 0 AS depth,
               to_jsonb(c) - 'id' || jsonb_build_object(
                   'cursor', to_jsonb(k) - 'channel',
                   'tail', to_jsonb(t) - '{channel, origin, lsn}'::text[]) AS attributes
          FROM pushidx.durable_channels c
          JOIN pushidx.durable_cursors k ON k.channel = c.id
          JOIN pushidx.durable_tails t ON t.channel = c.id
         WHERE NOT starts_with(c.name, 'pushidx rule ')
        UNION ALL
        SELECT 'rule', r.channel, t.relowner, r.depth,
               to_jsonb(r) - '{channel, seq, stamp}'::text[] || jsonb_build_object('owner', c.owner)
          FROM pushidx.rule_records r
          JOIN pg_class t ON t.oid = r.tbl
          LEFT JOIN pushidx.durable_channels c ON c.id = r.channel
         ORDER BY depth, id
    LOOP
        IF reads_all OR pg_has_role(dumper, item.owner, 'USAGE') THEN
            RETURN QUERY SELECT item.kind, item.attributes, none, none, none;
            RETURN QUERY
                SELECT * FROM pushidx_internal.dump_channel(item.id, dumper, item.kind = 'channel');
        ELSE
            left_out := left_out + 1;
        END IF;
    END LOOP;
    IF left_out > 0 THEN
        RAISE WARNING 'the dump leaves out % durable channels or rules of other roles', left_out
            USING HINT = 'Dump as a superuser, or as a member of pg_read_all_data.';
    END IF;
END
$$;
COMMENT ON FUNCTION pushidx_internal.dump_rows_for IS 'internal: the rows that a role may dump';

CREATE OR REPLACE FUNCTION pushidx_internal.dump_rows() RETURNS SETOF pushidx.dumped_channels
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'pushidx_dump_rows';
COMMENT ON FUNCTION pushidx_internal.dump_rows IS
    'internal: the rows that the current user may dump';

REVOKE EXECUTE ON FUNCTION
    pushidx_internal.policies_digest, pushidx_internal.subscription_digest,
    pushidx_internal.may_become, pushidx_internal.setting_is_secret, pushidx_internal.dump_claims,
    pushidx_internal.access_digest, pushidx_internal.dump_channel, pushidx_internal.dump_rows_for,
    pushidx_internal.anonymous_claims
    FROM PUBLIC;
