--
-- The triggers on durable channels' tables
--

CREATE TRIGGER notice_restore AFTER INSERT ON pushidx.durable_channels
    EXECUTE FUNCTION pushidx.notice_restore();
ALTER TABLE pushidx.durable_channels ENABLE ALWAYS TRIGGER notice_restore;
