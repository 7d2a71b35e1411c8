--
-- The library's hooks replace the event triggers of 0.1.0, and the functions that those called.
--

DROP EVENT TRIGGER pushidx_follow_partitions, pushidx_forget_dropped, pushidx_before_drop_extension,
    pushidx_follow_renames, pushidx_forget_rules, pushidx_protect_rules;

DROP FUNCTION
    pushidx.members, pushidx.check_publications, pushidx.claim_identities,
    pushidx.release_identities, pushidx.record_watch, pushidx.record_unwatch,
    pushidx.follow_partitions, pushidx.forget_dropped, pushidx.before_drop_extension,
    pushidx.follow_renames, pushidx.follow_rules;
