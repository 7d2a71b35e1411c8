-- Rules, as one session sees them.
SET client_min_messages = warning;
CREATE EXTENSION pushidx;
CREATE SCHEMA matching;
SET search_path = matching, public;
CREATE TABLE people (id int PRIMARY KEY, name text, skills text[], home point, cv real[]);
CREATE TABLE jobs (firm text, no int, skills text[], place point, text real[], pay int,
                   PRIMARY KEY (firm, no));
CREATE TABLE unwatched (id int PRIMARY KEY);
CREATE TABLE odd_key (id int[] PRIMARY KEY);
SELECT pushidx.watch('people'), pushidx.watch('jobs'), pushidx.watch('odd_key');
INSERT INTO people VALUES (1, 'Ada', '{c,sql}', '(0,51.5)', '{1,0}'),
                          (2, 'Bo', '{sql}', '(0.1,51.5)', '{0,1}'),
                          (3, 'Cy', '{c}', '(13,52)', NULL);
INSERT INTO jobs VALUES ('acme', 1, '{c,sql}', '(0,51.4)', '{1,0}', 10),
                        ('acme', 2, '{sql}', '(0,51.6)', '{3,4}', 20),
                        ('zeta', 1, '{c}', '(13,52)', '{0,1}', 30);
RESET client_min_messages;

-- Each side is told which index it lacks.
SELECT pushidx.create_rule('job_fit', src => 'people', dst => 'jobs',
    predicate => 'pushidx.overlap(src.skills, dst.skills, 0.5) AND pushidx.near(src.home, dst.place, 30)',
    distance => 'dst.text <=> src.cv', top_k => 2);
SELECT pushidx.sync();
SELECT src_id, dst_firm, dst_no, round(distance::numeric, 2) FROM job_fit ORDER BY 1, 4;
SELECT name, src, dst, state, pairs, lag_bytes, last_error FROM pushidx.rules;

-- A subscriber to its table hears only of real differences: here, one job evicts another.
SELECT pushidx.watch('job_fit');
SELECT pushidx.subscribe('job_fit', columns => '{}', initial => false) > 0 AS subscribed;
UPDATE jobs SET pay = pay + 1, place = place + '(0.001,0)';
INSERT INTO jobs VALUES ('zeta', 2, '{sql}', '(0.3,51.5)', '{0,1}', 5);
UPDATE people SET home = '(0.4,51.5)' WHERE id = 3;
SELECT pushidx.sync();
SELECT op, key::text FROM pushidx.receive() ORDER BY 1, 2;
SELECT pushidx.rebuild_rule('job_fit');
SELECT pushidx.sync();
SELECT count(*) FROM pushidx.receive();

-- More advice: OR needs an index for each branch, and AND is content with one.
CREATE INDEX ON jobs (pay);
SELECT pushidx.create_rule('twins', 'people', 'people',
    'lower(src.name) = lower(dst.name) OR pushidx.similar(src.cv, dst.cv, 0.9)');
SELECT pushidx.create_rule('peers', 'jobs', 'jobs',
    'src.skills && dst.skills AND pushidx.within(src.pay, dst.pay, 10)');
SELECT pushidx.create_rule('nearest', 'people', 'jobs', distance => 'src.cv <-> dst.text', top_k => 1);
SELECT pushidx.create_rule('roughly', 'people', 'jobs', distance => 'src.cv <=> dst.text', top_k => 1,
    approximate => true);
SELECT pushidx.sync();
SELECT name, state, pairs FROM pushidx.rules ORDER BY 1;
SELECT pushidx.drop_rule(name) FROM unnest('{twins,peers,nearest,roughly}'::text[]) name;

-- Bad input.
\set SHOW_CONTEXT never
SELECT pushidx.create_rule('job_fit', 'people', 'job_fit');
SELECT pushidx.create_rule('', 'people', 'jobs');
SELECT pushidx.create_rule('r', NULL, 'jobs');
SELECT pushidx.create_rule('r', 'people', 'unwatched');
SELECT pushidx.create_rule('r', 'people', 'odd_key');
SELECT pushidx.create_rule('r', 'people', 'jobs', top_k => 0);
SELECT pushidx.create_rule('r', 'people', 'jobs', max_pairs => 0);
SELECT pushidx.create_rule('r', 'people', 'jobs', approximate => true);
SELECT pushidx.create_rule('r', 'people', 'jobs', 'src.id = dst.id');
SELECT pushidx.create_rule('r', 'people', 'jobs', 'src.id');
SELECT pushidx.create_rule('r', 'people', 'jobs', '*');
SELECT pushidx.create_rule('r', 'people', 'jobs', 'true FROM unwatched');
SELECT pushidx.create_rule('r', 'people', 'jobs', 'true); DROP TABLE jobs; --');
SELECT pushidx.create_rule('r', 'people', 'jobs', 'src.id IN (TABLE unwatched)');
SELECT pushidx.create_rule('r', 'people', 'jobs', 'src.ctid = dst.ctid');
SELECT pushidx.create_rule('r', 'people', 'jobs', distance => 'random()');
SELECT pushidx.create_rule('r', 'people', 'jobs', distance => 'src.name');
SELECT pushidx.rebuild_rule('r');
SELECT pushidx.drop_rule('r');

-- What would make it untrue is refused.
DELETE FROM job_fit;
TRUNCATE job_fit;
ALTER TABLE jobs DROP COLUMN place;
ALTER TABLE people ALTER COLUMN skills TYPE varchar[];
CREATE OR REPLACE VIEW job_fit_definition AS
    SELECT 1 AS src_id, '' AS dst_firm, 1 AS dst_no, 0::float8 AS distance;

-- With CASCADE it fails, and keeps its last pairs.
DROP TABLE jobs CASCADE;
SELECT name, src, dst, state, pairs, last_error FROM pushidx.rules;
SELECT pushidx.rebuild_rule('job_fit');
SELECT pushidx.drop_rule('job_fit');
SELECT count(*) FROM pushidx.rules;
SELECT count(*) FROM pushidx.channels WHERE durable;

SET client_min_messages = warning;
DROP SCHEMA matching CASCADE;
DROP EXTENSION pushidx;
