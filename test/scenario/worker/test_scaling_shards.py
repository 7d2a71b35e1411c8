"""Vector search over postgres_fdw, with the shards and the query of docs/scaling.md."""

import re
from contextlib import ExitStack, closing

import numpy as np
import pytest

from client import until
from conftest import assert_no_trouble
from scaling import blocks
from vectors import Vectors, distances, literal, ordinary

BASE, QUERIES = ordinary(2000), ordinary(20, seed=1)
ENGLISH = np.flatnonzero(np.arange(len(BASE)) % 3 > 0)
SHARD, COORDINATOR, (PREPARE,) = blocks("Vectors on shards")
EXECUTE = f"EXECUTE nearest ({literal(QUERIES[0])}, 'en')"
ORDER = f"ORDER BY embedding <=> {literal(QUERIES[0])} LIMIT 10"


def new_database(stack, server, name):
    start = server.log_size()
    stack.callback(lambda: assert_no_trouble(server.log(start)))
    admin = stack.enter_context(server.connect())
    admin.execute(f"CREATE DATABASE {name}")
    stack.callback(admin.execute, f"DROP DATABASE {name} WITH (FORCE)")
    return stack.enter_context(closing(Vectors(server, name)))


@pytest.fixture(scope="module")
def cluster(server, vector_server):
    """The coordinator, and its shards on two servers, of which one does not preload pushidx."""
    with ExitStack() as stack:
        shards = [new_database(stack, host, "search") for host in (server, vector_server)]
        coordinator = new_database(stack, vector_server, "coordinator")
        script = ";".join(COORDINATOR)
        for n, shard in enumerate(shards):
            shard.sql(";".join(SHARD[:-1]))
            shard.sql("INSERT INTO docs VALUES " + ", ".join(
                f"({id}, '{'en' if id % 3 else 'de'}', {literal(BASE[id])})"
                for id in range(n, len(BASE), 2)))
            shard.sql(f"{SHARD[-1]}; ANALYZE docs")
            script = script.replace(f"host 'shard{n + 1}'", f"host '{shard.server.directory}'")
        coordinator.sql(script)
        coordinator.sql(PREPARE)
        yield coordinator, shards


@pytest.fixture
def coordinator(cluster):
    """In a transaction that is rolled back."""
    with cluster[0].conn.transaction(force_rollback=True):
        yield cluster[0]


def remote_sql(coordinator, query):
    return re.findall("Remote SQL: (.*)", coordinator.plan(query, "VERBOSE, COSTS off"))


def assert_limits_are_sent(coordinator):
    for plan in "custom", "generic":
        coordinator.sql(f"DISCARD PLANS; SET LOCAL plan_cache_mode = force_{plan}_plan")
        assert [" LIMIT 10" in sql for sql in remote_sql(coordinator, EXECUTE)] == [True, True]
        assert coordinator.plan(EXECUTE).count("Async Foreign Scan") == 2


def true_nearest(query, ids=ENGLISH, k=10):
    return ids[np.argsort(distances("cosine", BASE[ids], query))[:k]].tolist()


@pytest.mark.parametrize("plan", ["custom", "generic"])
def test_each_branch_carries_its_limit_to_its_shards_index(cluster, plan):
    coordinator, shards = cluster

    def work():
        """A shard's backend has reported it by the time that it is gone."""
        pids = "SELECT FROM pg_stat_activity WHERE application_name = 'postgres_fdw'"
        coordinator.sql("SELECT postgres_fdw_disconnect_all()")
        until(lambda: not any(shard.sql(pids) for shard in shards))
        return np.array([shard.sql("""SELECT idx_scan, idx_tup_read FROM pg_stat_user_indexes
                                      WHERE indexrelname = 'docs_embedding_idx'""")[0]
                         for shard in shards])

    before, hits = work(), 0
    with coordinator.settings({"plan_cache_mode": f"force_{plan}_plan"}):
        sent = remote_sql(coordinator, EXECUTE)
        assert len(sent) == 2 and ("$1" in sent[0]) == (plan == "generic")
        assert all(re.search(r"WHERE .*lang.* ORDER BY .*<=>.* LIMIT ", sql) for sql in sent)
        for query in QUERIES:
            ids, found = zip(*coordinator.sql(f"EXECUTE nearest ({literal(query)}, 'en')"))
            assert len(set(ids) & set(ENGLISH)) == 10 and list(found) == sorted(found)
            assert np.allclose(found, distances("cosine", BASE[list(ids)], query), atol=1e-6)
            hits += len(set(ids) & set(true_nearest(query)))
    assert hits >= 0.95 * 10 * len(QUERIES)
    for scans, rows in work() - before:
        assert scans == len(QUERIES) and 10 * scans <= rows <= 30 * scans


def test_the_limit_is_sent_without_remote_estimates(coordinator):
    for n in 1, 2:
        coordinator.sql(f"""
            ALTER SERVER shard{n} OPTIONS (DROP use_remote_estimate, ADD fdw_tuple_cost '1');
            ANALYZE docs{n}""")
    assert_limits_are_sent(coordinator)
    assert coordinator.column(EXECUTE) == true_nearest(QUERIES[0])


def test_the_limit_is_sent_to_shards_that_look_large(cluster, coordinator):
    with ExitStack() as stack:
        for shard in cluster[1]:
            stack.callback(shard.sql, "ANALYZE docs")
            shard.sql("UPDATE pg_class SET reltuples = 5e7 WHERE relname LIKE 'docs%'")
        assert int(re.search(r"rows=(\d+)", coordinator.plan("TABLE docs1", "COSTS"))[1]) == 5e7
        assert_limits_are_sent(coordinator)


def test_a_limit_that_is_a_parameter_is_sent_by_a_custom_plan(coordinator):
    coordinator.sql("SET LOCAL plan_cache_mode = force_custom_plan")
    coordinator.sql(PREPARE.replace("nearest", "first").replace("LIMIT 10", "LIMIT $3"))
    query = f"EXECUTE first ({literal(QUERIES[0])}, 'en', 3)"
    assert [" LIMIT 3" in sql for sql in remote_sql(coordinator, query)] == [True, True]
    assert coordinator.column(query) == true_nearest(QUERIES[0], k=3)


def test_the_shards_search_at_the_same_time(cluster, coordinator):
    """Each is held up in its fetch, so the second is not asked if the first must answer first."""
    assert coordinator.plan(EXECUTE).count("Async Foreign Scan") == 2
    with ExitStack() as stack:
        for n, shard in enumerate(cluster[1], 1):
            shard.sql("""CREATE VIEW held AS SELECT * FROM docs
                         WHERE (SELECT pg_advisory_xact_lock_shared(1)) IS NOT NULL""")
            shard.sql("SELECT pg_advisory_lock(1)")
            stack.callback(shard.sql, "SELECT pg_advisory_unlock(1)")
            coordinator.sql(f"ALTER FOREIGN TABLE docs{n} OPTIONS (SET table_name 'held')")
        answer = coordinator.threads.submit(coordinator.column, EXECUTE)
        until(lambda: all(shard.sql("SELECT FROM pg_stat_activity WHERE wait_event = 'advisory'")
                          for shard in cluster[1]))
    assert answer.result(timeout=30) == true_nearest(QUERIES[0])


def test_a_setting_reaches_a_shard_by_its_connection_only(cluster):
    coordinator, shards = cluster
    for n, shard in enumerate(shards, 1):
        shard.sql("""CREATE VIEW ef AS
                     SELECT coalesce(current_setting('pushidx.ef_search', true), '0') AS ef""")
        coordinator.sql(f"CREATE FOREIGN TABLE ef{n} (ef text) SERVER shard{n} "
                        "OPTIONS (table_name 'ef')")
    both = "TABLE ef1 UNION ALL TABLE ef2 ORDER BY 1"
    with coordinator.settings({"pushidx.ef_search": "100"}):
        assert coordinator.column(both) == ["0", "0"]
        (statement,), = blocks("Settings")
        coordinator.sql(statement)
        assert coordinator.column(both) == ["0", "200"]
    coordinator.sql("ALTER SERVER shard1 OPTIONS (DROP options)")


def test_what_does_not_reach_the_index_is_right_all_the_same(coordinator):
    def check(query, ids, ordered=None):
        sent = remote_sql(coordinator, query)
        assert sent and not any("LIMIT" in sql for sql in sent)
        assert ordered is None or all(("ORDER BY" in sql) == ordered for sql in sent)
        assert coordinator.column(query) == true_nearest(QUERIES[0], ids)

    every = np.arange(len(BASE))
    coordinator.sql("""
        CREATE TABLE docs (id bigint, lang text, embedding real[]) PARTITION BY LIST ((id % 2));
        ALTER TABLE docs ATTACH PARTITION docs1 FOR VALUES IN (0);
        ALTER TABLE docs ATTACH PARTITION docs2 FOR VALUES IN (1);
        CREATE FUNCTION mine(text) RETURNS bool LANGUAGE plpgsql AS 'BEGIN RETURN true; END';
        CREATE TABLE langs AS VALUES ('en'), ('de');
        SET LOCAL plan_cache_mode = force_generic_plan;
        PREPARE doubles (float8[]) AS SELECT id FROM docs1 ORDER BY embedding <=> $1 LIMIT 10""")
    check(f"SELECT id FROM docs {ORDER}", every)
    check(f"SELECT id FROM (TABLE docs1 UNION ALL TABLE docs2) docs {ORDER}", every)
    check(f"SELECT id FROM docs1 WHERE mine(lang) {ORDER}", every[::2])
    check(f"SELECT id FROM docs1 JOIN langs ON lang = column1 {ORDER}", every[::2])
    check(f"EXECUTE doubles ({literal(QUERIES[0])})", every[::2], ordered=False)

    similar = f"""SELECT id FROM docs
                  WHERE pushidx.similar(embedding, {literal(QUERIES[0])}::real[], 0.8)"""
    assert ["similar" in sql for sql in remote_sql(coordinator, similar)] == [True, True]
    assert sorted(coordinator.column(similar)) == np.flatnonzero(
        distances("cosine", BASE, QUERIES[0]) <= 0.2).tolist() != []

    coordinator.sql("ALTER SERVER shard1 OPTIONS (DROP extensions)")
    check(f"SELECT id FROM docs1 {ORDER}", every[::2], ordered=False)
