"""The queries that a page may ask for by name.  A browser sends their parameters, and never SQL.

None of them says who may see what: that is left to the policies.
"""

from typing import NamedTuple

# The patterns of parameters.  An empty one is passed as NULL.
TEXT = "[^\0\ud800-\udfff]{0,200}"
ID = "-?[0-9]{1,19}"
COUNT = "[1-9][0-9]{0,2}"


class Query(NamedTuple):
    key: list[str]     # the columns that identify a row
    params: list[str]  # a pattern for each of $1, $2, ...
    sql: str


QUERIES = {
    "teams": Query(["team"], [], "SELECT team FROM members ORDER BY team"),

    "list": Query(["id"], [TEXT, TEXT, TEXT, COUNT], """
        SELECT t.id, t.team, t.title, left(t.body, 120) AS body, t.status, t.opened_at,
               p.name AS author
        FROM tickets t JOIN people p ON p.login = t.author
        WHERE ($1::text IS NULL OR t.status = $1) AND ($2::text IS NULL OR t.team = $2)
          AND ($3::text IS NULL OR strpos(lower(t.title), lower($3)) > 0)
        ORDER BY t.opened_at DESC, t.id DESC LIMIT $4"""),

    # "listed" tells which of the counts make up the list's total.
    "counts": Query(["status"], [TEXT, TEXT, TEXT], """
        SELECT status, count(*), $1::text IS NULL OR status = $1 AS listed
        FROM tickets
        WHERE ($2::text IS NULL OR team = $2)
          AND ($3::text IS NULL OR strpos(lower(title), lower($3)) > 0)
        GROUP BY status"""),

    "ticket": Query(["id"], [ID], """
        SELECT t.id, t.team, t.title, t.body, t.status, p.name AS author
        FROM tickets t JOIN people p ON p.login = t.author WHERE t.id = $1"""),

    # The cut-off stands outside the LIMIT, where it does not turn the search into an exact one.
    "similar": Query(["id"], [ID], """
        SELECT id, title, status, 1 - distance AS similarity
        FROM (SELECT id, title, status,
                     embedding <=> (SELECT embedding FROM tickets WHERE id = $1) AS distance
              FROM tickets WHERE id <> $1 ORDER BY distance LIMIT 4) nearest
        WHERE distance < 0.75 ORDER BY distance, id"""),
}
