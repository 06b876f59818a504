"""Open cursors, reused statements, cancels and timeouts, with the drivers that have them."""

import pytest

from clients.base import DriverError
from clients.drivers import JDBC_JARS
from harness import ENDLESS, SLOW, in_background, rows, wait_until

ROWS = 100_000
UP, DOWN = (f"SELECT {sign}i FROM range({ROWS}) t(i)" for sign in "+-")
RECREATE = "DROP TABLE t; CREATE TABLE t AS SELECT 'new' AS s, 2 AS i"

with_jdbc = pytest.mark.parametrize("client", JDBC_JARS)


def wait_for_statement(gateway, sql):
    with gateway.flight("admin") as admin:
        wait_until(lambda: sql in admin.table("SHOW PROCESSLIST")["Info"].to_pylist())


def assert_interleaved(fetch_up, fetch_down):
    step = ROWS // 4
    for start in range(0, ROWS, step):
        assert fetch_up(step) == [(i,) for i in range(start, start + step)]
        assert fetch_down(step) == [(-i,) for i in range(start, start + step)]
    assert fetch_up(1) == fetch_down(1) == []


def test_two_adbc_cursors_interleave(adbc):
    with adbc.cursor() as up, adbc.cursor() as down:
        assert_interleaved(up.execute(UP).fetchmany, down.execute(DOWN).fetchmany)


@with_jdbc
def test_two_jdbc_cursors_interleave(connection):
    with connection.java.createStatement() as up, connection.java.createStatement() as down:
        assert_interleaved(up.executeQuery(UP).rows, down.executeQuery(DOWN).rows)


def test_an_adbc_cursor_sees_a_table_that_was_created_again(adbc, observer):
    observer.update("CREATE TABLE t AS SELECT 1 AS i")
    with adbc.cursor() as cursor:
        assert cursor.execute("FROM t").fetchall() == [(1,)]
        observer.update(RECREATE)
        assert cursor.execute("FROM t").fetchall() == [("new", 2)]


@with_jdbc
def test_a_jdbc_prepared_statement_sees_a_table_that_was_created_again(connection, observer):
    observer.update("CREATE TABLE t AS SELECT 1 AS i")
    with connection.java.prepareStatement("SELECT i FROM t") as statement:
        assert statement.executeQuery().rows() == [(1,)]
        observer.update(RECREATE)
        assert statement.executeQuery().rows() == [(2,)]


def test_an_adbc_cancel_frees_the_session(adbc, gateway):
    with adbc.cursor() as cursor:
        reading = in_background(lambda: cursor.execute(SLOW).fetchall())
        wait_for_statement(gateway, SLOW)
        # A cancel between two of the driver's calls is lost.
        wait_until(lambda: cursor.adbc_cancel() or reading.done())
        with pytest.raises(Exception, match=r"(?i)cancel"):
            reading.result()
    assert rows(adbc, "SELECT 1") == [(1,)]


def test_an_adbc_timeout_frees_the_session(adbc):
    with adbc.cursor(adbc_stmt_kwargs={"adbc.flight.sql.rpc.timeout_seconds.fetch": "0.2"}) as cursor:  # noqa: SIM117
        with pytest.raises(Exception, match=r"(?i)deadline"):
            cursor.execute(SLOW).fetchall()
    assert rows(adbc, "SELECT 1") == [(1,)]


@with_jdbc
def test_a_jdbc_cancel_frees_the_session(connection):
    # The first rows show that the driver has its stream. A cancel before that can leave the stream open.
    stalls = "SELECT repeat('x', 600) || i FROM range(1000000000000000) t(i) WHERE i < 30000 OR hash(i) = 1"
    with connection.java.createStatement() as statement:
        assert statement.executeQuery(stalls).next()
        statement.cancel()
        assert connection.query("SELECT 1") == [(1,)]


@with_jdbc
def test_a_jdbc_query_timeout_frees_the_session(connection):
    with connection.java.createStatement() as statement:
        statement.setQueryTimeout(1)
        with pytest.raises(DriverError, match="SQLTimeoutException"):
            statement.executeQuery(SLOW).rows()
    assert connection.query("SELECT 1") == [(1,)]


@pytest.mark.parametrize("client", ["Go"])
def test_a_go_deadline_frees_the_session(connection):
    with pytest.raises(DriverError, match=r"(?i)deadline"):
        connection.query(SLOW, timeout=0.2)
    assert connection.query("SELECT 1") == [(1,)]


@pytest.mark.parametrize("client", ["ADBC", *JDBC_JARS, "pyarrow", "Rust"])
def test_the_gateways_query_timeout_reaches_the_client(connection):
    connection.execute("SET query_timeout = 1")
    with pytest.raises(DriverError, match="query_timeout"):
        connection.query(SLOW)
    assert connection.query("SELECT 1") == [(1,)]


def test_a_cursor_that_is_left_early_does_not_harm_the_transaction(gateway, observer):
    with gateway.adbc("ana", autocommit=False) as connection:
        rows(connection, "CREATE TABLE t AS SELECT 1 AS i")
        with connection.cursor() as cursor:
            assert cursor.execute(ENDLESS).fetchone() == (0,)
        connection.commit()
    assert observer.rows("FROM t") == [(1,)]


@with_jdbc
def test_a_jdbc_statement_that_leaks_handles_outlasts_the_caps(drivers, client, start):
    gateway = start({"limits": {"max_prepared_statements": 4, "max_held_results": 4}})
    with drivers.connect(client, gateway) as connection, connection.java.createStatement() as statement:
        for number in range(20):
            assert statement.executeQuery(f"SELECT {number}").rows() == [(number,)]
        assert gateway.status()["held"]["prepared_statements"] <= 4
