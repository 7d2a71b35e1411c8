"""The demo's vector search, checked against a sequential scan."""

import time
from collections.abc import Callable

from cluster import Connection, value

ROWS = 20_000
QUERIES = 50
SEARCH = "SELECT id FROM docs ORDER BY embedding <=> %s::real[] LIMIT 10"
SIMILAR = "SELECT id FROM docs WHERE pushidx.similar(embedding, %s::real[], 0.85) ORDER BY id"


def answer(conn: Connection, query: str, vectors: list[str]) -> tuple[list[list[int]], float]:
    """Each vector's answer, and the mean milliseconds a query."""
    start = time.monotonic()
    answers = [[id for id, in conn.execute(query, [vector], prepare=False)] for vector in vectors]
    return answers, (time.monotonic() - start) * 1000 / len(vectors)


def search_vectors(conn: Connection, show: Callable[[str], object]) -> bool:
    """`show` prints a statement and runs it.  True if the index keeps its promises."""
    conn.execute("""
        SELECT setseed(0);
        CREATE FUNCTION embed(topic int) RETURNS real[] VOLATILE RETURN ARRAY(
            SELECT sin(topic * topic * i + i * i) + random() - 0.5 FROM generate_series(1, 64) i)
        """)
    show(f"CREATE TABLE docs AS SELECT id, embed(id % 200) AS embedding\n"
         f"FROM generate_series(1, {ROWS}) id")
    conn.execute("ANALYZE docs")
    vectors = [value(conn, f"SELECT embed({topic})::text") for topic in range(QUERIES)]
    truth, scan_ms = answer(conn, SEARCH, vectors)
    similar_truth, _ = answer(conn, SIMILAR, vectors[:10])

    show("CREATE INDEX ON docs USING pushidx (embedding real_cosine_ops)")
    found, index_ms = answer(conn, SEARCH, vectors)
    recall = sum(len(set(a) & set(b)) for a, b in zip(found, truth)) / (10 * QUERIES)
    print(f"\n{SEARCH.replace('%s::real[]', '$1')}\n  {index_ms:.2f} ms a query, against "
          f"{scan_ms:.1f} ms for a sequential scan; {recall:.1%} of the scan's rows were found.")
    equal = answer(conn, SIMILAR, vectors[:10])[0] == similar_truth
    print(f"{SIMILAR.replace('%s::real[]', '$1')}\n  "
          f"{'The same rows as' if equal else 'NOT THE ROWS OF'} a sequential scan.")
    return equal and recall >= 0.9 and all(len(ids) == 10 for ids in found)
