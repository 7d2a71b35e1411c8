--
-- The operator classes of a vector index's filter columns.
--

-- Each family has the comparisons of a B-tree family, under the same strategy numbers.  An enum has
-- only equality, because its labels can be put in another order.
DO $$
DECLARE
    family record;
    member record;
    type text;
BEGIN
    FOR family IN
        SELECT * FROM (VALUES ('bool_ops', '{bool}'::text[]), ('integer_ops', '{int2,int4,int8}'),
                              ('float_ops', '{float4,float8}'), ('numeric_ops', '{numeric}'),
                              ('datetime_ops', '{date,timestamp,timestamptz}'),
                              ('text_ops', '{text}'), ('uuid_ops', '{uuid}'),
                              ('enum_ops', '{anyenum}')) AS f (name, types)
    LOOP
        EXECUTE format($sql$
            CREATE OPERATOR FAMILY pushidx.%1$s USING pushidx;
            COMMENT ON OPERATOR FAMILY pushidx.%1$s USING pushidx IS 'filter columns';
        $sql$, family.name);
        FOREACH type IN ARRAY family.types LOOP
            EXECUTE format($sql$
                CREATE OPERATOR CLASS pushidx.%1$s_ops DEFAULT FOR TYPE %1$s USING pushidx
                    FAMILY pushidx.%2$s AS STORAGE %1$s;
                COMMENT ON OPERATOR CLASS pushidx.%1$s_ops USING pushidx IS 'a filter column';
            $sql$, type, family.name);
        END LOOP;

        FOR member IN
            SELECT o.amopstrategy AS strategy, o.amopopr::regoperator AS operator
              FROM pg_amop o
              JOIN pg_opfamily f ON f.oid = o.amopfamily
              JOIN pg_am a ON a.oid = f.opfmethod
             WHERE a.amname = 'btree' AND f.opfname = family.name
               AND f.opfnamespace = 'pg_catalog'::regnamespace
               AND o.amoplefttype = ANY (family.types::regtype[])
               AND (o.amopstrategy = 3 OR family.name <> 'enum_ops')
        LOOP
            EXECUTE format('ALTER OPERATOR FAMILY pushidx.%s USING pushidx ADD OPERATOR %s %s',
                           family.name, member.strategy, member.operator);
        END LOOP;
    END LOOP;
END
$$;
