--
-- Anyone may see which tables are watched.
--

GRANT SELECT ON pushidx.watched, pushidx.saved_identities TO PUBLIC;
