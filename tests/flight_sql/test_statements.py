"""Reads, writes, scripts and errors, the same through every client."""

import pytest

from clients.base import DriverError
from clients.drivers import CLIENTS
from harness import fails

# The data frames differ from ADBC only in the types that they read.
DRIVERS = [client for client in CLIENTS if client not in ("pandas", "Polars")]
# More rows than the engine buffers, then a pause in which the reader catches up, then an error.
FAILS_LATE = """SELECT if(i < 30000, repeat('x', 600) || i, error('late failure'))
    FROM range(20000001) t(i) WHERE i < 30000 OR i = 20000000 OR hash(i) = 1""".replace("\n", "")


@pytest.fixture(params=DRIVERS)
def client(request):
    return request.param


def test_the_late_failure_comes_after_rows(flight):
    stream = flight.get(flight.ticket(FAILS_LATE))
    assert stream.read_chunk().data.num_rows > 0
    with fails("INVALID_ARGUMENT", "late failure"):
        list(stream)


def test_a_write_happens_once_and_reports_its_rows(connection, observer):
    connection.execute("CREATE TABLE t (i INTEGER)")
    assert connection.execute("INSERT INTO t VALUES (1), (2), (3)") == 3
    assert connection.execute("UPDATE t SET i = i + 10 WHERE i > 1") == 2
    assert connection.execute("DELETE FROM t WHERE i > 100") == 0
    assert connection.query("INSERT INTO t VALUES (4) RETURNING i * 2") == [(8,)]
    assert observer.rows("SELECT i FROM t ORDER BY i") == [(1,), (4,), (12,), (13,)]


def test_results_of_any_shape_arrive_whole_and_in_order(connection):
    assert connection.query("SELECT 1 WHERE false") == []
    assert connection.query("SELECT i FROM range(40000) t(i)") == [(i,) for i in range(40000)]
    assert connection.query('SELECT 1 AS a, 2 AS b, 3 AS "ü ber"') == [(1, 2, 3)]


def test_a_result_with_skewed_rows_fits_the_drivers_message_limit(connection):
    rows = connection.query("SELECT repeat('x', if(i < 6, 1000000, 1)) FROM range(2000) t(i)")
    assert [len(text) for (text,) in rows] == [1_000_000] * 6 + [1] * 1994


def test_statements_that_are_not_plain_queries_give_rows(connection):
    connection.execute("CREATE TABLE t AS SELECT * FROM (VALUES ('a', 1), ('b', 2)) v(k, n)")
    assert connection.query("SHOW TABLES") == [("t",)]
    assert [row[:2] for row in connection.query("DESCRIBE t")] == [("k", "VARCHAR"), ("n", "INTEGER")]
    assert connection.query("PIVOT t ON k USING max(n)") == [(1, 2)]
    assert connection.query("CALL range(2)") == [(0,), (1,)]
    assert [row[1] for row in connection.query("PRAGMA table_info('t')")] == ["k", "n"]
    assert "t" in connection.query("EXPLAIN SELECT * FROM t")[0][1]


def test_a_script_runs_in_order_and_gives_its_last_result(connection):
    script = "CREATE TABLE t (s VARCHAR); INSERT INTO t VALUES ('a;b'); /* ; */ SELECT s FROM t; -- done"
    assert connection.query(script) == [("a;b",)]
    assert connection.execute("INSERT INTO t VALUES ('c'); DELETE FROM t") == 2


def test_each_statement_of_a_script_is_checked_against_the_role(connect, observer):
    observer.update("CREATE TABLE t AS SELECT 1 AS i")
    with pytest.raises(DriverError, match=r"writer|read-only"):
        connect("rita").query("SELECT 1; DELETE FROM t; SELECT 2")
    with pytest.raises(DriverError, match="admin"):
        connect("ana").query("SELECT 1; ATTACH ':memory:' AS other; SELECT 2")
    assert observer.value("SELECT count(*) FROM t") == 1
    assert observer.value("SELECT count(*) FROM duckdb_databases() WHERE database_name = 'other'") == 0


def test_an_error_has_the_engines_words_and_keeps_the_session(connection):
    session = connection.query("SELECT CONNECTION_ID()")
    for sql, words in [
        ("SELEC 1", "syntax error"),
        ("SELECT * FROM missing", "missing does not exist"),
        ("SELECT error('ünlucky ' || i) FROM range(1) t(i)", "nlucky 0"),
    ]:
        with pytest.raises(DriverError, match=words):
            connection.query(sql)
    assert connection.query("SELECT CONNECTION_ID()") == session


def test_an_error_in_mid_stream_reaches_the_reader(connection, client):
    # Go's driver loses the error if it wins a race that the gateway can only make unlikely.
    tries = 6 if client == "Go" else 1
    with pytest.raises(DriverError, match="late failure"):
        list(map(connection.query, [FAILS_LATE] * tries))
    assert connection.query("SELECT 1") == [(1,)]


def test_commit_shows_rows_to_others_and_rollback_drops_them(connection, observer):
    observer.update("CREATE TABLE t (i INTEGER)")
    connection.begin()
    connection.execute("INSERT INTO t VALUES (1)")
    assert connection.query("SELECT i FROM t") == [(1,)]
    assert observer.rows("SELECT i FROM t") == []
    connection.rollback()
    connection.begin()
    connection.execute("INSERT INTO t VALUES (2)")
    connection.commit()
    assert observer.rows("SELECT i FROM t") == [(2,)]


def test_a_commit_after_a_failed_write_is_an_error(connection, observer):
    observer.update("CREATE TABLE t (i INTEGER PRIMARY KEY)")
    connection.begin()
    connection.execute("INSERT INTO t VALUES (1)")
    with pytest.raises(DriverError, match=r"(?i)constraint"):
        connection.execute("INSERT INTO t VALUES (1)")
    with pytest.raises(DriverError, match="rolled back"):
        connection.commit()
    assert observer.rows("SELECT i FROM t") == []


# ADBC itself refuses every call after a failed commit.
@pytest.mark.parametrize("client", [client for client in DRIVERS if client != "ADBC"])
def test_a_session_goes_on_after_a_failed_commit(connection, observer):
    observer.update("CREATE TABLE t (i INTEGER PRIMARY KEY)")
    connection.begin()
    connection.execute("INSERT INTO t VALUES (1)")
    observer.update("INSERT INTO t VALUES (1)")
    with pytest.raises(DriverError, match=r"(?i)constraint"):
        connection.commit()
    connection.execute("INSERT INTO t VALUES (2)")
    assert observer.rows("FROM t ORDER BY i") == [(1,), (2,)]


def test_a_mistyped_statement_does_not_cost_the_transaction(connection, observer):
    observer.update("CREATE TABLE t (i INTEGER)")
    connection.begin()
    connection.execute("INSERT INTO t VALUES (1)")
    for mistake in ["SELEC 1", "SELECT nope FROM t", "INSERT INTO missing VALUES (1)"]:
        with pytest.raises(DriverError):
            connection.query(mistake)
    connection.commit()
    assert observer.rows("SELECT i FROM t") == [(1,)]
