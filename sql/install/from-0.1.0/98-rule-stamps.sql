--
-- Have each rule rebuilt, by clearing its rule digest (the column "stamp").  The digests of 0.1.0
-- leave out casts, enum labels, collations and text search, so a rule's table may be out of date
-- although its digest still matches.
--

UPDATE pushidx.rule_records SET stamp = NULL;

DROP FUNCTION pushidx.rule_function_versions;
