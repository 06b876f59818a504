"""A write happens exactly once, before its call returns, and is never lost in silence."""

import pyarrow as pa
import pytest

from harness import fails, pb, rows


@pytest.fixture
def ana(gateway):
    with gateway.flight("ana") as ana:
        ana.update("CREATE TABLE t (a INT PRIMARY KEY); CREATE SEQUENCE s")
        yield ana
    gateway.assert_nothing_held()


def test_an_insert_that_adbc_never_fetches_happens_exactly_once(gateway):
    with gateway.adbc("ana") as ana, gateway.adbc("bob") as bob:
        rows(ana, "CREATE TABLE t (a INT)")
        for n in range(100):
            with ana.cursor() as cursor:
                cursor.execute("INSERT INTO t VALUES (?)", [n])
        assert rows(bob, "FROM t ORDER BY a") == [(n,) for n in range(100)]
    gateway.assert_nothing_held()


def test_a_driver_writes_once_and_learns_the_row_count(gateway, connect):
    session = connect(gateway, "ana")
    session.execute("CREATE TABLE t (a INT)")
    assert session.execute("INSERT INTO t FROM range(3)") == 3
    assert session.execute("UPDATE t SET a = a + 10 WHERE a > 0") == 2
    assert session.execute("DELETE FROM t WHERE a = 99") == 0
    assert session.query("INSERT INTO t VALUES (20) RETURNING a") == [(20,)]
    assert session.query("FROM t ORDER BY a") == [(0,), (11,), (12,), (20,)]
    session.close()
    gateway.assert_nothing_held()


@pytest.mark.parametrize(
    "sql",
    [
        "INSERT INTO t VALUES (nextval('s'))",
        "/* SELECT */ insert into t values (nextval('s')) returning a",
        "WITH x AS (INSERT INTO t VALUES (nextval('s')) RETURNING a) SELECT * FROM x",
        "EXPLAIN ANALYZE INSERT INTO t VALUES (nextval('s'))",
        "SELECT 1; INSERT INTO t VALUES (nextval('s'))",
        "INSERT INTO t VALUES (nextval('s')); SELECT 1",
    ],
)
def test_a_write_on_the_query_path_is_done_when_get_flight_info_returns(gateway, ana, sql):
    with gateway.flight("bob") as bob:
        prepared = ana.prepared(sql)
        assert bob.rows("FROM t") == [], "nothing is run to learn its schema"
        ticket = ana.ticket(prepared)
        assert bob.rows("FROM t") == [(1,)]
        ana.fetch(ticket)
        ana.info(sql)
        assert bob.rows("FROM t ORDER BY a") == [(1,), (2,)]


def test_preparing_a_query_does_not_run_it(ana):
    ana.prepare("SELECT nextval('s')")
    assert ana.value("SELECT nextval('s')") == 1


def test_a_schema_that_is_unknown_until_the_run_has_a_placeholder_column(ana):
    pivot = "PIVOT (SELECT 'x' AS k, nextval('s') AS v) ON k USING max(v)"
    assert len(pa.ipc.read_schema(pa.py_buffer(ana.prepare(pivot).dataset_schema))) == 1
    assert ana.value("SELECT nextval('s')") == 1
    assert ana.table(pivot).column_names == ["x"]


def test_the_error_of_an_unfetched_write_is_shown(gateway, ana):
    with gateway.adbc("ana") as connection, connection.cursor() as cursor:
        with fails("INVALID_ARGUMENT", "Constraint Error"):
            cursor.execute("INSERT INTO t VALUES (1), (1)")
        cursor.execute("INSERT INTO t VALUES (1), (2)")
        assert cursor.rowcount == 2


def test_a_prepared_update_runs_once_for_each_row_of_parameters(ana):
    handle = ana.prepare("INSERT INTO t VALUES (?)").prepared_statement_handle
    update = pb.CommandPreparedStatementUpdate(prepared_statement_handle=handle)
    assert ana.update(update, pa.table({"0": [1, 2, 3]})) == 3
    assert ana.rows("FROM t ORDER BY a") == [(1,), (2,), (3,)]


def test_a_parameter_stays_a_value(gateway, ana):
    text = "'); DROP TABLE t; -- \\ \n ?"
    with gateway.adbc("ana") as connection:
        assert rows(connection, "SELECT ?, ? + 1, ?", [text, 41, None]) == [(text, 42, None)]
    assert ana.rows("FROM t") == []


def test_a_commit_that_the_engine_turned_into_a_rollback_is_an_error(ana):
    ana.update("BEGIN")
    ana.update("INSERT INTO t VALUES (1)")
    with fails("INVALID_ARGUMENT", "Constraint Error"):
        ana.update("INSERT INTO t VALUES (1)")
    with fails("INVALID_ARGUMENT", "rolled back"):
        ana.update("COMMIT")
    assert ana.rows("FROM t") == []


def test_a_mistyped_statement_does_not_cost_the_transaction(gateway, ana):
    ana.update("BEGIN")
    ana.update("INSERT INTO t VALUES (1)")
    for sql in ("SELEC 1", "SELECT missing FROM t", "FROM missing"):
        with fails("INVALID_ARGUMENT"):
            ana.table(sql)
    with gateway.flight("bob") as bob:
        assert bob.rows("FROM t") == []
        ana.update("COMMIT")
        assert bob.rows("FROM t") == [(1,)]


def test_an_acknowledged_write_survives_a_crash(start):
    gateway = start()
    gateway.flight("ana").info("CREATE TABLE t AS FROM range(1000)")
    gateway.process.kill()
    gateway.process.wait()

    gateway = start(folder=gateway.folder)
    with gateway.flight("ana") as ana:
        assert ana.value("SELECT count(*) FROM t") == 1000
    gateway.assert_nothing_held()
