"""A description of a database's schema that two databases can be compared by.

It is what pg_dump writes for pg_upgrade, which spells out each member of an extension: its
definition, options, comment, triggers, dropped columns, and its present and initial privileges.
"""

import difflib
import re

import pytest

from client import Session
from outages import run

HEADING = re.compile(r"^-- (?:Data for )?Name: (.*); Type: (.*); Schema: (.*); Owner: .*$", re.M)
# These lines carry OIDs, XIDs, the state of rows, or psql's random key.
INCIDENTAL = re.compile(r"""
    -- | \\(un)?restrict | SET\ (relfrozenxid|default_table) | WHERE\ oid\ =\ '\d+';
    | SELECT\ pg_catalog.setval
    | SELECT\ pg_catalog.binary_upgrade_(set_next|set_missing_value|create_empty_extension)
""", re.VERBOSE)
MEMBERS = """
    SELECT pg_describe_object(classid, objid, 0) FROM pg_depend JOIN pg_extension e
        ON (refclassid, refobjid, deptype) = (e.tableoid, e.oid, 'e')
     WHERE extname ^@ 'pushidx' ORDER BY 1"""
EXTENSIONS = """
    SELECT concat_ws(' ', extname, extversion, tbl::regclass, condition)
      FROM pg_extension LEFT JOIN unnest(extconfig, extcondition) c (tbl, condition) ON true
     WHERE extname ^@ 'pushidx' ORDER BY 1"""


def describe(server, dbname="postgres"):
    """Maps the (type, schema, name) of each object to the lines that make it."""
    script = run(server, "pg_dump", "--binary-upgrade", "--schema-only", dbname)
    pieces = HEADING.split(script)[1:]
    objects = {}
    for name, type, schema, text in zip(*[iter(pieces)] * 4):
        objects.setdefault((type, schema, name), []).extend(
            line for line in text.splitlines() if line and not INCIDENTAL.match(line))
    with server.connect(dbname) as conn:
        objects["MEMBERS", "-", "-"] = Session(conn).column(MEMBERS)
        objects["DUMPED TABLES", "-", "-"] = Session(conn).column(EXTENSIONS)
    return objects


def assert_same(found, expected):
    differences = [
        line for key in sorted({*found, *expected})
        for line in difflib.unified_diff(expected.get(key, []), found.get(key, []), "expected",
                                         f"found: {' '.join(key)}", n=1, lineterm="")]
    if differences:
        pytest.fail("\n".join(["The catalogs differ.", *differences]), pytrace=False)


def privileges(db, internal=True):
    """Which of alice and bob may use each routine, table and view."""
    return set(db.sql("""
        SELECT proname, role, has_function_privilege(role, oid, 'EXECUTE')
          FROM pg_proc, unnest('{alice,bob}'::name[]) role
         WHERE pronamespace::regnamespace::text IN ('pushidx', 'pushidx_internal')
           AND (%s OR NOT obj_description(oid, 'pg_proc') ^@ 'internal:')
        UNION
        SELECT relname, role, has_table_privilege(role, oid, 'SELECT')
          FROM pg_class, unnest('{alice,bob}'::name[]) role
         WHERE relnamespace = 'pushidx'::regnamespace AND relkind IN ('r', 'v')
           AND (%s OR NOT obj_description(oid, 'pg_class') ^@ 'internal:')""", internal, internal))
