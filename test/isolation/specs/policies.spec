# Memberships and policies count from their commits, whenever their transactions began, and
# whatever snapshot the subscriber had.

setup
{
	CREATE EXTENSION pushidx;
	CREATE ROLE regress_pushidx_member;
	CREATE TABLE t (id int PRIMARY KEY, room int);
	CREATE TABLE rooms (room int PRIMARY KEY);
	INSERT INTO t VALUES (1, 1), (2, 2);
	INSERT INTO rooms VALUES (1);
	GRANT SELECT ON t, rooms TO regress_pushidx_member;
	ALTER TABLE t ENABLE ROW LEVEL SECURITY;
	CREATE POLICY p ON t USING (room IN (TABLE rooms));
	DO $$ BEGIN PERFORM pushidx.watch('t'), pushidx.watch('rooms'); END $$;
}
setup	{ DO $$ BEGIN PERFORM pushidx.create_channel('c'), pushidx.sync(); END $$; }

teardown
{
	DROP TABLE t, rooms;
	DROP ROLE regress_pushidx_member;
	DROP EXTENSION pushidx;
}

session admin
step move		{ BEGIN; UPDATE rooms SET room = 2; }
step alter		{ BEGIN; ALTER POLICY p ON t USING (room = 2); }
step commit		{ COMMIT; }
step abort		{ ROLLBACK; }

session writer
step write		{ BEGIN; INSERT INTO t VALUES (3, 1); }
step written	{ COMMIT; }

session reader
step begin		{ BEGIN ISOLATION LEVEL REPEATABLE READ; DO $$ BEGIN PERFORM FROM rooms; END $$; }
step subscribe
{
	SET ROLE regress_pushidx_member;
	DO $$ BEGIN PERFORM pushidx.subscribe('t', channel => 'c'); END $$;
	RESET ROLE;
}
step end		{ COMMIT; }
step read		{ SELECT op, cause, new FROM pushidx.sync(), pushidx.receive('c'); }

permutation subscribe read move write written read commit read
permutation subscribe read write move commit written read
permutation subscribe read move abort read
permutation move subscribe read commit read
permutation begin move commit subscribe end read
permutation alter subscribe commit read
permutation subscribe read alter read commit read
