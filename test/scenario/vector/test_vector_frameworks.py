"""The statements that frameworks send, with real[] in the place of pgvector's type.

make bench-frameworks runs the clients themselves.
"""

import pytest

from vectors import literal, ordinary

BASE = ordinary(3001, 16)
Q = literal(BASE[-1])
D = f"v <=> {Q}"
TENANT = "meta->>'tenant' = 't7'"

# Each framework's type of metadata, its statement, and its forms of filter.  A filter that is
# paired with True must be tested inside the search.
FORMS = {
    "langchain": ("jsonb", f"""
        SELECT t.id, t.v, t.meta, {D} AS distance FROM t JOIN collection ON t.owner = collection.id
        WHERE t.owner = 1 AND {{}} ORDER BY distance ASC LIMIT 10::integer""", {
        """jsonb_path_match(meta, CAST('$.lang == $value' AS jsonpath),
                            CAST('{"value": "en"}' AS jsonb))""": False,
        "(meta ->> 'tenant'::text) IN ('t7'::varchar, 't8'::varchar)": True,
        "jsonb_exists(meta, 'year') AND (meta ->> 'lang') NOT IN ('de')": False}),
    "langchain-store": ("json", f"""
        SELECT id, v, meta, {D} AS distance FROM t WHERE {{}}
        ORDER BY {D} LIMIT 10::smallint""", {
        "(meta->>'year')::integer = 2003::smallint": False, TENANT: True,
        "meta->>'tenant' = ANY('{t7,t8}')": True, "meta->>'lang' <> ALL ('{de}')": False}),
    "llamaindex": ("json", f"""
        SELECT id, meta, {D} AS distance FROM t WHERE {{}} ORDER BY distance asc LIMIT 10""", {
        "meta->>'lang' = 'en' AND (meta->>'year')::float > 2003.0": False,
        f"{TENANT} OR meta->>'tenant' = 't8'": True,
        "meta::jsonb->'lang' ?| array['en']": False}),
    "haystack": ("jsonb", f"""
        SELECT *, 1 - ({D}) AS score FROM t WHERE {{}} ORDER BY {D} ASC LIMIT 10""", {
        "(meta->>'year')::integer = 2003": False, TENANT: True,
        "meta->>'lang' IS DISTINCT FROM 'de'": False}),
    "supabase": ("jsonb", f"""
        SELECT found.id FROM (SELECT {Q}::real[] AS query, 10 AS count LIMIT 1) body,
            LATERAL (SELECT id, 1 - (v <=> query) FROM t WHERE 1 - (v <=> query) > 0 AND {{}}
                     ORDER BY v <=> query LIMIT least(count, 200)) found""", {
        "meta @> '{}'": False, """meta @> '{"lang": "en"}'""": False,
        """meta @> '{"tenant": "t7"}'""": True,
        """meta @> (SELECT '{"tenant": "t7"}'::jsonb)""": True}),
}


@pytest.mark.parametrize("framework", FORMS)
def test_a_frameworks_searches_use_the_index(vdb, framework):
    kind, statement, filters = FORMS[framework]
    vdb.table(BASE[:-1])
    vdb.sql(f"""CREATE TABLE collection (id int PRIMARY KEY); INSERT INTO collection VALUES (1);
                ALTER TABLE t ADD owner int DEFAULT 1, ADD meta {kind};
                UPDATE t SET meta = json_build_object('lang', (ARRAY['en', 'de'])[id % 2 + 1],
                                                      'year', 2000 + id / 2 % 5,
                                                      'tenant', 't' || id / 10 % 50);
                CREATE INDEX t_v ON t USING pushidx (v, (meta->>'tenant'))
                    WITH (ef_construction = 16);
                ALTER TABLE t ALTER v SET STATISTICS 0; ANALYZE t""")
    for where, is_tested in ({"true": False} | filters).items():
        query = statement.replace("{}", where, 1)
        plan = vdb.plan(query, "ANALYZE")
        assert "PushidxNearest" in plan and "Table Scans" not in plan, plan
        assert not is_tested or "Filter Columns" in plan and "Removed" not in plan, plan
        vdb.check(vdb.column(query), f"t WHERE {where}", D, 10)
