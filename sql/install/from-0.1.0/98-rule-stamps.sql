--
-- Each rule is rebuilt.  The stamps of 0.1.0 leave out casts, labels, collations and text search,
-- so a table may be out of date although its stamp is not.
--

UPDATE pushidx.rule_records SET stamp = NULL;

DROP FUNCTION pushidx.rule_function_versions;
