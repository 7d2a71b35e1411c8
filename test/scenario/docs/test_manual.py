"""The manual: its SQL runs, its links lead somewhere, and its reference leaves nothing out."""

import re
import subprocess

import pytest

import manual
from staging import SOURCE


def pages(chosen):
    return pytest.mark.parametrize("page", chosen, ids=lambda page: str(page.relative_to(SOURCE)))


def run_page(db, page):
    """Run the page's SQL in one psql session, and return what that prints."""
    script = manual.script(page)
    if "pushidx_pgvector" in script and not db.sql(
            "SELECT FROM pg_available_extensions WHERE name = 'vector'"):
        pytest.skip("pgvector is not installed")
    roles = "SELECT oid::regrole::text FROM pg_roles"
    before = set(db.column(roles))
    try:
        done = subprocess.run(
            [db.server.bin("psql"), "-Xq", "-v", "ON_ERROR_STOP=1", db.server.dsn(db.name)],
            input=script, text=True, capture_output=True)
    finally:
        for role in set(db.column(roles)) - before:
            db.sql(f"DROP OWNED BY {role} CASCADE; DROP ROLE {role}")
    assert done.returncode == 0, done.stderr
    assert "WARNING" not in done.stderr
    return done.stdout


@pages([page for page in manual.PAGES if manual.script(page)])
def test_the_sql_runs_and_prints_what_the_page_shows(db, page):
    def lines(text):
        return "\n".join(line.rstrip() for line in text.splitlines())

    printed = lines(run_page(db, page))
    for shown in re.findall(r"^```\n```text\n(.*?)^```$", page.read_text(), re.DOTALL | re.M):
        assert lines(shown) in printed


def test_the_links_lead_somewhere():
    links = [(page, *link) for page in manual.PAGES for link in manual.links(page)]
    assert [(page.name, path, anchor) for page, path, anchor in links
            if not path.exists() or anchor and anchor not in manual.anchors(path)] == []
    assert set(manual.PAGES[1:]) <= {path for page, path, _ in links if path != page}


def reference():
    """The parts of the reference that are set as code."""
    return re.findall(r"`([^`]*)`", (SOURCE / "docs/reference.md").read_text())


def test_the_reference_lists_every_function(db):
    names = db.column("SELECT proname FROM pg_proc WHERE pronamespace = 'pushidx'::regnamespace")
    listed = {name for code in reference() for name in re.findall(r"^(?:CALL )?(\w+)\(", code)}
    assert {"subscribe", "refit"} <= set(names)
    assert sorted(set(names) - listed) == []


def test_the_reference_names_every_view_column_and_setting(db):
    names = db.column("""
        SELECT unnest(ARRAY[relname, attname])
        FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
        WHERE relnamespace = 'pushidx'::regnamespace AND relkind IN ('v', 'c') AND attnum > 0
          AND obj_description(c.oid, 'pg_class') ^@ 'internal:' IS NOT TRUE
        UNION SELECT substr(name, 9) FROM pg_settings WHERE name ^@ 'pushidx.'""")
    assert {"channels", "backlog", "ef_search"} <= set(names)
    assert sorted(set(names) - set(re.findall(r"\w+", " ".join(reference())))) == []
