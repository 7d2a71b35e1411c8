--
-- Subscription ids
--

-- The library reserves ids in blocks of this size, and hands them out from shared memory.
CREATE SEQUENCE pushidx.subscription_ids INCREMENT 1024;
COMMENT ON SEQUENCE pushidx.subscription_ids IS 'the first id of each block of subscription ids';

GRANT SELECT ON pushidx.subscription_ids TO PUBLIC;
