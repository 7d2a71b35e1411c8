# A load is put off while DDL holds the table, and subscribe and unwatch wait for its lock:
# each sees a migration wholly or not at all.

setup
{
	CREATE EXTENSION pushidx;
	CREATE TABLE t (id int PRIMARY KEY, room int);
	INSERT INTO t VALUES (1, 1), (2, 2);
	DO $$ BEGIN PERFORM pushidx.watch('t'), pushidx.create_channel('c'); END $$;
	CREATE FUNCTION news() RETURNS TABLE (op text, cause text, new json, old json) LANGUAGE sql
	AS $$
		SELECT pushidx.sync();
		SELECT op, cause, new, old FROM pushidx.receive('c');
	$$;
}
setup	{ DO $$ BEGIN PERFORM pushidx.sync(); END $$; }

teardown
{
	DROP FUNCTION news;
	DROP TABLE IF EXISTS t;
	DROP EXTENSION pushidx;
}

session migration
step truncate	{ BEGIN; TRUNCATE t; INSERT INTO t VALUES (3, 1); }
step drop_room	{ BEGIN; ALTER TABLE t DROP room; }
step unwatch	{ BEGIN; DO $$ BEGIN PERFORM pushidx.unwatch('t'); END $$; }
step commit		{ COMMIT; }
step abort		{ ROLLBACK; }

session writer
step write		{ BEGIN; INSERT INTO t VALUES (4, 1); }
step written	{ COMMIT; }

session reader
step subscribe	{ DO $$ BEGIN PERFORM pushidx.subscribe('t', 'room = 1', channel => 'c'); END $$; }
step read		{ SELECT * FROM news(); }

permutation subscribe truncate read commit read
permutation subscribe truncate read abort read
permutation subscribe read truncate read commit read
permutation drop_room subscribe commit read
permutation unwatch subscribe commit read
permutation subscribe read write unwatch written commit read
