"""Clients that send their password with every call."""

import pytest

from harness import basic, fails, password, pb, rows, wait_until

ANA = basic("ana", password("ana"))


def test_a_connection_and_a_credential_get_one_session_that_ends_with_the_connection(gateway):
    client, other = gateway.flight(authorization=ANA), gateway.flight(authorization=ANA)
    as_ana = client.id()
    assert client.id() == as_ana != other.id()
    client.authorization = basic("bob", password("bob"))
    assert client.id() != as_ana
    assert sorted(session["user"] for session in gateway.sessions()) == ["ana", "ana", "bob"]

    client.disconnect()
    wait_until(lambda: len(gateway.sessions()) == 1)
    other.disconnect()
    gateway.assert_nothing_held()


def test_the_password_is_checked_on_every_call(gateway):
    client = gateway.flight(authorization=ANA)
    client.id()
    client.authorization = basic("ana", "wrong")
    with fails("UNAUTHENTICATED"):
        client.id()
    client.disconnect()
    gateway.assert_nothing_held()


def test_such_a_session_counts_like_any_other(start):
    gateway = start({"limits": {"max_user_connections": 1}})
    with gateway.flight(authorization=ANA) as client:
        client.id()
        for log_in in (lambda: gateway.flight("ana"), gateway.flight(authorization=ANA).id):
            with fails("RESOURCE_EXHAUSTED", "max_user_connections"):
                log_in()
    gateway.assert_nothing_held()


@pytest.mark.parametrize(
    "sql",
    [
        "BEGIN",
        "start transaction",
        "SET TimeZone = 'Asia/Tokyo'",
        "SET VARIABLE v = 1",
        "SET query_timeout = 5",
        "USE memory",
        "CREATE TEMP TABLE t (a INT)",
        "CREATE OR REPLACE TEMPORARY VIEW v AS SELECT 1",
        "CREATE TEMP MACRO m() AS 1",
        "CREATE TABLE temp.t (a INT)",
        "PREPARE p AS SELECT 1",
        "SELECT 1; BEGIN",
    ],
)
def test_it_may_hold_nothing_that_could_be_lost_unseen(shared_gateway, sql):
    with shared_gateway.flight(authorization=ANA) as client:
        with fails("PERMISSION_DENIED", "handshake"):
            client.table(sql)
        assert client.value("SELECT 1") == 1
    shared_gateway.assert_nothing_held()


def test_while_it_has_a_transaction_every_statement_must_name_it(gateway):
    with gateway.flight(authorization=ANA) as client:
        client.update("CREATE TABLE t (a INT)")
        transaction = client.begin()
        client.update(pb.CommandStatementUpdate(query="INSERT INTO t VALUES (1)", transaction_id=transaction))
        with fails("PERMISSION_DENIED", "transaction"):
            client.update("INSERT INTO t VALUES (2)")
        client.end(transaction, "COMMIT")
        assert client.rows("FROM t") == [(1,)]
    gateway.assert_nothing_held()


def test_a_driver_that_takes_up_the_offered_token_has_an_ordinary_session(gateway):
    with gateway.adbc(None, db_kwargs={"adbc.flight.sql.authorization_header": ANA}) as connection:
        rows(connection, "CREATE TEMP TABLE t AS SELECT 7 AS a")
        assert rows(connection, "FROM t") == [(7,)]
        assert len(gateway.sessions()) == 1
    gateway.assert_nothing_held()
    assert gateway.wait_for_log("session opened").count("session opened") == 1


def test_after_a_kill_its_next_call_fails(gateway):
    client = gateway.flight(authorization=ANA)
    gateway.cli("kill", client.id())
    with fails("UNAUTHENTICATED", "killed by admin"):
        client.info("SELECT 1")
    gateway.assert_nothing_held()
