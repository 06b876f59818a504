"""The role gate lets ordinary SQL through, whatever its names and strings."""

import pytest


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT copy FROM (SELECT 1 AS copy)",
        "SELECT (copy) FROM (SELECT 1 copy)",
        "SELECT max(copy) FROM (SELECT 1 AS copy) WHERE (copy IN (1))",
        "SELECT query FROM (SELECT 1 AS query) WHERE query IN (1)",
        "SELECT attach * checkpoint * export FROM (SELECT 1 AS attach, 1 AS checkpoint, 1 AS export)",
        'SELECT "insert" FROM (SELECT 1 AS "insert")',
        "WITH copy AS (SELECT 1 AS query) SELECT copy.query FROM copy",
        "WITH query AS (SELECT 1) FROM query",
        "WITH query(copy) AS (SELECT 1) SELECT copy FROM query",
        "WITH x AS (SELECT 1), query (a) AS (FROM x) FROM query",
        "FROM range(1, 2) AS query(copy)",
        "SELECT {'copy': 1, 'query': 2}.copy",
        "SELECT 1 WHERE 'COPY t TO ''x''; FROM query(' <> '' -- ; ATTACH 'x'",
        "SELECT length($$; DETACH attached$$) // 17 /* FROM query('') */",
        "SELECT 1 AS größe",
        "VALUES (1)",
        "TABLE t",
        "(FROM t) UNION (FROM v);",
        "SELECT count(*) FROM read_csv('data/in.csv')",
        "SELECT count(*) FROM 'data/*.csv'",
        "SELECT count(*) FROM glob('data/*')",
        "FROM unnest([1])",
        "FROM generate_series(1, 1)",
        "SELECT count(*) FROM json_each('[5]')",
        "SELECT count(*) FROM information_schema.tables WHERE table_name = 't'",
        "SELECT count(*) FROM duckdb_columns() WHERE table_name = 't'",
        "SELECT cardinality(histogram(a)) FROM t",
        "SELECT length(repeat('x', 1))",
        "PIVOT t ON a USING count(*)",
        "PREPARE p AS SELECT $1::INT; EXECUTE p(1)",
        "USE attached; FROM local.t",
    ],
)
def test_a_reader_runs_a_query(unchanged, sql):
    with unchanged.flight("rita") as rita:
        assert rita.rows(sql) == [(1,)]


@pytest.mark.parametrize(
    "sql",
    [
        "SHOW TABLES",
        "DESCRIBE t",
        "SUMMARIZE t",
        "EXPLAIN FROM t",
        "EXPLAIN ANALYZE FROM t",
        "PRAGMA table_info('t')",
    ],
)
def test_a_reader_inspects_the_database(unchanged, sql):
    with unchanged.flight("rita") as rita:
        assert rita.rows(sql)


def test_a_writer_has_tables_and_columns_named_copy_and_query(gateway):
    with gateway.flight("ana") as ana:
        for sql in (
            "CREATE TABLE query (copy INT PRIMARY KEY)",
            "CREATE TABLE IF NOT EXISTS main.query (copy INT)",
            "CREATE TABLE copy (copy INT REFERENCES query (copy), query INT)",
            "CREATE INDEX checkpoint ON query (copy)",
            "INSERT INTO query (copy) VALUES (1)",
            "INSERT INTO copy (copy, query) VALUES (1, 1)",
            "UPDATE copy SET query = (copy + 1)",
        ):
            ana.update(sql)
        assert ana.rows("SELECT copy, copy.query FROM copy JOIN query USING (copy)") == [(1, 2)]
    gateway.assert_nothing_held()
