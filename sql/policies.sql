-- Row-level security and live subqueries, as a gateway meets them.
CREATE EXTENSION pushidx;
SET client_min_messages = warning;
CREATE ROLE regress_pushidx_user;

CREATE TABLE messages (id int PRIMARY KEY, room int, author text);
CREATE TABLE members (who text, room int, seen int, PRIMARY KEY (who, room));
INSERT INTO messages VALUES (1, 1, 'ann'), (2, 2, 'ben'), (3, 3, 'ben');
INSERT INTO members VALUES ('ann', 1), ('ben', 2), ('ben', 3);
GRANT SELECT ON messages, members TO regress_pushidx_user;
SELECT pushidx.watch('messages');

CREATE FUNCTION me() RETURNS text STABLE RETURN current_setting('pushidx_test.who', true);
ALTER TABLE messages ENABLE ROW LEVEL SECURITY;
CREATE POLICY readers ON messages USING (author = me());

CREATE TABLE subs (who text, id bigint);
CREATE PROCEDURE subscribe_as(who text) LANGUAGE plpgsql AS $$
DECLARE
    id bigint;
BEGIN
    SET LOCAL ROLE regress_pushidx_user;
    PERFORM set_config('pushidx_test.who', who, true);
    id := pushidx.subscribe('messages');
    RESET ROLE;
    INSERT INTO subs VALUES (who, id);
END $$;
CREATE VIEW events AS
    SELECT s.who, e.op, e.cause, e.new, e.old
      FROM pushidx.sync(), pushidx.receive() e, subs s
     WHERE s.id = ANY (e.subscriptions)
     ORDER BY s.who, e.seq;
CREATE VIEW guards AS
    SELECT who, guard, subscriber FROM subs JOIN pushidx.subscriptions USING (id) ORDER BY who;

-- A policy on a claim is a guard, as a filter would be.
CALL subscribe_as('ann');
CALL subscribe_as('ben');
TABLE events;
TABLE guards;

-- Each side of a handover sees only its own version.
UPDATE messages SET author = 'ann', room = 1 WHERE id = 2;
TABLE events;

-- A new policy applies under the claims that each subscription was made with.  No row differs.
SELECT pushidx.watch('members');
ALTER POLICY readers ON messages USING (room IN (SELECT room FROM members WHERE who = me()));
TABLE events;
TABLE guards;

-- Only Ben's subquery could have read this row, and nobody's reads that column.
BEGIN;
INSERT INTO messages VALUES (4, 3, 'cat');
DELETE FROM members WHERE who = 'ben' AND room = 3;
COMMIT;
UPDATE members SET seen = 1;
TABLE events;
TABLE guards;

-- What cannot be kept true ends the subscriptions, and refuses new ones.
SELECT pushidx.unwatch('members');
SELECT who, op FROM events WHERE op <> 'reset';
\set SHOW_CONTEXT never
CALL subscribe_as('ann');
ALTER POLICY readers ON messages USING (random() < 2);
CALL subscribe_as('ann');
SELECT subscriptions, size FROM pushidx.guard_stats;

DROP VIEW events, guards;
DROP TABLE messages, members, subs;
DROP ROUTINE me, subscribe_as;
DROP ROLE regress_pushidx_user;
DROP EXTENSION pushidx;
