import time

import pytest

from harness import ENDLESS, SLOW, fails, in_background, wait_until


def outlast(gateway):
    """Returns once a session that began now and stayed idle has reached its wait_timeout."""
    gateway.flight("rita")
    wait_until(lambda: "rita" not in [session["user"] for session in gateway.sessions()])


@pytest.mark.parametrize("wait_timeout", [1, "1s", "1000ms"])
def test_an_idle_session_ends_at_wait_timeout(start, wait_timeout):
    gateway = start({"limits": {"wait_timeout": wait_timeout}})
    began = time.monotonic()
    session = gateway.flight("ana")
    wait_until(lambda: not gateway.sessions())
    assert time.monotonic() - began >= 1
    with fails("UNAUTHENTICATED", "idle for 1s"):
        session.info("SELECT 1")
    gateway.assert_nothing_held()


def test_a_user_can_have_a_wait_timeout_of_their_own(start):
    gateway = start({"users": {"rita": {"wait_timeout": 1}}})
    with gateway.flight("ana") as ana:
        outlast(gateway)
        assert ana.value("SELECT 1") == 1
    gateway.assert_nothing_held()


@pytest.mark.parametrize("sql", [SLOW, f"CREATE TABLE t AS {SLOW}"], ids=["read", "write"])
def test_a_session_that_waits_for_its_statement_outlives_wait_timeout(start, sql):
    gateway = start({"limits": {"wait_timeout": 1}})
    session = gateway.flight("ana")
    session_id = session.id()
    running = in_background(session.table, sql)
    outlast(gateway)
    outlast(gateway)

    gateway.cli("kill", session_id, "--query")
    with fails("CANCELLED"):
        running.result(timeout=5)
    assert session.value("SELECT 1") == 1, "the clock starts when the call ends"
    gateway.assert_nothing_held()


@pytest.mark.parametrize("activity", ["calls", "stream"])
def test_a_session_that_keeps_moving_is_not_idle(start, activity):
    gateway = start({"limits": {"wait_timeout": 1}})
    with gateway.flight("ana") as session:
        move = session.get_options if activity == "calls" else session.get(session.ticket(ENDLESS)).read_chunk
        waiting = in_background(lambda: [outlast(gateway), outlast(gateway)])
        while not waiting.done():
            move()
        waiting.result()
    gateway.assert_nothing_held()


def test_an_unfetched_result_and_a_stalled_stream_are_idle(start):
    gateway = start({"limits": {"wait_timeout": 1}})
    gateway.flight("ana").info(SLOW)
    bob = gateway.flight("bob")
    stream = bob.get(bob.ticket(ENDLESS))
    stream.read_chunk()
    gateway.assert_nothing_held()
    assert gateway.wait_for_log("idle for 1s", 2).count("idle for 1s") == 2


def test_query_timeout_cancels_the_statement_and_keeps_the_session(gateway, connect):
    session = connect(gateway, "ana")
    session.execute("CREATE TEMP TABLE kept AS SELECT 7 AS a")
    session.execute("SET query_timeout = 1")
    with fails("DEADLINE_EXCEEDED", "query_timeout"):
        session.query(SLOW)
    gateway.assert_engine_stops()
    assert session.query("FROM kept") == [(7,)]
    session.close()
    gateway.assert_nothing_held()


@pytest.mark.parametrize(
    "config", [{"limits": {"query_timeout": 1}}, {"users": {"ana": {"query_timeout": 1}}}]
)
def test_a_write_that_times_out_changes_nothing(start, config):
    gateway = start(config)
    with gateway.flight("ana") as ana:
        with fails("DEADLINE_EXCEEDED", "query_timeout"):
            ana.update(f"CREATE TABLE t AS {SLOW}")
        assert ana.rows("SHOW TABLES") == []
    gateway.assert_nothing_held()


def test_waiting_for_a_slow_reader_does_not_count_towards_query_timeout(start):
    gateway = start({"limits": {"query_timeout": 2}, "users": {"rita": {"wait_timeout": 3}}})
    with gateway.flight("ana") as ana:
        stream = ana.get(ana.ticket("FROM range(10000000)"))
        first = stream.read_chunk().data.num_rows
        outlast(gateway)
        assert first + stream.read_all().num_rows == 10_000_000
    gateway.assert_nothing_held()


@pytest.mark.parametrize("setting", ["wait_timeout", "query_timeout"])
def test_a_session_may_lower_a_timeout_and_only_an_admin_may_raise_it(start, setting):
    gateway = start({"limits": {setting: 100}})
    with gateway.flight("ana") as ana, gateway.flight("ana") as other, gateway.flight("admin") as admin:
        ana.update(f"SET {setting} = 50")
        assert (ana.get_options()[setting], other.get_options()[setting]) == (50, 100)

        with fails("PERMISSION_DENIED", setting):
            ana.update(f"SET {setting} = 101")
        with fails("PERMISSION_DENIED", setting):
            ana.set_options(**{setting: 101})
        assert ana.get_options()[setting] == 50

        assert ana.set_options(**{setting: 70}) == {}
        assert ana.get_options()[setting] == 70
        ana.update(f"SET {setting} = DEFAULT")
        assert ana.get_options()[setting] == 100

        admin.update(f"SET {setting} = 101")
        assert admin.get_options()[setting] == 101
    gateway.assert_nothing_held()


@pytest.mark.parametrize("setting", ["wait_timeout", "query_timeout"])
def test_a_bad_timeout_is_refused_and_changes_nothing(start, setting):
    gateway = start({"limits": {setting: 100}})
    with gateway.flight("ana") as ana, gateway.flight("admin") as admin:
        for value in ("-1", "'soon'", "1 + 1", "9" * 30):
            with fails("INVALID_ARGUMENT", setting):
                admin.update(f"SET {setting} = {value}")
        for value in (-1, "soon"):
            assert admin.set_options(**{setting: value}) == {setting: "INVALID_VALUE"}
        with fails("PERMISSION_DENIED", setting):
            ana.update(f"SET {setting} = 0")  # never
        assert ana.get_options()[setting] == admin.get_options()[setting] == 100

        admin.update(f"SET {setting} = {2**31}")
        assert admin.value("SELECT 1") == 1
    gateway.assert_nothing_held()


def test_a_driver_sets_wait_timeout_as_a_session_option(gateway):
    connection = gateway.adbc("ana")
    connection.adbc_connection.set_options(**{"adbc.flight.sql.session.option.wait_timeout": "1"})
    gateway.assert_nothing_held()
    gateway.wait_for_log("idle for 1s")
