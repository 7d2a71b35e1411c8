-- One subscription's life: rows entering, changing in and leaving a filter.
CREATE EXTENSION pushidx;
SELECT * FROM pushidx.check_setup();

CREATE TABLE orders (id int PRIMARY KEY, tenant_id int, status varchar(10), amount numeric, note text);
INSERT INTO orders VALUES (1, 42, 'open', 150, 'say "hi"'), (2, 42, 'open', 50, NULL), (3, 7, 'open', 500, NULL);
SELECT pushidx.watch('orders');
SELECT pushidx.watch('orders');
SELECT relreplident FROM pg_class WHERE oid = 'orders'::regclass;

CREATE VIEW events AS
    SELECT e.subscriptions AS subs, e.op, e.cause, e.key, e.new, e.old, e.last_in_xact AS last
      FROM pushidx.sync(), pushidx.receive() e;

SELECT pushidx.subscribe('orders', 'tenant_id = $1 AND amount > $2', ARRAY[42, 100]) AS sub \gset
TABLE events;
SELECT id, channel, tbl, filter, params, guard, subscriber = quote_ident(current_user)::regrole AS mine, state
  FROM pushidx.subscriptions;

UPDATE orders SET amount = 200 WHERE id IN (2, 3);      -- 2 enters; 3 is another tenant's
UPDATE orders SET note = NULL WHERE id = 1;             -- an edit
UPDATE orders SET note = note;                          -- changes nothing
UPDATE orders SET amount = 200.0 WHERE id = 2;          -- equal, but not the same
UPDATE orders SET tenant_id = 7 WHERE id = 1;           -- leaves; its new version stays hidden
UPDATE orders SET id = 20 WHERE id = 2;                 -- a key always splits
INSERT INTO orders VALUES (4, NULL, 'open', 999, NULL); -- NULL is not 42
DELETE FROM orders WHERE id IN (3, 20);
TABLE events;

-- A commit's events carry its position, XID and time.
BEGIN;
INSERT INTO orders VALUES (5, 42, 'open', 101, NULL);
SELECT pg_current_xact_id() AS xid, pg_current_wal_insert_lsn() AS before \gset
COMMIT;
SELECT tbl, xid = :'xid' AS xid_ok, lsn > :'before' AS lsn_ok, committed_at <= now() AS time_ok
  FROM pushidx.receive(timeout => '30s');

SELECT pushidx.resend(:sub);
TABLE events;
TRUNCATE orders;
TABLE events;
SELECT pushidx.unsubscribe(:sub), pushidx.unsubscribe(:sub);
INSERT INTO orders VALUES (1, 42, 'open', 150, NULL), (2, 43, 'open', 10, NULL), (3, 44, 'open', 10, NULL);
TABLE events;

-- A rollback undoes a subscription, and subscriptions due the same event share it.
BEGIN;
SELECT pushidx.subscribe('orders', 'id = 1', columns => '{status}');
SAVEPOINT s;
SELECT pushidx.subscribe('orders');
ROLLBACK TO s;
SELECT pushidx.subscribe('orders', 'id = $1', ARRAY[1], columns => '{status}');
SELECT pushidx.subscribe('orders', 'id = 1', columns => '{status}', split_on => '{amount}', initial => false);
COMMIT;
TABLE events;
UPDATE orders SET note = 'not in the payload' WHERE id = 1;
UPDATE orders SET status = 'paid' WHERE id = 1;
UPDATE orders SET amount = 0 WHERE id = 1;
TABLE events;
SELECT count(pushidx.unsubscribe(id)) FROM pushidx.subscriptions;

-- Bound values are coerced, and stack.
SELECT pushidx.subscribe('orders', columns => '{tenant_id}', bind_on => 'tenant_id') AS sub \gset
TABLE events;
SELECT pushidx.bind(:sub, 42, 43), pushidx.bind(:sub, '42');
TABLE events;
SELECT pushidx.unbind(:sub, 42.0), pushidx.unbind(:sub, 99);
UPDATE orders SET tenant_id = 43 WHERE id = 1;
TABLE events;
SELECT pushidx.unbind(:sub, 43), pushidx.bind(:sub, VARIADIC ARRAY[44]);
TABLE events;

SELECT pushidx.subscribe('orders', expires_at => now() - interval '1s');
TABLE events;

SELECT pushidx.unwatch('orders');
TABLE events;
SELECT relreplident FROM pg_class WHERE oid = 'orders'::regclass;
SELECT count(*) AS workers FROM pushidx.workers;
SELECT count(*) AS slots FROM pg_replication_slots WHERE database = current_database();

DROP VIEW events;
DROP TABLE orders;
DROP EXTENSION pushidx;
