--
-- Hooks take the place of the event triggers, and views that of the tables of watches.  Those
-- tables make way here, and are emptied and dropped once the views exist.
--

DROP EVENT TRIGGER pushidx_follow_partitions, pushidx_forget_dropped, pushidx_before_drop_extension,
    pushidx_follow_renames, pushidx_forget_rules, pushidx_protect_rules;

DROP FUNCTION
    pushidx.members, pushidx.check_publications, pushidx.claim_identities,
    pushidx.release_identities, pushidx.record_watch, pushidx.record_unwatch,
    pushidx.follow_partitions, pushidx.forget_dropped, pushidx.before_drop_extension,
    pushidx.follow_renames, pushidx.follow_rules;

ALTER TABLE pushidx.watched RENAME TO watched_of_0_1_0;
ALTER TABLE pushidx.saved_identities RENAME TO saved_identities_of_0_1_0;
