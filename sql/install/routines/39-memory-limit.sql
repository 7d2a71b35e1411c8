--
-- The limit on shared memory
--

CREATE OR REPLACE FUNCTION pushidx_internal.system_memory_limit() RETURNS bigint
    LANGUAGE c AS 'MODULE_PATHNAME', 'pushidx_system_memory_limit';
COMMENT ON FUNCTION pushidx_internal.system_memory_limit IS
    'internal: the bytes that the system has room for, if that is less than pushidx.max_memory';
