--
-- sync() gains an argument.  Its catalog row is changed in place, because dropping it would lose
-- the privileges that a DBA has set, and fail on the views and functions that call it.  Its
-- definition, which follows, supplies the defaults.
--

UPDATE pg_catalog.pg_proc
   SET pronargs = 2,
       proargtypes = pg_catalog.format('%s %s', 'interval'::pg_catalog.regtype::pg_catalog.oid,
                                       'boolean'::pg_catalog.regtype::pg_catalog.oid)::pg_catalog.oidvector,
       proargnames = '{timeout,rules}',
       pronargdefaults = 0,
       proargdefaults = NULL
 WHERE oid = 'pushidx.sync(interval)'::pg_catalog.regprocedure;
