--
-- An update does not repeat these grants, since a DBA may have changed them.
--

GRANT SELECT ON pushidx.subscriptions, pushidx.channels, pushidx.guard_stats, pushidx.workers
   TO PUBLIC;
GRANT SELECT ON pushidx.rules TO PUBLIC;
