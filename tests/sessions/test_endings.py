"""Every way that a session ends has the same effects."""

import re
from types import SimpleNamespace

import pytest

from harness import ENDLESS, SLOW, fails, in_background, masked, pb, wait_until

CUT_SHORT = ("CANCELLED", "UNAUTHENTICATED")


def close(gateway, session, session_id):
    session.close_session()
    return "closed"


def kill_from_another_session(gateway, session, session_id):
    with gateway.flight("ana") as other:
        other.table(f"KILL {session_id}")
    return "killed by ana"


def kill_by_the_admin_rpc(gateway, session, session_id):
    gateway.cli("kill", session_id)
    return "killed by admin"


def time_out(gateway, session, session_id):
    session.update("SET wait_timeout = 1")
    wait_until(lambda: gateway.session(session_id) is None)
    return "idle for 1s"


KILLS = [kill_from_another_session, kill_by_the_admin_rpc]
ENDINGS = [close, *KILLS, time_out]


@pytest.mark.parametrize("end", ENDINGS)
def test_the_very_next_call_of_any_kind_is_refused(gateway, end):
    session = gateway.flight("ana")
    prepared, ticket = session.prepared("SELECT 1"), session.ticket("SELECT 1")
    how = end(gateway, session, session.id())

    with gateway.flight("ana") as successor:
        assert successor.token != session.token
        for call in (
            lambda: session.info("SELECT 1"),
            lambda: session.info(prepared),
            lambda: session.fetch(ticket),
            lambda: session.update("CREATE TABLE t (a INT)"),
            lambda: session.info(pb.CommandGetCatalogs()),
            lambda: session.prepare("SELECT 1"),
            session.get_options,
            session.close_session,
        ):
            with fails("UNAUTHENTICATED", masked(session.token), how) as refusal:
                call()
            assert session.token not in str(refusal.value)
    gateway.assert_nothing_held()


@pytest.mark.parametrize("end", [*KILLS, time_out])
def test_a_driver_is_told_how_its_session_ended(gateway, connect, end):
    session = connect(gateway, "ana")
    ((session_id,),) = session.query("SELECT CONNECTION_ID()")
    how = end(gateway, SimpleNamespace(update=session.execute), session_id)

    for call in (lambda: session.query("SELECT 1"), session.table_types):
        with fails("UNAUTHENTICATED", how) as refusal:
            call()
        assert refusal.match(r"sha256:[0-9a-f]{8}\b")
        assert not re.search(r"\b[A-Z2-7]{26}\b", str(refusal.value))
    gateway.assert_nothing_held()


@pytest.mark.parametrize("end", ENDINGS)
def test_an_ending_frees_the_slot_at_once(start, end):
    gateway = start({"limits": {"max_user_connections": 2}})
    session = gateway.flight("ana")
    end(gateway, session, session.id())
    with gateway.flight("ana"), gateway.flight("ana"):
        assert len(gateway.sessions()) == 2
    gateway.assert_nothing_held()


@pytest.mark.parametrize("end", [close, *KILLS])
@pytest.mark.parametrize("sql", [SLOW, f"CREATE TABLE t AS {SLOW}"], ids=["read", "write"])
def test_an_ending_stops_a_running_statement_within_a_second(gateway, end, sql):
    session = gateway.flight("ana")
    session_id = session.id()
    running = in_background(session.table, sql)
    gateway.wait_until_running(session_id)

    end(gateway, session, session_id)
    with fails(CUT_SHORT):
        running.result(timeout=1)
    gateway.assert_engine_stops()
    with gateway.flight("bob") as bob:
        assert bob.rows("SHOW TABLES") == []
    gateway.assert_nothing_held()


@pytest.mark.parametrize("end", KILLS)
def test_a_kill_reaches_a_driver_that_waits_for_rows(gateway, connect, end):
    session = connect(gateway, "ana")
    ((session_id,),) = session.query("SELECT CONNECTION_ID()")
    running = in_background(session.query, SLOW)
    gateway.wait_until_running(session_id)

    end(gateway, session, session_id)
    with fails(CUT_SHORT):
        running.result(timeout=5)
    gateway.assert_nothing_held()


@pytest.mark.parametrize("end", ENDINGS)
def test_an_ending_stops_a_read_that_nobody_fetches(gateway, end):
    session = gateway.flight("ana")
    session_id = session.id()
    session.info(SLOW)
    end(gateway, session, session_id)
    gateway.assert_engine_stops()
    gateway.assert_nothing_held()


@pytest.mark.parametrize("end", ENDINGS)
def test_an_ending_ends_an_open_stream_with_an_error(gateway, end):
    session = gateway.flight("ana")
    session_id = session.id()
    stream = session.get(session.ticket(ENDLESS))
    stream.read_chunk()

    end(gateway, session, session_id)
    gateway.assert_nothing_held()  # although the reader has not moved
    with fails(CUT_SHORT):
        sum(chunk.data.num_rows for chunk in stream)


@pytest.mark.parametrize("end", ENDINGS)
def test_an_ending_rolls_back_and_drops_what_the_session_held(gateway, end):
    in_memory = "SELECT memory_usage_bytes FROM duckdb_memory() WHERE tag = 'IN_MEMORY_TABLE'"
    with gateway.flight("admin") as admin:
        admin.update("CREATE TABLE t AS SELECT 1 AS a")
        session = gateway.flight("ana")
        session.update("CREATE TEMP TABLE scratch AS FROM range(1000000)")
        session.update("BEGIN")
        session.update("UPDATE t SET a = 2")
        session.prepare("SELECT 1")
        session.info("INSERT INTO t VALUES (3) RETURNING a")
        assert admin.value(in_memory) > 8_000_000

        end(gateway, session, session.id())
        wait_until(lambda: admin.value(in_memory) < 1_000_000)
        admin.update("UPDATE t SET a = a + 10")  # an open transaction would conflict with this
        assert admin.rows("FROM t") == [(11,)]
    gateway.assert_nothing_held()


def test_endings_that_race_tear_down_once(gateway):
    with gateway.flight("admin") as admin:
        for _ in range(20):
            session = gateway.flight("ana")
            calls = [
                in_background(admin.table, f"KILL {session.id()}"),
                in_background(session.table, "CREATE TEMP TABLE t AS FROM range(1000)"),
                in_background(session.prepare, "SELECT 1"),
                in_background(session.close_session),
            ]
            for call in filter(lambda call: call.exception(timeout=10), calls):
                with fails((*CUT_SHORT, "NOT_FOUND")):
                    call.result()
    gateway.assert_nothing_held()
    log = gateway.wait_for_log("session ended", 21)
    assert log.count("session ended") == log.count("session opened") == 21


def test_shutdown_ends_sessions_and_keeps_only_what_was_committed(start):
    gateway = start()
    session = gateway.flight("ana")
    session.update("CREATE TABLE t AS SELECT 1 AS a")
    session.update("BEGIN")
    session.update("INSERT INTO t VALUES (2)")
    assert gateway.stop() == 0
    log = gateway.wait_for_log("session ended")
    assert "shut" in next(line for line in log.splitlines() if "session ended" in line)

    gateway = start(folder=gateway.folder)
    with fails("UNAUTHENTICATED", masked(session.token)):
        gateway.flight(authorization=session.authorization).info("SELECT 1")
    with gateway.flight("ana") as ana:
        assert ana.rows("FROM t") == [(1,)]
    gateway.assert_nothing_held()
