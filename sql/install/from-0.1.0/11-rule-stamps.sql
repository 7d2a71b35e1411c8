--
-- A rule's stamp is about to be worked out in another way.  A rule that is due to be rebuilt loses
-- its stamp here, and 98-rule-stamps.sql gives the others their new one.
--

UPDATE pushidx.rule_records r SET stamp = NULL
  FROM pushidx.rule_health h
 WHERE h.channel OPERATOR(pg_catalog.=) r.channel AND h.stamp OPERATOR(pg_catalog.<>) r.stamp;
