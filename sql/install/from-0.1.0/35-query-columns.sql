--
-- What durable channels store for queries; see src/live/store/held_rows.h.
--

ALTER TABLE pushidx.durable_subscriptions
    ALTER tbl DROP NOT NULL, ADD pace_microseconds bigint, ADD settings text[], ADD baseline bigint,
    ADD resolved_at timestamptz, ADD behind_lsn pg_lsn;
CREATE INDEX durable_subscriptions_behind ON pushidx.durable_subscriptions (behind_lsn);
ALTER TABLE pushidx.durable_steps ADD params text[], ADD claims text[], ADD expires_at timestamptz,
    ADD frozen text[], ADD renewable boolean;
