--
-- Subscription ids
--

-- The server hands ids out from blocks of this size.
CREATE SEQUENCE pushidx.subscription_ids INCREMENT 1024;
COMMENT ON SEQUENCE pushidx.subscription_ids IS 'the first id of each block of subscription ids';

GRANT SELECT ON pushidx.subscription_ids TO PUBLIC;
