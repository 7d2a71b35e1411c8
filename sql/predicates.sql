-- overlap, within and near: what they return, how their arguments resolve, and their plans.
CREATE EXTENSION pushidx;

SELECT a, b, pushidx.jaccard(a, b), pushidx.overlap(a, b, 0) AS at_0, pushidx.overlap(a, b, 0.5) AS at_half
  FROM (VALUES ('{1,2,3}'::int[], '{2,3,4}'::int[]), ('{1,1,2}', '{2,1}'), ('{1,NULL}', '{1,2,3,NULL}'),
               ('{NULL}', '{NULL}'), ('{}', '{}'), ('{1}', '{2}'), ('{{1,2},{3,4}}', '{4}'), ('{1}', NULL)) v (a, b);
SELECT pushidx.jaccard('{a,b}', '{b}') AS untyped, pushidx.jaccard('{a}'::varchar[], ARRAY['a']) AS strings,
       pushidx.jaccard('{1}'::int[], '{1,4294967297}'::bigint[]) AS widths,
       pushidx.jaccard('{1.0}'::numeric[], '{1}'::int[]) AS numbers;
SELECT pushidx.jaccard(ARRAY[point(1, 1)], ARRAY[point(1, 1)]);

SELECT pushidx.within(5, 7, 2) AS edge, pushidx.within(5, 8, 2.5) AS past, pushidx.within(5, 5, -1) AS negative,
       pushidx.within(0.1, 0.4, 0.3) AS exact, pushidx.within(5, '6', '1') AS untyped,
       pushidx.within(9223372036854775807, -9223372036854775807, 9223372036854775807) AS no_overflow,
       pushidx.within('NaN'::float8, 'NaN', 1) AS nan, pushidx.within(1.0, 2.0, 'NaN') AS nan_tolerance,
       pushidx.within('Infinity'::numeric, 0, 'Infinity') AS infinite;
SELECT pushidx.within(timestamptz '2024-03-01 00:00+00', '2024-03-31 00:00+00', '1 month') AS month,
       pushidx.within(timestamp '2024-03-01', '2024-03-01 01:00:01', '1 hour') AS past,
       pushidx.within(date '2024-03-01', '2024-02-28', '2 days') AS days,
       pushidx.within(date '2024-03-01', '2024-02-28', '2 days -1 second') AS short,
       pushidx.within(timestamp 'infinity', 'infinity', '1 day') AS infinite;
SELECT pushidx_internal.within_mixed('a'::text, 1, 1);

SELECT name, round(pushidx.distance_km(a, b)::numeric, 3) AS km, pushidx.near(a, b, 350)
  FROM (VALUES ('Paris to London', point '(2.3522,48.8566)', point '(-0.1276,51.5072)'),
               ('date line', '(179.5,0)', '(-179.5,0)'), ('one meridian', '(180,10)', '(-180,10)'),
               ('pole', '(10,90)', '(-120,90)'), ('antipodes', '(0,0)', '(180,0)'),
               ('nowhere', '(NaN,0)', '(0,0)')) v (name, a, b);
SELECT pushidx.near('(37.77,-122.42)', '(0,0)', 10);

CREATE TABLE t (n int, price numeric, at timestamp, names varchar[], codes int[], place point);
CREATE INDEX ON t (n);
CREATE INDEX ON t (price);
CREATE INDEX ON t (at);
CREATE INDEX ON t USING gin (names);
CREATE INDEX ON t USING gin (codes);
CREATE INDEX ON t USING gist (place);
SET enable_seqscan = off;
SET enable_indexscan = off;
SET extra_float_digits = -9;
SET DateStyle = ISO;
CREATE FUNCTION condition(clause text) RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
    line text;
BEGIN
    FOR line IN EXECUTE 'EXPLAIN (COSTS OFF) SELECT * FROM t WHERE ' || clause LOOP
        IF line ~ 'Index Cond' THEN
            RETURN NEXT substring(line FROM 'Index Cond: (.*)');
        END IF;
    END LOOP;
END $$;
SELECT clause, condition FROM (VALUES
    ('pushidx.within(n, 10, 2)'), ('pushidx.within(10.2, n, 2.1)'), ('pushidx.within(n, 3000000000, 1000000000)'),
    ('pushidx.within(price, 10, 0.5)'), ('pushidx.within(at, ''2024-01-01'', ''1 hour'')'),
    ('pushidx.within(n, price, 1)'),
    ('pushidx.overlap(names, ''{a,b}'', 0.5)'), ('pushidx.overlap(ARRAY[''a''], names, 0.5)'),
    ('pushidx.overlap(codes, ''{1,4294967298}''::bigint[], 0.5)'),
    ('pushidx.near(place, ''(10,60)'', 100)'), ('pushidx.near(''(179.9,10)'', place, 100)'),
    ('pushidx.near(place, ''(10,89.5)'', 100)')
) v (clause) LEFT JOIN condition(clause) ON true;

DROP FUNCTION condition;
DROP TABLE t;
DROP EXTENSION pushidx;
