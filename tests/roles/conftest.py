import pytest

SETUP = """
    CREATE TABLE t AS SELECT 1 AS a;
    CREATE VIEW v AS FROM t;
    CREATE SEQUENCE s;
    ATTACH ':memory:' AS attached;
"""
# What other sessions could feel of a statement.
SHARED_STATE = [
    "FROM t",
    "SELECT database_name FROM duckdb_databases() ORDER BY ALL",
    "SELECT schema_name FROM duckdb_schemas() ORDER BY ALL",
    "SELECT sql, comment FROM duckdb_tables() ORDER BY ALL",
    "SELECT sql FROM duckdb_views() WHERE NOT internal ORDER BY ALL",
    "SELECT sequence_name, last_value FROM duckdb_sequences() ORDER BY ALL",
    "SELECT name, value FROM duckdb_settings() ORDER BY ALL",
]


@pytest.fixture(scope="module")
def guarded(shared_gateway):
    """A gateway with a table `t`, a view `v`, a sequence `s`, a second database and data/in.csv."""
    (shared_gateway.folder / "data/in.csv").write_text("a\n5\n")
    (shared_gateway.folder / "outside.csv").write_text("a\nhush\n")
    with shared_gateway.flight("admin") as admin:
        admin.update(SETUP)
    yield shared_gateway
    shared_gateway.assert_nothing_held()


@pytest.fixture
def unchanged(guarded):
    """That gateway, for a test that must leave no trace on it."""

    def state():
        with guarded.flight("admin") as admin:
            files = {file: file.is_file() and file.read_bytes() for file in guarded.folder.glob("data/**/*")}
            return [admin.rows(sql) for sql in SHARED_STATE], files, sorted(guarded.folder.glob("*.csv"))

    before = state()
    yield guarded
    assert state() == before
