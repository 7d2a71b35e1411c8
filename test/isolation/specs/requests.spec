# A subscription, a bind and an unsubscribe each take effect where their transaction commits.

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

session subscriber
step begin		{ BEGIN; }
step subscribe
{
	DO $$ BEGIN PERFORM pushidx.subscribe('t', channel => 'c', initial => false); END $$;
}
step subscribe_bound
{
	DO $$ BEGIN PERFORM pushidx.subscribe('t', channel => 'c', bind_on => 'room'); END $$;
}
step bind		{ DO $$ BEGIN PERFORM pushidx.bind(id, 2) FROM pushidx.subscriptions; END $$; }
step unsubscribe	{ SELECT pushidx.unsubscribe(id) FROM pushidx.subscriptions; }
step commit		{ COMMIT; }
step abort		{ ROLLBACK; }

session writer
step write3		{ INSERT INTO t VALUES (3, 2); }
step write4		{ INSERT INTO t VALUES (4, 2); }

session reader
step read		{ SELECT * FROM news(); }

permutation begin subscribe write3 read commit write4 read
permutation begin subscribe write3 abort write4 read
permutation subscribe_bound read begin bind write3 read commit read write4 read
permutation subscribe begin unsubscribe write3 read commit write4 read
permutation subscribe begin unsubscribe write3 abort write4 read
