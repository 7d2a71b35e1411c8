"""The extension's two schemas come and go with it, and only a superuser may own either."""

import pytest

from client import fails

DUPLICATE_SCHEMA = "42P06"


@pytest.mark.parametrize("schema", ["pushidx", "pushidx_internal"])
def test_a_schema_that_exists_must_be_a_superusers(db, schema):
    db.sql(f"DROP EXTENSION pushidx; CREATE SCHEMA {schema} AUTHORIZATION alice")
    with fails(DUPLICATE_SCHEMA, f'"{schema}"'):
        db.sql("CREATE EXTENSION pushidx")
    db.sql(f"ALTER SCHEMA {schema} OWNER TO CURRENT_USER; CREATE EXTENSION pushidx")
    assert db.connect("alice").sql("SELECT FROM pushidx.check_setup()")
    db.sql("DROP EXTENSION pushidx")
    assert db.column("SELECT nspname FROM pg_namespace WHERE nspname ^@ 'pushidx'") == [schema]
    db.sql(f"DROP SCHEMA {schema}; CREATE EXTENSION pushidx")
