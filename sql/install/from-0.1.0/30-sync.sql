--
-- sync() gains an argument.  Its catalog row is changed in place, because dropping the function
-- would lose the privileges that a DBA has set, and would fail if a view or function calls it.  Its
-- definition in routines/31-live.sql then supplies the defaults.
--

UPDATE pg_catalog.pg_proc
   SET pronargs = 2,
       proargtypes = format('%s %s', 'interval'::regtype::oid, 'boolean'::regtype::oid)::oidvector,
       proargnames = '{timeout,rules}',
       pronargdefaults = 0,
       proargdefaults = NULL
 WHERE oid = 'pushidx.sync(interval)'::pg_catalog.regprocedure;
