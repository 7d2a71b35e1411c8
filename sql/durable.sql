-- A durable channel: its events are consumed by the transaction that acts on them.
CREATE EXTENSION pushidx;
CREATE TABLE alerts (id int PRIMARY KEY, level int, site text);
CREATE TABLE sent (op text, id int);
INSERT INTO alerts VALUES (1, 5, 'north'), (2, 1, 'north'), (3, 9, 'south');
SELECT pushidx.watch('alerts');

SELECT pushidx.create_channel('pager', durable => true);
SELECT pushidx.create_channel('pager');
SELECT pushidx.create_channel('pager', durable => true, if_not_exists => true);
SELECT pushidx.subscribe('alerts', 'level >= $1', ARRAY[5], channel => 'pager', bind_on => 'site') AS sub \gset
CREATE VIEW events AS
    SELECT e.op, e.cause, e.new, e.old, e.last_in_xact AS last
      FROM pushidx.sync(), pushidx.receive('pager') e;
CREATE VIEW backlog AS
    SELECT name, durable, subscriptions, backlog, oldest_at IS NOT NULL AS has_oldest, resets
      FROM pushidx.sync(), pushidx.channels WHERE name = 'pager';
TABLE events;
SELECT pushidx.bind(:sub, 'north'::text);
TABLE events;
SELECT channel, tbl, filter, params, state FROM pushidx.subscriptions;
SELECT temporary FROM pg_replication_slots WHERE database = current_database();

INSERT INTO alerts VALUES (4, 7, 'north'), (5, 7, 'south');
UPDATE alerts SET level = 6 WHERE id IN (1, 2);
TABLE backlog;

-- What a rollback gives back is read again.
BEGIN;
INSERT INTO sent SELECT op, (key->>'id')::int FROM pushidx.receive('pager', 1) RETURNING *;
SAVEPOINT s;
INSERT INTO sent SELECT op, (key->>'id')::int FROM pushidx.receive('pager') RETURNING *;
ROLLBACK TO s;
COMMIT;
TABLE backlog;

-- With "after", an event stays until a later call has passed it.
BEGIN;
SELECT min(seq) - 1 AS seen, min(seq) AS next, max(seq) AS last FROM pushidx.receive('pager') \gset
ROLLBACK;
SELECT op, key FROM pushidx.receive('pager', after => :seen);
SELECT op, key FROM pushidx.receive('pager', after => :next);
SELECT op, key FROM pushidx.receive('pager', after => :next);
\set VERBOSITY sqlstate
SELECT op FROM pushidx.receive('pager', after => :seen);
SELECT op FROM pushidx.receive('pager', after => :last + 1);
\set VERBOSITY default
SELECT op, key FROM pushidx.receive('pager', after => :last);
TABLE backlog;

-- The channel outlives the connection, and a lost slot is never passed over in silence.
DELETE FROM alerts WHERE id = 4;
SELECT pushidx.sync();
SELECT pushidx.drop_slot();
DELETE FROM alerts WHERE id = 1;
\connect
SELECT pushidx.watch('alerts');
TABLE events;

-- Its last events outlive the watch.
SELECT pushidx.unwatch('alerts');
TABLE events;
SELECT pushidx.drop_channel('pager');
TABLE events;

DROP VIEW events, backlog;
DROP TABLE alerts, sent;
DROP EXTENSION pushidx;
