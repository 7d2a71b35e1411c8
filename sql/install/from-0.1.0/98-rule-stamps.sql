--
-- The rules that 11-rule-stamps.sql found current need no rebuild.
--

UPDATE pushidx.rule_records r SET stamp = h.stamp
  FROM pushidx.rule_health h
 WHERE h.channel OPERATOR(pg_catalog.=) r.channel AND r.stamp IS NOT NULL;

DROP FUNCTION pushidx.rule_function_versions;
