--
-- Events gain a rank, and the list of subscriptions gains the columns for queries.
--

-- CASCADE also adds the column to users' tables that were created OF this type.
ALTER TYPE pushidx.event ADD ATTRIBUTE rank float8 CASCADE;

ALTER TABLE pushidx.durable_events ALTER tbl DROP NOT NULL, ADD rank float8;

-- As with sync(), the catalog row is changed in place to keep the function's privileges and the
-- views that call it.  A view remembers how many columns the function had, and ignores the rest.
UPDATE pg_catalog.pg_proc
   SET proallargtypes = proallargtypes || '{text,interval,bigint,interval}'::regtype[]::oid[],
       proargmodes = proargmodes || '{t,t,t,t}'::"char"[],
       proargnames = proargnames || '{query,pace,refreshes,refresh_time}'::text[]
 WHERE oid = 'pushidx_internal.list_subscriptions()'::pg_catalog.regprocedure::oid;
