"""The transaction actions and SQL share one state."""

import pytest

from harness import fails, pb, rows


@pytest.fixture(autouse=True)
def table(observer):
    observer.update("CREATE TABLE t (i INTEGER PRIMARY KEY)")


@pytest.mark.parametrize(("ending", "kept"), [("COMMIT", [(1,)]), ("ROLLBACK", [])])
def test_sql_ends_a_transaction_that_the_action_began(flight, observer, ending, kept):
    transaction = flight.begin()
    flight.update(pb.CommandStatementUpdate(query="INSERT INTO t VALUES (1)", transaction_id=transaction))
    assert observer.rows("FROM t") == []
    flight.update(ending)
    assert observer.rows("FROM t") == kept


def test_a_statement_without_the_id_runs_in_the_sessions_transaction(flight, observer):
    transaction = flight.begin()
    flight.update("INSERT INTO t VALUES (1)")
    flight.end(transaction, "ROLLBACK")
    assert observer.rows("FROM t") == []


@pytest.mark.parametrize(("ending", "kept"), [("COMMIT", [(1,)]), ("ROLLBACK", [])])
def test_the_action_ends_a_transaction_that_sql_began(flight, observer, ending, kept):
    flight.update("BEGIN; INSERT INTO t VALUES (1)")
    flight.end(flight.begin(), ending)
    assert observer.rows("FROM t") == kept


def test_a_second_begin_is_refused_and_loses_nothing(flight, observer):
    transaction = flight.begin()
    flight.update("INSERT INTO t VALUES (1)")
    with fails("INVALID_ARGUMENT", "open transaction"):
        flight.begin()
    with fails("INVALID_ARGUMENT", "open transaction"):
        flight.update("BEGIN")
    flight.end(transaction, "COMMIT")
    assert observer.rows("FROM t") == [(1,)]


def test_an_unknown_or_ended_transaction_runs_nothing(flight, observer):
    ended = flight.begin()
    flight.end(ended, "COMMIT")
    for transaction in [ended, b"unknown", observer.begin()]:
        with fails("NOT_FOUND", "transaction"):
            flight.update(
                pb.CommandStatementUpdate(query="INSERT INTO t VALUES (1)", transaction_id=transaction)
            )
        with fails("NOT_FOUND", "transaction"):
            flight.end(transaction, "COMMIT")
    assert flight.rows("FROM t") == []


def test_an_ending_that_says_neither_commit_nor_rollback_is_refused(flight, observer):
    transaction = flight.begin()
    flight.update("INSERT INTO t VALUES (1)")
    with fails("INVALID_ARGUMENT"):
        flight.end(transaction, "UNSPECIFIED")
    flight.end(transaction, "COMMIT")
    assert observer.rows("FROM t") == [(1,)]


def test_a_default_python_connection_holds_nothing_between_transactions(gateway, observer):
    with gateway.adbc("ana", autocommit=False) as connection:
        rows(connection, "INSERT INTO t VALUES (1)")
        connection.commit()
        observer.update("INSERT INTO t VALUES (2); DELETE FROM t WHERE i = 1")
        gateway.flight("admin").update("CHECKPOINT")
        assert rows(connection, "FROM t") == [(2,)]
        # From its first statement on, it has a snapshot.
        observer.update("INSERT INTO t VALUES (3)")
        assert rows(connection, "FROM t") == [(2,)]


def test_autocommit_stays_off_after_an_sql_commit(gateway, observer):
    with gateway.adbc("ana", autocommit=False) as connection:
        rows(connection, "INSERT INTO t VALUES (1)")
        rows(connection, "COMMIT")
        rows(connection, "INSERT INTO t VALUES (2)")
        connection.rollback()
    assert observer.rows("FROM t") == [(1,)]


def test_a_cursor_is_reused_across_commits_and_rollbacks(gateway, observer):
    with gateway.adbc("ana", autocommit=False) as connection, connection.cursor() as cursor:
        for value, end in enumerate([connection.commit, connection.rollback, connection.commit]):
            cursor.execute("INSERT INTO t VALUES (?)", (value,))
            end()
        cursor.execute("INSERT INTO t VALUES (?)", (9,))
    assert observer.rows("FROM t ORDER BY i") == [(0,), (2,)]


def test_a_commit_that_conflicts_is_an_error_and_ends_the_transaction(flight, observer):
    transaction = flight.begin()
    flight.update("INSERT INTO t VALUES (1), (2)")
    observer.update("INSERT INTO t VALUES (1)")
    with fails("INVALID_ARGUMENT", "onstraint"):
        flight.end(transaction, "COMMIT")
    # Drivers forget the id whatever the answer, so nobody would commit what came next.
    flight.update("INSERT INTO t VALUES (3)")
    assert observer.rows("FROM t ORDER BY i") == [(1,), (3,)]


def test_a_commit_after_a_read_that_failed_is_an_error(flight, observer):
    flight.update("BEGIN; INSERT INTO t VALUES (1)")
    with fails("INVALID_ARGUMENT", "boom"):
        flight.rows("SELECT error('boom') FROM t")
    with fails("INVALID_ARGUMENT", "rolled back"):
        flight.update("COMMIT")
    assert observer.rows("FROM t") == []


def test_a_script_stops_at_its_first_error(flight):
    with fails("INVALID_ARGUMENT", "missing"):
        flight.update("INSERT INTO t VALUES (1); INSERT INTO missing VALUES (2); INSERT INTO t VALUES (3)")
    assert flight.rows("FROM t") == [(1,)]


def test_a_script_may_hold_whole_transactions(flight, observer):
    flight.update("BEGIN; INSERT INTO t VALUES (1); ROLLBACK; BEGIN; INSERT INTO t VALUES (2); COMMIT")
    assert observer.rows("FROM t") == [(2,)]
