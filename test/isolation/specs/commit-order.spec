# Events follow the order of commits, not of writes, and a load falls between two commits
# without waiting for the writers that are open.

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

session first
step write1		{ BEGIN; INSERT INTO t VALUES (3, 1); }
step commit1	{ COMMIT; }
step abort1		{ ROLLBACK; }

session second
step write2		{ BEGIN; UPDATE t SET room = 3 - room; }
step commit2	{ COMMIT; }

session reader
step subscribe	{ DO $$ BEGIN PERFORM pushidx.subscribe('t', 'room = 1', channel => 'c'); END $$; }
step read		{ SELECT * FROM news(); }

permutation subscribe read write1 write2 commit2 commit1 read
permutation write1 write2 commit2 subscribe read commit1 read
permutation write1 write2 subscribe read abort1 commit2 read
