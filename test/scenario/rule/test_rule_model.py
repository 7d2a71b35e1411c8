"""Rules under seeded churn and crashes, against the join run afresh without any index."""

import os
import random
from typing import NamedTuple

import numpy as np
import pytest

from client import until

ROUNDS = 60 if os.environ.get("PUSHIDX_TORTURE") else 8

pytestmark = pytest.mark.torture

SIMILAR = "pushidx.similar(src.v, dst.v, 0.8)"
OVERLAP = "pushidx.overlap(src.tags, dst.tags, 0.5)"
WITHIN = "pushidx.within(src.n, dst.n, 2)"
NEAR = "pushidx.near(src.p, dst.p, 150)"
GAP = "abs(src.n - dst.n)"      # has many ties
KEYS = {"a": ["id"], "b": ["grp", "id"], "chain": ["src_id", "dst_grp", "dst_id"]}


class Rule(NamedTuple):
    name: str
    src: str
    dst: str
    predicate: str | None
    distance: str | None = None
    top_k: int | None = None

    def create(self, db):
        db.call("create_rule", *self)

    def afresh(self, db):
        src, dst = (", ".join(f"{side}.{column}" for column in KEYS[tbl])
                    for side, tbl in (("src", self.src), ("dst", self.dst)))
        distance = f"({self.distance or 'NULL'})::float8"
        db.oracle.sql("SET enable_indexscan = off; SET enable_bitmapscan = off; SET jit = off")
        return sorted(spell(row[:-1]) for row in db.oracle.conn.execute(f"""
            SELECT * FROM (SELECT ROW({src}, {dst})::text, {distance},
                                  row_number() OVER (PARTITION BY {src} ORDER BY {distance}, {dst})
                             FROM {self.src} src, {self.dst} dst
                            WHERE ({self.predicate or 'true'})
                              AND ({self.src != self.dst}
                                   OR ROW({src})::text <> ROW({dst})::text)) pairs
             WHERE row_number <= {self.top_k or 'row_number'}"""))

    def check(self, db):
        columns = [f"src_{c}" for c in KEYS[self.src]] + [f"dst_{c}" for c in KEYS[self.dst]]
        held = sorted(map(spell, db.conn.execute(
            f"SELECT ROW({', '.join(columns)})::text, distance FROM {self.name}")))
        assert held == self.afresh(db), self
        assert db.sql("SELECT state, pairs, last_error FROM pushidx.rules WHERE name = %s",
                      self.name) == [("current", len(held), None)]
        return len(held)


def spell(row):
    """So that NaN equals NaN, and NULL can be sorted."""
    return tuple(map(str, row))


RULES = [Rule(f"r{i}_{top_k or 0}", src, dst, predicate, distance, top_k)
         for i, (src, dst, predicate, distance) in enumerate([
             ("a", "b", SIMILAR, "dst.v <=> src.v"),
             ("a", "b", OVERLAP, "1 - pushidx.jaccard(src.tags, dst.tags)"),
             ("b", "a", WITHIN, GAP),
             ("a", "b", NEAR, "pushidx.distance_km(src.p, dst.p)"),
             ("a", "b", f"{OVERLAP} AND {NEAR}", "dst.v <-> src.v"),
             ("a", "a", f"{SIMILAR} OR {WITHIN}", GAP),
             ("b", "b", f"({NEAR} OR {OVERLAP}) AND src.n < dst.n", None),
             ("a", "b", "(src.v <=> dst.v) < 0.1", None)])
         for top_k in (None, 3)] + [
    Rule("by_vector", "a", "b", None, "dst.v <=> src.v", 4),
    Rule("by_point", "b", "b", None, "dst.p <-> src.p", 2),
    Rule("chain", "a", "b", WITHIN, GAP, 2)]
CHAINED = Rule("chained", "chain", "a", "src.dst_id = dst.id", "src.distance + dst.n", 1)


def random_values(rng):
    values = dict(v="{" + ",".join(str(rng.randint(-2, 2)) for _ in range(3)) + "}",
                  tags="{" + ",".join(rng.sample("abcdef", rng.randint(0, 3))) + "}",
                  n=rng.randint(0, 40), p=f"({rng.randint(0, 6)},{rng.randint(0, 6)})")
    return {column: None if rng.random() < 0.08 else value for column, value in values.items()}


def change(db, rng, kind):
    tbl = rng.choice("ab")
    id, values = rng.randrange(60), random_values(rng)
    if kind == "insert":
        db.sql(f"""INSERT INTO {tbl} (grp, id, v, tags, n, p) VALUES (%s, %s, %s, %s, %s, %s)
                   ON CONFLICT DO NOTHING""", rng.choice("xy"), id, *values.values())
    elif kind == "update":
        column = rng.choice(list(values))
        db.sql(f"UPDATE {tbl} SET {column} = %s WHERE id BETWEEN %s AND %s + 1",
               values[column], id, id)
    elif kind == "rekey":
        db.sql(f"""UPDATE {tbl} SET id = %s WHERE id = %s
                      AND NOT EXISTS (SELECT FROM {tbl} WHERE id = %s)""",
               (new := rng.randrange(60)), id, new)
    else:
        db.sql(f"DELETE FROM {tbl} WHERE id = %s", id)


def churn(db, rng, changes, kinds=("insert", "insert", "update", "update", "rekey", "delete")):
    while changes > 0:
        size = rng.randint(1, 6)
        with db.conn.transaction(force_rollback=rng.random() < 0.1):
            for _ in range(size):
                change(db, rng, rng.choice(kinds))
        changes -= size


def crash(db, pid):
    """kill -9 one of the server's processes, and wait for recovery."""
    db.tolerated.append("terminated by signal 9")
    db.server.crash(pid)
    db.disconnect()
    db.reconnect()


@pytest.mark.parametrize("private_db", [{}], indirect=True)
@pytest.mark.parametrize("seed, indexed", [
    (1, True), pytest.param(2, False, marks=pytest.mark.slow)])
def test_exact_rules_equal_the_join(private_db, seed, indexed):
    db, rng = private_db, random.Random(seed)
    for tbl in "ab":
        db.sql(f"""CREATE TABLE {tbl} (grp text, id int, v real[], tags text[], n int, p point,
                                       PRIMARY KEY ({', '.join(KEYS[tbl])}));
                   SELECT pushidx.watch('{tbl}')""")
        if indexed:
            db.sql(f"""CREATE INDEX ON {tbl} USING pushidx (v); CREATE INDEX ON {tbl} (n);
                       CREATE INDEX ON {tbl} USING gin (tags); CREATE INDEX ON {tbl} USING gist (p);
                       ALTER DATABASE {db.name} SET enable_seqscan = off;
                       ALTER DATABASE {db.name} SET jit = off""")
    churn(db, rng, 80, ["insert"])
    for rule in RULES:
        rule.create(db)
    db.call("watch", "chain")
    CHAINED.create(db)

    matched = set()
    for round in range(ROUNDS):
        if round % 8 in (3, 6):
            db.sql(f"TRUNCATE {'a' if round % 8 == 3 else 'b'}")
            db.call("sync", "120s")
            churn(db, rng, 60, ["insert"])
        churn(db, rng, 15)
        if round % 4 == 1:
            crash(db, db.value("""SELECT coalesce(max(pid), pg_backend_pid()) FROM pushidx.workers
                                   WHERE kind = 'rule worker'"""))
            churn(db, rng, 5)
        db.call("sync", "120s")
        matched |= {rule.name for rule in (*RULES, CHAINED) if rule.check(db)}
    assert len(matched) == len(RULES) + 1


@pytest.mark.slow
@pytest.mark.parametrize("private_db", [{}], indirect=True)
@pytest.mark.parametrize("dst", ["a", "b"])
def test_approximate_rule_keeps_its_recall(private_db, dst):
    db, rng = private_db, np.random.default_rng(3)
    centres = rng.normal(size=(12, 24))
    ids = iter(range(10**6))

    def vector():
        return (centres[rng.integers(len(centres))] + rng.normal(size=24)).round(3).tolist()

    def insert(tbl, count):
        with db.conn.cursor().copy(f"COPY {tbl} FROM STDIN") as copy:
            for _ in range(count):
                copy.write_row((next(ids), vector()))

    def check():
        db.call("sync", "120s")
        (src_ids, src), (dst_ids, rows) = (
            map(np.array, zip(*db.sql(f"TABLE {tbl}"))) for tbl in ("a", dst))
        distances = 1 - src @ rows.T / np.outer(*(np.linalg.norm(x, axis=1) for x in (src, rows)))
        distances[(src_ids[:, None] == dst_ids) | (src_ids[:, None] % 7 == dst_ids % 7)] = np.inf
        truth = {(s, d) for s, row in zip(src_ids, distances) for d in dst_ids[np.argsort(row)[:5]]}
        held = set(db.sql("SELECT src_id, dst_id FROM r"))
        assert len(held) == len(truth) and len(held & truth) >= 0.95 * len(truth)
        assert db.value(f"""SELECT count(*) FROM r JOIN a src ON src.id = src_id
            JOIN {dst} dst ON dst.id = dst_id
            WHERE distance = (dst.v <=> src.v) AND src.id % 7 <> dst.id % 7""") == len(held)

    for tbl in {"a", dst}:
        db.sql(f"CREATE TABLE {tbl} (id int PRIMARY KEY, v real[]); SELECT pushidx.watch('{tbl}')")
        insert(tbl, 1000)
        db.sql(f"CREATE INDEX {tbl}_v ON {tbl} USING pushidx (v); ANALYZE {tbl}")
    db.call("create_rule", "r", "a", dst, "src.id % 7 <> dst.id % 7", "dst.v <=> src.v", 5, True)
    check()

    # In steps that are too small to cause a rebuild, which would hide what upkeep misses.
    built = db.value("SELECT rebuilt_at FROM pushidx.rules")
    for round in range(ROUNDS // 2):
        for tbl in ("a", dst):
            insert(tbl, 40)
            for statement in ("UPDATE {} SET v = %s", "DELETE FROM {}", "UPDATE {} SET id = %s"):
                for id in rng.choice(db.column(f"SELECT id FROM {tbl} ORDER BY id"), 8):
                    argument = [vector()] if "v =" in statement else [next(ids)]
                    db.sql(f"{statement.format(tbl)} WHERE id = {id}",
                           *argument[:statement.count("%s")])
        if round == 2:
            crash(db, db.pid)
        check()
        if round == 1:
            assert db.value("SELECT rebuilt_at FROM pushidx.rules") == built

    # Every src row is now nearer to these few than to anything that it holds.
    db.sql(f"TRUNCATE {dst}")
    db.call("sync", "120s")
    for count in (20, 100):
        insert(dst, count)
        check()

    built = db.value("SELECT rebuilt_at FROM pushidx.rules")
    db.sql(f"CALL pushidx.refit('{dst}_v')")
    until(lambda: db.value("SELECT rebuilt_at FROM pushidx.rules") > built)
    check()
