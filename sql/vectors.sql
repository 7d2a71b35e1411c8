-- Operators, and each method on a table small enough to check by eye.
CREATE EXTENSION pushidx;
SELECT count(*) FILTER (WHERE amvalidate(c.oid)) AS valid, count(*)
  FROM pg_opclass c JOIN pg_am a ON a.oid = c.opcmethod WHERE a.amname = 'pushidx';

SELECT v <-> '{0,0}' AS l2, v <=> ARRAY[4, -3] AS cosine, v <#> ARRAY[1.5, 2] AS ip,
       v <=> '{0,0}' AS to_zero, pushidx.similar(v, '{6,8}', 1) AS same,
       pushidx.similar(v, '{0,0}', -1) AS like_zero
  FROM (VALUES ('{3,4}'::real[])) t (v);

CREATE TABLE points (name text, v real[]);
INSERT INTO points VALUES ('east', '{2,0}'), ('north-east', '{3,4}'), ('north', '{0,1}'),
                          ('west', '{-5,0}'), ('origin', '{0,0}'), ('nowhere', NULL);
CREATE INDEX by_angle ON points USING pushidx (v);
CREATE INDEX by_length ON points USING pushidx (v real_l2_ops) WITH (lists = 2);
CREATE INDEX by_product ON points USING pushidx (v real_ip_ops) WITH (method = exact, seed = 'a');
SET enable_seqscan = off;

EXPLAIN (COSTS off) SELECT name FROM points WHERE name <> 'east' ORDER BY v <=> '{1,0}' LIMIT 9;
SELECT name FROM points WHERE name <> 'east' ORDER BY v <=> '{1,0}' LIMIT 9;
SELECT name, v <-> '{0,4}' AS distance FROM points ORDER BY 2, 1 LIMIT 3;
SELECT name, v <#> '{1,1}' AS distance FROM points ORDER BY 2;
SELECT name FROM points WHERE pushidx.similar(v, '{1,0}', 0.6) ORDER BY name;
SELECT name FROM points WHERE v <-> '{0,0}' <= 2 ORDER BY name;

SELECT index, method, dims, vectors, lists, has_graph, drift
  FROM unnest('{by_angle,by_length,by_product}'::regclass[]) index, pushidx.index_info(index);
SELECT to_hex(seed) FROM pushidx.index_info('by_product');
SELECT dims, norm, checkpoints::real[] FROM pushidx.vector_info('by_product', '(0,2)');

-- An index keeps its identity through a saved state, and loses its drift in a refit.
INSERT INTO points VALUES ('south', '{0,-1}');
SELECT pushidx.export_state('by_length', 'lengths');
CREATE INDEX adopter ON points USING pushidx (v real_l2_ops) WITH (lists = 2, state = 'lengths');
SELECT adopted, drift, pushidx.fingerprint('adopter') = pushidx.fingerprint('by_length') AS same
  FROM pushidx.index_info('adopter');
CALL pushidx.refit('adopter');
SELECT adopted, drift, pushidx.check_index('adopter') FROM pushidx.index_info('adopter');
CREATE INDEX unsuited ON points USING pushidx (v) WITH (state = 'lengths');
BEGIN;
CALL pushidx.refit('adopter');
ROLLBACK;

INSERT INTO points VALUES ('up', '{0,0,1}');
INSERT INTO points VALUES ('lost', '{NaN,1}');
CREATE INDEX ON points USING pushidx (v) WITH (method = hnsw, lists = 2);

DROP TABLE points;
DROP EXTENSION pushidx;
