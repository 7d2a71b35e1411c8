--
-- recall() gains two arguments.  Its catalog row is changed in place, for the reasons that
-- 30-sync.sql gives.
--

UPDATE pg_catalog.pg_proc
   SET pronargs = 5,
       proargtypes = format('%s %2$s %2$s %3$s %3$s', 'regclass'::regtype::oid,
                            'integer'::regtype::oid, 'text'::regtype::oid)::oidvector,
       proargnames = '{index,k,samples,queries,filter}',
       pronargdefaults = 0,
       proargdefaults = NULL
 WHERE oid = 'pushidx.recall(regclass, integer, integer)'::pg_catalog.regprocedure;

CREATE OR REPLACE FUNCTION pushidx.recall(
    index regclass, k integer DEFAULT 10, samples integer DEFAULT 100, queries text DEFAULT NULL,
    filter text DEFAULT NULL
) RETURNS float8 LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'pushidx_recall';
