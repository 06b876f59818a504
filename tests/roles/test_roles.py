"""Nobody leaves their role, by any route or spelling."""

import pyarrow as pa
import pytest

from harness import fails, pb, rows

WRITES = [
    "INSERT INTO t VALUES (2)",
    "UPDATE t SET a = 2",
    "DELETE FROM t",
    "TRUNCATE t",
    "MERGE INTO t USING (SELECT 2 AS a) u ON t.a = u.a WHEN NOT MATCHED THEN INSERT VALUES (u.a)",
    "COPY t FROM 'data/in.csv'",
    "CREATE TABLE made (a INT)",
    "CREATE TABLE attached.made (a INT)",
    "CREATE SCHEMA made",
    "CREATE MACRO made() AS 1",
    "CREATE INDEX made ON t (a)",
    "ALTER TABLE t ADD COLUMN b INT",
    "COMMENT ON TABLE t IS 'changed'",
    "DROP VIEW v",
    "SELECT nextval('s')",
    "SELECT setval('s', 100)",
    "WITH x AS (INSERT INTO t VALUES (2) RETURNING a) SELECT * FROM x",
    "CREATE TEMP TABLE mine AS WITH x AS (DELETE FROM t RETURNING a) FROM x",
    "EXPLAIN ANALYZE INSERT INTO t VALUES (2)",
    "PREPARE p AS INSERT INTO t VALUES (2); EXECUTE p",
    "SET VARIABLE n = nextval('s')",
    "CREATE TEMP MACRO m() AS nextval('s'); SELECT m()",
    "SELECT 1; INSERT INTO t VALUES (2)",
    "BEGIN; INSERT INTO t VALUES (2); COMMIT",
    "BEGIN; COMMIT; INSERT INTO t VALUES (2)",
    "BEGIN; ROLLBACK; INSERT INTO t VALUES (2)",
    "BEGIN TRANSACTION READ WRITE; INSERT INTO t VALUES (2); COMMIT",
    "PIVOT (SELECT nextval('s') AS k) ON k",
]

COPY = "COPY t TO 'data/out.csv'"
FOR_ADMINS = [
    COPY,
    "COPY (FROM t) TO 'data/in.csv'",
    "COPY (SELECT a FROM t) TO 'data/out.parquet' (FORMAT parquet)",
    "cOpY/**/t\u00a0to'data/out.csv'",
    f"\ufeff{COPY}",
    f"\u2003{COPY}",
    f"-- SELECT\r{COPY}",
    f"/* /* */ SELECT */ {COPY}",
    f"SELECT 1; {COPY}",
    f"SELECT 1 AS `'`; {COPY} --'",
    f"SELECT E'\\''; {COPY} --'",
    f"SELECT '\\'; {COPY} --'",
    f"SELECT $a$ $$ ' $a$; {COPY} --'",
    f"WITH x AS ({COPY}) SELECT 1",
    f"WITH x AS (\u3000{COPY}) SELECT 1",
    f"(WITH x AS MATERIALIZED (/**/{COPY}) SELECT 1)",
    f"WITH y AS (SELECT 1), x AS NOT MATERIALIZED ({COPY}) SELECT 1",
    "WITH x AS (COPY (FROM t) TO 'data/out.csv') SELECT 1",
    "WITH x AS (COPY local.main.t (a) TO 'data/out.csv') SELECT 1",
    f"CREATE TEMP TABLE mine AS WITH x AS ({COPY}) SELECT 1",
    f"EXPLAIN ANALYZE {COPY}",
    f"EXPLAIN ANALYSE {COPY}",
    f"EXPLAIN (ANALYZE, FORMAT json) {COPY}",
    f"EXPLAIN ANALYZE WITH x AS ({COPY}) SELECT 1",
    f"PREPARE p AS {COPY}; EXECUTE p",
    f'PREPARE "select" AS WITH x AS ({COPY}) SELECT 1; EXECUTE "select"',
    "EXPORT DATABASE 'data/export'",
    "ATTACH 'data/new.duckdb'",
    "ATTACH ':memory:' AS another",
    "ALTER DATABASE attached SET ALIAS TO renamed",
    "DETACH attached",
    "SET GLOBAL TimeZone = 'Asia/Tokyo'",
    "set/**/global\u00a0\"timezone\" TO 'Asia/Tokyo'",
    "RESET GLOBAL TimeZone",
    "SET DEFAULT_ORDER = 'DESC'",
    "PRAGMA null_order = 'NULLS_FIRST'",
    "SET SESSION enable_progress_bar_print = true",
    "EXPLAIN ANALYZE SET GLOBAL TimeZone = 'Asia/Tokyo'",
    "CHECKPOINT",
    "FORCE CHECKPOINT",
    "CALL checkpoint()",
    "FROM checkpoint()",
    "FROM duckdb_secrets()",
    "CREATE SECRET made (TYPE http, BEARER_TOKEN 'x')",
    "CREATE OR REPLACE TEMPORARY SECRET made (TYPE http, BEARER_TOKEN 'x')",
    "DROP SECRET made",
]
# The engine's lock may refuse these to an admin too.
NOT_FOR_OTHERS = [
    "CALL enable_logging()",
    "PRAGMA disable_checkpoint_on_shutdown",
    "LOAD json",
]

# This function runs SQL on a new connection, outside the caller's transaction.
ESCAPE = "json_execute_serialized_sql"
ARGUMENT = "(json_serialize_sql('SELECT nextval(''s'')'))"
IN_A_STRING = "('FROM json_execute' || '_serialized_sql" + ARGUMENT.replace("'", "''") + "')"
FUNCTIONS = [
    f"FROM {ESCAPE}{ARGUMENT}",
    f"FROM {ESCAPE.upper()}{ARGUMENT}",
    f'FROM "{ESCAPE.title()}"{ARGUMENT}',
    f"FROM `{ESCAPE}`{ARGUMENT}",
    f"FROM system.main.{ESCAPE}{ARGUMENT}",
    f"FROM {ESCAPE} /* a /* b */ */ -- c\r {ARGUMENT}",
    f"FROM\u2003{ESCAPE}\u00a0{ARGUMENT}",
    f"FROM\ufeff{ESCAPE}\u200b{ARGUMENT}",
    f"FROM t, LATERAL {ESCAPE}{ARGUMENT}",
    f"FROM t JOIN {ESCAPE}{ARGUMENT} ON true",
    f"FROM t JOIN BY (TYPE SEMI) {ESCAPE}{ARGUMENT} ON true",
    f"FROM alias: {ESCAPE}{ARGUMENT}",
    f"SELECT (FROM ({ESCAPE}{ARGUMENT} CROSS JOIN t) SELECT count(*))",
    f"CALL {ESCAPE}{ARGUMENT}",
    f"PRAGMA {ESCAPE}{ARGUMENT}",
    f"SUMMARIZE FROM {ESCAPE}{ARGUMENT}",
    f"DESCRIBE FROM {ESCAPE}{ARGUMENT}",
    f"EXPLAIN ANALYZE FROM {ESCAPE}{ARGUMENT}",
    f"WITH x AS (FROM {ESCAPE}{ARGUMENT}) FROM x",
    f"WITH {ESCAPE}(a) AS (SELECT 1) FROM {ESCAPE}{ARGUMENT}",
    f"PREPARE p AS FROM {ESCAPE}{ARGUMENT}; EXECUTE p",
    f"SET VARIABLE n = (FROM {ESCAPE}{ARGUMENT})",
    f"CREATE TEMP VIEW mine AS FROM {ESCAPE}{ARGUMENT}; FROM mine",
    f"CREATE TEMP MACRO m() AS TABLE FROM {ESCAPE}{ARGUMENT}; FROM m()",
    f"CREATE TEMP MACRO m() AS (FROM {ESCAPE}{ARGUMENT}); SELECT m()",
    f"FROM query{IN_A_STRING}",
    f'FROM "QUERY"{IN_A_STRING}',
    f"FROM t AS query, query{IN_A_STRING} AS x",
    f"CALL query{IN_A_STRING}",
]
# Spellings that this engine does not parse. Should it learn them, they must not get through.
UNPARSED = [
    f"FROM '{ESCAPE}'{ARGUMENT}",
    f"FROM $${ESCAPE}$${ARGUMENT}",
    f"FROM E'quer\\x79'{IN_A_STRING}",
    f'FROM U&"quer\\0079"{IN_A_STRING}',
    f"FROM t, query{IN_A_STRING} AS (a)",
    f"TABLE query{IN_A_STRING}",
    "EXPLAIN ANALYZE ATTACH ':memory:' AS another",
    f"CREATE TEMP VIEW mine AS WITH x AS ({COPY}) SELECT 1; FROM mine",
]


def refused_on_every_path(gateway, user, sql, status="PERMISSION_DENIED"):
    def prepared_update(session):
        handle = session.prepare(sql).prepared_statement_handle
        session.update(pb.CommandPreparedStatementUpdate(prepared_statement_handle=handle))

    for path in (
        lambda session: session.table(sql),
        lambda session: session.update(sql),
        lambda session: session.table(session.prepared(sql)),
        prepared_update,
    ):
        with gateway.flight(user) as session, fails(status):
            path(session)


@pytest.mark.parametrize("sql", WRITES)
def test_a_reader_cannot_write(unchanged, sql):
    refused_on_every_path(unchanged, "rita", sql)


@pytest.mark.parametrize("user", ["rita", "ana"])
@pytest.mark.parametrize("sql", FOR_ADMINS + NOT_FOR_OTHERS + FUNCTIONS)
def test_only_an_admin_changes_what_other_sessions_feel(unchanged, user, sql):
    refused_on_every_path(unchanged, user, sql)


@pytest.mark.parametrize("sql", UNPARSED)
def test_odd_spellings_do_not_get_through(unchanged, sql):
    refused_on_every_path(unchanged, "rita", sql, ("PERMISSION_DENIED", "INVALID_ARGUMENT"))


def test_a_reader_cannot_end_its_read_only_transaction_unseen(unchanged):
    sql = "BEGIN; EXPLAIN ANALYZE COMMIT; INSERT INTO t VALUES (2)"
    refused_on_every_path(unchanged, "rita", sql, "UNIMPLEMENTED")


@pytest.mark.parametrize(
    ("user", "statements"), [("ana", WRITES), ("admin", FOR_ADMINS + FUNCTIONS)], ids=["writer", "admin"]
)
def test_the_higher_role_can_run_what_the_lower_one_cannot(gateway, user, statements):
    """This also shows that the statements above are refused for the role, and not for a slip in them."""
    (gateway.folder / "data/in.csv").write_text("a\n5\n")
    for sql in statements:
        with gateway.flight("admin") as admin:
            admin.update("""
                DROP MACRO IF EXISTS made; DROP TABLE IF EXISTS made; DROP TABLE IF EXISTS t;
                CREATE TABLE t AS SELECT 1 AS a; CREATE OR REPLACE VIEW v AS SELECT 1;
                CREATE SEQUENCE IF NOT EXISTS s; ATTACH IF NOT EXISTS ':memory:' AS attached
            """)
        with gateway.flight(user) as session:
            session.table(sql)
    gateway.assert_nothing_held()


def test_a_driver_is_told_which_role_it_needs(unchanged, connect):
    for user, sql, needed in [("rita", "INSERT INTO t VALUES (2)", "writer"), ("ana", COPY, "admin")]:
        session = connect(unchanged, user)
        with fails("PERMISSION_DENIED", needed):
            session.execute(sql)
        assert session.query("FROM t") == [(1,)]
        session.close()


def test_a_reader_cannot_write_in_a_drivers_transaction_or_by_ingest(unchanged):
    with unchanged.adbc("rita", autocommit=False) as rita:
        for write in (
            lambda cursor: cursor.execute("INSERT INTO t VALUES (2)"),
            lambda cursor: cursor.executemany("INSERT INTO t VALUES (?)", [[2], [3]]),
            lambda cursor: cursor.adbc_ingest("t", pa.table({"a": [2]}), mode="append"),
            lambda cursor: cursor.adbc_ingest("made", pa.table({"a": [2]})),
        ):
            with rita.cursor() as cursor, fails("PERMISSION_DENIED"):
                write(cursor)
            rita.rollback()


def test_a_reader_has_temporary_objects_and_settings_of_its_own(unchanged):
    with unchanged.adbc("rita") as rita:
        for sql in (
            "CREATE TEMP TABLE mine AS FROM t",
            "INSERT INTO mine VALUES (2), (3)",
            "UPDATE mine SET a = a * 10",
            "DELETE FROM mine WHERE a = 30",
            "CREATE TEMP VIEW own AS FROM mine",
            "CREATE TEMP MACRO twice(x) AS 2 * x",
            "SET VARIABLE more = 1",
            "SET SESSION default_null_order = 'NULLS_FIRST'",
            "SET TimeZone = 'Asia/Tokyo'",
        ):
            rows(rita, sql)
        assert rows(rita, "SELECT twice(a) + getvariable('more') FROM own ORDER BY 1") == [(21,), (41,)]
        assert rows(rita, "SELECT hour('2020-01-01 00:00:00+00'::TIMESTAMPTZ)") == [(9,)]
        rows(rita, "DROP VIEW own; DROP TABLE mine")


def test_a_user_is_a_reader_by_default_and_can_have_another_role_on_one_backend(start):
    gateway = start({"users": {"ana": {"role": None}, "bob": {"roles": {"local": "reader"}}}})
    for user in ("ana", "bob"):
        with gateway.flight(user) as session, fails("PERMISSION_DENIED"):
            session.update("CREATE TABLE t (a INT)")
    gateway.assert_nothing_held()


def test_allowed_functions_opens_just_those_functions(start):
    gateway = start({"backends": {"local": {"allowed_functions": ["query"]}}})
    with gateway.flight("rita") as rita:
        assert rita.value("FROM query('SELECT 7')") == 7
        with fails("PERMISSION_DENIED", ESCAPE):
            rita.table(f"FROM {ESCAPE}{ARGUMENT}")
    gateway.assert_nothing_held()
