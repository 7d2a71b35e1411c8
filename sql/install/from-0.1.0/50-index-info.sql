--
-- index_info() gains a last column.  Its catalog row is changed in place, for the reasons that
-- 30-sync.sql gives.
--

UPDATE pg_catalog.pg_proc
   SET proallargtypes = proallargtypes || 'text'::regtype::oid,
       proargmodes = proargmodes || 'o'::"char",
       proargnames = proargnames || 'profile'::text
 WHERE oid = 'pushidx.index_info(regclass)'::pg_catalog.regprocedure;
