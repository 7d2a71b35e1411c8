--
-- The stored baselines of queries on durable channels; see src/live/store/held_rows.h.
--

CREATE TABLE pushidx.durable_baselines (
    channel bigint,
    id bigint,
    holders bigint NOT NULL,
    holders_sum bigint NOT NULL,
    PRIMARY KEY (channel, id)
);
COMMENT ON TABLE pushidx.durable_baselines IS
    'internal: the sets of rows that subscriptions to queries hold; never dumped';

CREATE TABLE pushidx.durable_held_rows (
    channel bigint,
    baseline bigint,
    hash bigint,
    seq bigint,
    digest_1 bigint NOT NULL,
    digest_2 bigint NOT NULL,
    rank float8 NOT NULL,
    key text NOT NULL,
    PRIMARY KEY (channel, baseline, hash, seq)
) WITH (autovacuum_vacuum_scale_factor = 0.05);
COMMENT ON TABLE pushidx.durable_held_rows IS
    'internal: the rows of each baseline, by a hash of their key; never dumped';
