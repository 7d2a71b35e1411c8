--
-- Restoring durable channels and rules from the rows that 37-dump.sql describes.
--
-- Anybody may insert such rows, so they are untrusted input: a role can restore only what it could
-- have made itself, and no row can interfere with another channel.  What cannot be restored is left
-- out with a warning, except that a subscription ends with a reason.
--
-- Each row may come in a transaction of its own.  Until a channel's "end" row has come, its tail
-- has the origin 1, and the recovery worker leaves the channel alone.  From then on the origin is
-- 2, and the channel takes no more rows. live/store/durable.h names these origins.
--
-- The argument "restoring" is the role that runs the restore.
--

-- A table or role that had been dropped was dumped as a number, which means nothing here.
CREATE OR REPLACE FUNCTION pushidx_internal.restored_table(name text) RETURNS oid
    LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
    AS $$ BEGIN RETURN CASE WHEN name !~ '^([0-9]+|-)$' THEN to_regclass(name)::oid END; END $$;
COMMENT ON FUNCTION pushidx_internal.restored_table IS
    'internal: the table that a dump names, or NULL';

CREATE OR REPLACE FUNCTION pushidx_internal.restored_role(name text) RETURNS oid
    LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
    AS $$ BEGIN RETURN CASE WHEN name !~ '^([0-9]+|-)$' THEN to_regrole(name)::oid END; END $$;
COMMENT ON FUNCTION pushidx_internal.restored_role IS
    'internal: the role that a dump names, or NULL';

CREATE OR REPLACE FUNCTION pushidx_internal.restore_check(condition boolean, what text) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    IF condition IS NOT TRUE THEN
        RAISE EXCEPTION 'the dump has an invalid %', what
            USING ERRCODE = 'invalid_parameter_value',
            HINT = 'Restore the rows of dumped_channels as pg_dump wrote them, in one session.';
    END IF;
END
$$;
COMMENT ON FUNCTION pushidx_internal.restore_check IS
    'internal: refuses a row that no dump would have';

CREATE OR REPLACE FUNCTION pushidx_internal.restore_require(restoring oid, function name)
    RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_proc
                    WHERE proname = function AND pronamespace = 'pushidx'::regnamespace
                      AND has_function_privilege(restoring, oid, 'EXECUTE'))
    THEN
        RAISE EXCEPTION 'permission denied for function %', function
            USING ERRCODE = 'insufficient_privilege', HINT = 'Restore as a role that may call it.';
    END IF;
END
$$;
COMMENT ON FUNCTION pushidx_internal.restore_require IS
    'internal: a role may restore only what it may call the function for';

CREATE OR REPLACE FUNCTION pushidx_internal.take_id() RETURNS bigint
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_take_id';
COMMENT ON FUNCTION pushidx_internal.take_id IS 'internal: a new id for a channel';

CREATE OR REPLACE FUNCTION pushidx_internal.reserve_id(id bigint) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_reserve_id';
COMMENT ON FUNCTION pushidx_internal.reserve_id IS
    'internal: keeps a restored id from being handed out';

CREATE OR REPLACE FUNCTION pushidx_internal.name_is_in_memory(name text) RETURNS boolean
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'pushidx_name_is_in_memory';
COMMENT ON FUNCTION pushidx_internal.name_is_in_memory IS
    'internal: has a channel in memory this name?';

CREATE OR REPLACE FUNCTION pushidx_internal.imposed_claims() RETURNS text[]
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'pushidx_imposed_claims';
COMMENT ON FUNCTION pushidx_internal.imposed_claims IS
    'internal: the claims that this session cannot shed';

-- Returns the limit on a restored counter.  An ordinary role's limit is half a superuser's, so that
-- its counters cannot later grow to a value that would fail a superuser's restore.
CREATE OR REPLACE FUNCTION pushidx_internal.counter_limit(restoring oid) RETURNS bigint
    LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
AS $$
    SELECT 1::bigint << CASE WHEN rolsuper THEN 62 ELSE 61 END FROM pg_roles WHERE oid = $1
$$;
COMMENT ON FUNCTION pushidx_internal.counter_limit IS
    'internal: the bound on a role''s restored counters';

-- Returns the channel's id, or NULL if its name is taken.  As with a table, the restoring role
-- becomes the owner if the channel cannot have its old owner.
CREATE OR REPLACE FUNCTION pushidx_internal.restore_channel(
    attributes jsonb, restoring oid, id bigint
) RETURNS bigint
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    c pushidx.durable_channels;
    k pushidx.durable_cursors := jsonb_populate_record(NULL::pushidx.durable_cursors,
                                                       attributes -> 'cursor');
    t pushidx.durable_tails := jsonb_populate_record(NULL::pushidx.durable_tails,
                                                     attributes -> 'tail');
BEGIN
    c := jsonb_populate_record(c, attributes - 'owner');
    PERFORM pushidx_internal.restore_check(
        c.format = 1 AND octet_length(c.name) BETWEEN 1 AND 63
        AND 0 <= ALL (ARRAY[c.first_seq, k.seq, k.bytes, t.discarded_seq, t.discarded_bytes,
                            t.events, t.resets, c.idle_microseconds - 1]) IS NOT FALSE
        AND t.seq >= greatest(c.first_seq, k.seq, t.discarded_seq)
        AND t.bytes >= greatest(k.bytes, t.discarded_bytes)
        AND greatest(t.seq, t.bytes, t.events, t.resets) < pushidx_internal.counter_limit(restoring),
        'channel');
    IF pushidx_internal.name_is_in_memory(c.name)
       OR EXISTS (SELECT FROM pushidx.durable_channels WHERE name = c.name)
    THEN
        RAISE WARNING 'channel "%" is not restored, since another has its name', c.name;
        RETURN NULL;
    END IF;

    c.owner := pushidx_internal.restored_role(attributes ->> 'owner');
    IF NOT pushidx_internal.may_become(restoring, c.owner) THEN
        c.owner := restoring;
        RAISE WARNING 'channel "%" is restored as that of role %', c.name, c.owner
            USING DETAIL = format('Role %s does not exist, or is not yours to become.',
                                  attributes ->> 'owner');
    END IF;
    SELECT id, id, id, 1, '0/0' INTO c.id, k.channel, t.channel, t.origin, t.lsn;
    INSERT INTO pushidx.durable_channels SELECT c.*;
    INSERT INTO pushidx.durable_cursors SELECT k.*;
    INSERT INTO pushidx.durable_tails SELECT t.*;
    RETURN id;
END
$$;
COMMENT ON FUNCTION pushidx_internal.restore_channel IS
    'internal: restores a row of the kind "channel"';

-- Returns the id of the rule's channel, or NULL if the rule has failed or is not restored.  The
-- channel is new and has no events, so no worker touches the rule until one of its subscriptions
-- stops being dormant.
CREATE OR REPLACE FUNCTION pushidx_internal.restore_rule(attributes jsonb, restoring oid)
    RETURNS bigint
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    r pushidx.rule_records;
BEGIN
    r := jsonb_populate_record(r, attributes - '{tbl, definition, src, dst, seq, stamp}'::text[]);
    r.channel := pushidx_internal.take_id();
    r.tbl := pushidx_internal.restored_table(attributes ->> 'tbl');
    r.definition := pushidx_internal.restored_table(attributes ->> 'definition');
    r.src := pushidx_internal.restored_table(attributes ->> 'src');
    r.dst := pushidx_internal.restored_table(attributes ->> 'dst');
    r.depth := least(r.depth, (SELECT count(*) + 1 FROM pushidx.rule_records));
    PERFORM pushidx_internal.restore_check(
        r.format = 1 AND octet_length(r.name) BETWEEN 1 AND 63 AND coalesce(r.top_k, 1) > 0
        AND (r.top_k IS NOT NULL OR NOT r.approximate) AND r.max_pairs > 0 AND r.depth > 0
        AND r.pairs BETWEEN 0 AND pushidx_internal.counter_limit(restoring), 'rule');

    IF NOT EXISTS (SELECT FROM pg_class
                    WHERE oid = r.tbl AND relkind = 'r' AND relpersistence <> 't'
                      AND pushidx_internal.may_become(restoring, relowner))
       OR EXISTS (SELECT FROM pg_class
                   WHERE oid = r.definition
                     AND (relkind <> 'v' OR relpersistence = 't'
                          OR NOT pushidx_internal.may_become(restoring, relowner)))
    THEN
        RAISE WARNING 'rule "%" is not restored, since its table is missing or not yours', r.name;
        RETURN NULL;
    ELSIF EXISTS (SELECT FROM pushidx.rule_records WHERE name = r.name OR tbl = r.tbl) THEN
        RAISE WARNING 'rule "%" is not restored, since another has its name or table', r.name;
        RETURN NULL;
    END IF;

    IF NOT coalesce(ARRAY[r.src, r.dst]::oid[] <@ ARRAY(
        SELECT d.refobjid
          FROM pg_rewrite w JOIN pg_depend d ON (d.classid, d.objid) = (w.tableoid, w.oid)
         WHERE w.ev_class = r.definition AND d.refclassid = 'pg_class'::regclass), false)
    THEN
        r.last_error := coalesce(r.last_error,
                                 'its definition, or something that it uses, was not restored');
        SELECT NULL, NULL, NULL INTO r.definition, r.src, r.dst;
    END IF;
    INSERT INTO pushidx.rule_records SELECT r.*;
    IF r.last_error IS NOT NULL THEN
        RETURN NULL;
    END IF;
    RETURN pushidx_internal.restore_channel(
        jsonb_build_object('name', 'pushidx rule ' || r.channel, 'owner', attributes -> 'owner')
        || '{"format": 1, "notify": false, "first_seq": 1, "cursor": {"seq": 1, "bytes": 0},
             "tail": {"seq": 1, "bytes": 0, "discarded_seq": 1, "discarded_bytes": 0,
                      "events": 0, "resets": 0}}',
        restoring, r.channel);
END
$$;
COMMENT ON FUNCTION pushidx_internal.restore_rule IS 'internal: restores a row of the kind "rule"';

-- Claims are pairs of a name and a value; see live/filter/claims.h.  A worker applies most of them
-- as SET would for the subscriber, which checks privileges.  It trusts the session user and the
-- notes, whose names begin with a colon, so those are checked here.
CREATE OR REPLACE FUNCTION pushidx_internal.claims_are_own(claims text[]) RETURNS boolean
    LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    RETURN NOT EXISTS (
        SELECT FROM generate_series(1, cardinality(claims), 2) n, lower(claims[n]) name
         WHERE CASE WHEN name = 'session_authorization' THEN claims[n + 1] <> session_user
                    ELSE starts_with(name, ':')
                         AND name NOT IN (':inherits', ':schema', ':system_user') END);
END
$$;
COMMENT ON FUNCTION pushidx_internal.claims_are_own IS
    'internal: could this session have had these claims?';

-- A restored subscription starts out dormant; live/durable/dormant.h explains the states.
CREATE OR REPLACE FUNCTION pushidx_internal.restore_subscription(
    attributes jsonb, restoring oid, channel bigint
) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    s pushidx.durable_subscriptions;
    trusted constant boolean := rolsuper FROM pg_roles WHERE oid = restoring;
    state "char" := 'a';
    detail text;
    imposed text[];
BEGIN
    s := jsonb_populate_record(
        s, attributes - '{tbl, subscriber, settings, baseline, resolved_at, behind_lsn}'::text[]);
    s.channel := channel;
    s.ready := false;
    IF attributes ? 'tbl' THEN
        s.tbl := coalesce(pushidx_internal.restored_table(attributes ->> 'tbl'), 0);
    ELSE
        -- A query holds no rows here, and the recovery worker finds out what its names mean.
        SELECT 0, '{}', true INTO s.digest, s.names, s.renewable;
        PERFORM pushidx_internal.restore_check(
            s.filter IS NOT NULL AND s.pace_microseconds BETWEEN 0 AND 1::bigint << 62
            AND NOT EXISTS (SELECT FROM pushidx.rule_records r WHERE r.channel = $3),
            'subscription');
    END IF;
    s.subscriber := coalesce(pushidx_internal.restored_role(attributes ->> 'subscriber'), 0);
    PERFORM pushidx_internal.restore_check(
        attributes ->> 'awaits' IS NOT NULL
        AND (s.claims IS NULL OR array_ndims(s.claims) = 1 AND cardinality(s.claims) % 2 = 0
             AND array_lower(s.claims, 1) = 1 AND num_nulls(VARIADIC s.claims) = 0),
        'subscription');
    PERFORM pushidx_internal.reserve_id(s.id);

    -- The claims named ":object" hold OIDs, which mean nothing in this database.
    s.claims := nullif(ARRAY(
        SELECT unnest(s.claims[n:n + 1]) FROM generate_series(1, cardinality(s.claims), 2) n
         WHERE s.claims[n] <> ':object'), '{}');

    -- A plain filter can do without another user's claims, and then no policy can apply to it.
    IF NOT trusted AND NOT s.renewable AND NOT pushidx_internal.claims_are_own(s.claims) THEN
        s.claims := pushidx_internal.anonymous_claims(s.claims);
    END IF;

    IF s.tbl::oid = 0 THEN
        state := 's';
        detail := format('table %s was not restored', attributes ->> 'tbl');
    ELSIF s.subscriber::oid = 0 THEN
        detail := format('role %s was not restored', attributes ->> 'subscriber');
    ELSIF attributes ? 'withheld' THEN
        detail := 'it was dumped or restored by a role that may not act as its subscriber';
    ELSIF NOT trusted AND NOT (pushidx_internal.may_become(restoring, s.subscriber)
                               AND pushidx_internal.claims_are_own(s.claims)) THEN
        detail := format('role %s may not restore a subscription that another has made',
                         restoring::regrole);
    ELSIF NOT trusted AND EXISTS (SELECT FROM pushidx.durable_dormant WHERE id = s.id) THEN
        -- The recovery worker checks only the ids that are in memory, so check the dormant ones
        -- here.
        detail := 'another subscription has its id';
    ELSE
        state := 'w';
    END IF;

    -- Without these claims, a worker would read the subscription with its own values.
    IF NOT trusted THEN
        PERFORM pushidx_internal.restore_require(
            restoring, CASE WHEN s.tbl IS NULL THEN 'subscribe_query' ELSE 'subscribe' END);
        imposed := ARRAY['session_authorization', session_user::text]
            || pushidx_internal.imposed_claims();
        s.claims := imposed || ARRAY(
            SELECT unnest(s.claims[n:n + 1]) FROM generate_series(1, cardinality(s.claims), 2) n
             WHERE NOT EXISTS (SELECT FROM generate_series(1, cardinality(imposed), 2) i
                                WHERE lower(imposed[i]) = lower(s.claims[n])));
    END IF;
    INSERT INTO pushidx.durable_subscriptions SELECT s.*;
    INSERT INTO pushidx.durable_dormant
        VALUES (channel, s.id, restoring, state, NULL, attributes ->> 'awaits', detail);
END
$$;
COMMENT ON FUNCTION pushidx_internal.restore_subscription IS
    'internal: restores a row of the kind "subscription"';

-- Bindings and commands get XIDs that no transaction has, so that later rows cannot collide with
-- them.
CREATE OR REPLACE FUNCTION pushidx_internal.restore_part(
    part pushidx.dumped_channels, restoring oid, id bigint
) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    b pushidx.durable_bindings;
    s pushidx.durable_steps;
    e pushidx.durable_events;
    tail pushidx.durable_tails;
BEGIN
    SELECT t.* INTO tail
      FROM pushidx.durable_channels JOIN pushidx.durable_tails t ON channel = durable_channels.id
     WHERE channel = $3 AND origin = 1 AND pushidx_internal.may_become(restoring, owner)
       FOR SHARE OF t;
    PERFORM pushidx_internal.restore_check(FOUND, 'order of rows');

    CASE part.kind
    WHEN 'subscription' THEN
        PERFORM pushidx_internal.restore_subscription(part.attributes, restoring, id);
    WHEN 'binding' THEN
        b := jsonb_populate_record(b, part.attributes);
        INSERT INTO pushidx.durable_bindings
            SELECT id, b.subscription, b.hash, 0, coalesce(max(position), 0) + 1, b.value
              FROM pushidx.durable_bindings
             WHERE (channel, subscription, hash, xid) = (id, b.subscription, b.hash, 0);
    WHEN 'step' THEN
        s := jsonb_populate_record(s, part.attributes);
        PERFORM pushidx_internal.restore_check(
            s.kind IN ('x', 'm') OR s.kind IN ('b', 'u') AND s.value IS NOT NULL, 'step');
        INSERT INTO pushidx.durable_steps
            SELECT id, 1, coalesce(max(position), 0) + 1, s.subscription, s.kind, s.value
              FROM pushidx.durable_steps WHERE (channel, xid) = (id, 1);
    WHEN 'event' THEN
        e := jsonb_populate_record(e, part.attributes - 'tbl');
        e.channel := id;
        IF part.attributes ? 'tbl' THEN
            e.tbl := coalesce(pushidx_internal.restored_table(part.attributes ->> 'tbl'), 0);
        END IF;
        e.key := part.key;
        e.new := part.new;
        e.old := part.old;
        PERFORM pushidx_internal.restore_check(
            e.seq BETWEEN 2 AND tail.seq AND e.bytes BETWEEN 0 AND tail.bytes
            AND e.events BETWEEN 0 AND tail.events, 'event');
        INSERT INTO pushidx.durable_events SELECT e.*;
    WHEN 'end' THEN
        UPDATE pushidx.durable_tails SET origin = 2 WHERE channel = id;
    END CASE;
END
$$;
COMMENT ON FUNCTION pushidx_internal.restore_part IS
    'internal: restores a row that belongs to a channel';

-- "channel" is the channel that the session's earlier rows have begun, or NULL.  Returns the value
-- to pass with the next row.  The plans are made while the tables are empty, so the settings force
-- plans that still suit the tables when they are full.
CREATE OR REPLACE FUNCTION pushidx_internal.restore_row_for(
    part pushidx.dumped_channels, restoring oid, channel bigint
) RETURNS bigint
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
    SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off
AS $$
DECLARE
    attributes constant jsonb := part.attributes;
    rel oid;
    role oid := 0;
BEGIN
    CASE part.kind
    WHEN 'subscription', 'binding', 'step', 'event', 'end' THEN
        IF channel IS NOT NULL THEN
            PERFORM pushidx_internal.restore_part(part, restoring, channel);
        END IF;
        RETURN CASE WHEN part.kind <> 'end' THEN channel END;
    WHEN 'channel' THEN
        PERFORM pushidx_internal.restore_require(restoring, 'create_channel');
        PERFORM pushidx_internal.restore_check(
            NOT starts_with(attributes ->> 'name', 'pushidx rule '), 'channel');
        RETURN pushidx_internal.restore_channel(attributes, restoring, pushidx_internal.take_id());
    WHEN 'rule' THEN
        PERFORM pushidx_internal.restore_require(restoring, 'create_rule');
        RETURN pushidx_internal.restore_rule(attributes, restoring);
    WHEN 'ids' THEN
        PERFORM pushidx_internal.reserve_id((attributes ->> 'id')::bigint + 1023);
        DELETE FROM pushidx.durable_policies
         WHERE restored_by = restoring
           AND NOT EXISTS (SELECT FROM pushidx.durable_dormant WHERE restored_by = restoring);
    WHEN 'policies' THEN
        rel := pushidx_internal.restored_table(attributes ->> 'tbl');
        IF attributes ? 'subscriber' THEN
            role := pushidx_internal.restored_role(attributes ->> 'subscriber');
        END IF;
        INSERT INTO pushidx.durable_policies
            SELECT restoring, role, rel, attributes ->> 'digest' WHERE num_nulls(role, rel) = 0
                ON CONFLICT (restored_by, subscriber, tbl) DO UPDATE SET digest = excluded.digest;
    WHEN 'rename' THEN
        -- A rename affects everybody's subscriptions, so only a role that could rename the column
        -- may restore it.
        PERFORM pushidx_internal.reserve_id((attributes ->> 'id')::bigint);
        INSERT INTO pushidx.durable_renames
            SELECT (attributes ->> 'id')::bigint, oid, attributes ->> 'old_name',
                   attributes ->> 'new_name'
              FROM pg_class
             WHERE oid = pushidx_internal.restored_table(attributes ->> 'tbl')
               AND pg_has_role(restoring, relowner, 'USAGE')
                ON CONFLICT DO NOTHING;
    ELSE
        PERFORM pushidx_internal.restore_check(false, 'kind of row');
    END CASE;
    RETURN NULL;
END
$$;
COMMENT ON FUNCTION pushidx_internal.restore_row_for IS
    'internal: restores a row on behalf of a role';

CREATE OR REPLACE FUNCTION pushidx_internal.restore_row() RETURNS trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_restore_row';
COMMENT ON FUNCTION pushidx_internal.restore_row IS
    'internal: restores a row on behalf of the current user';

-- For a query, "role" is its subscriber, and watches, keys and that role's privileges count too.
-- For a filter it is zero.
CREATE OR REPLACE FUNCTION pushidx_internal.tables_lacking_policies(restoring oid, role oid)
    RETURNS oid[]
    LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
AS $$
    SELECT ARRAY(SELECT tbl FROM pushidx.durable_policies
                  WHERE restored_by = restoring AND subscriber IN (0, role)
                    AND digest <> CASE WHEN subscriber = 0
                                       THEN pushidx_internal.policies_digest(tbl)
                                       ELSE pushidx_internal.access_digest(tbl, subscriber) END)
$$;
COMMENT ON FUNCTION pushidx_internal.tables_lacking_policies IS
    'internal: the tables whose row-level security is not as in the dump that a role restored';

REVOKE EXECUTE ON FUNCTION
    pushidx_internal.restored_table, pushidx_internal.restored_role, pushidx_internal.restore_check,
    pushidx_internal.restore_require, pushidx_internal.take_id, pushidx_internal.reserve_id,
    pushidx_internal.name_is_in_memory, pushidx_internal.imposed_claims,
    pushidx_internal.counter_limit, pushidx_internal.restore_channel, pushidx_internal.restore_rule,
    pushidx_internal.claims_are_own, pushidx_internal.restore_subscription,
    pushidx_internal.restore_part, pushidx_internal.restore_row_for, pushidx_internal.restore_row,
    pushidx_internal.tables_lacking_policies
    FROM PUBLIC;
