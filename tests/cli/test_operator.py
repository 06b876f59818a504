"""The commands `sessions`, `kill` and `status`."""

import pytest

from harness import SLOW, fails, in_background, run, wait_until

FIELDS = "id user protocol backend connected host client db command time transaction_time bytes info"


def ids(gateway):
    return [session["id"] for session in gateway.sessions()]


def test_sessions_lists_each_session_and_takes_no_slot(gateway):
    assert gateway.sessions() == []
    with gateway.flight("ana") as ana, gateway.flight("bob") as bob:
        listed = gateway.sessions()
        assert [(each["id"], each["user"]) for each in listed] == [(ana.id(), "ana"), (bob.id(), "bob")]
        assert set(FIELDS.split()) <= set(listed[0])
        assert [listed[0][field] for field in ("protocol", "backend", "connected")] == [
            "flight",
            "local",
            True,
        ]
        table = [line.split() for line in gateway.cli("sessions").stdout.splitlines()]
        assert any({str(bob.id()), "bob", "local"} <= set(line) for line in table)
    gateway.assert_nothing_held()


def test_a_statement_cannot_send_escape_codes_to_the_operators_terminal(gateway):
    with gateway.flight("ana") as ana:
        session_id = ana.id()
        in_background(ana.table, f"/* \x1b[2J */ SELECT '\x1b[2J', ({SLOW})")
        gateway.wait_until_running(session_id)
        table = gateway.cli("sessions").stdout
        assert "SELECT" in table
        assert "\x1b" not in table
    gateway.assert_nothing_held()


def test_status_shows_quota_use(start):
    limits = {"max_connections": 37, "flight_max_connections": 29, "max_user_connections": 13}
    gateway = start({"limits": limits})
    with gateway.flight("ana"), gateway.flight("ana"):
        status = gateway.status()
        assert (status["sessions"], status["max_connections"]) == (2, 37)
        assert (status["flight_sessions"], status["flight_max_connections"]) == (2, 29)
        assert {
            "name": "ana",
            "sessions": 2,
            "disconnected": 0,
            "max_connections": 13,
            "disabled": False,
        } in status["users"]
        (backend,) = status["backends"]
        assert (backend["name"], backend["kind"], backend["healthy"]) == ("local", "duckdb", True)
        text = gateway.cli("status").stdout
        assert [words for words in ("37", "29", "13", "ana", "local") if words not in text] == []
    gateway.assert_nothing_held()


def test_status_counts_everything_that_a_session_holds(gateway):
    with gateway.flight("ana") as ana:
        ana.prepare("SELECT 1")
        ana.info("FROM range(20000000)")
        ana.info("FROM range(1000)")
        ana.info(SLOW)
        assert [name for name, count in gateway.status()["held"].items() if count == 0] == []
    gateway.assert_nothing_held()


def test_kill_ends_one_session_or_all_of_a_users(gateway):
    first, second, *_ = [gateway.flight(user).id() for user in ("ana", "ana", "bob", "bob")]
    gateway.cli("kill", "--user", "bob")
    assert ids(gateway) == [first, second]
    gateway.cli("kill", first)
    assert ids(gateway) == [second]
    gateway.cli("kill", second)
    gateway.assert_nothing_held()


def test_kill_idle_for_spares_busy_and_recent_sessions(gateway):
    with gateway.flight("ana") as busy, gateway.flight("ana") as recent:
        busy_id, idle_id = busy.id(), gateway.flight("ana").id()
        in_background(busy.table, SLOW)
        wait_until(lambda: gateway.session(idle_id)["time"] >= 3)
        recent_id = recent.id()
        gateway.cli("kill", "--idle-for", "2s")
        assert ids(gateway) == [busy_id, recent_id]
    gateway.assert_nothing_held()


def test_kill_query_cancels_the_statement_and_keeps_the_session(gateway, connect):
    session = connect(gateway, "ana")
    (session_id,) = ids(gateway)
    running = in_background(session.query, SLOW)
    gateway.wait_until_running(session_id)
    gateway.cli("kill", session_id, "--query")
    with fails("CANCELLED", "by admin"):
        running.result(timeout=5)
    assert session.query("SELECT 1") == [(1,)]
    session.close()
    gateway.assert_nothing_held()


@pytest.mark.parametrize(
    ("args", "options", "words"),
    [
        (["kill"], {}, "--user"),
        (["kill", "987654"], {}, "987654"),
        (["kill", "987654", "--query"], {}, "987654"),
        (["kill", "--user", "ana", "--query"], {}, "--query"),
        (["kill", "--idle-for", "soon"], {}, "soon"),
        (["kill", "--user", "ana"], {"user": "bob"}, "admin"),
        (["sessions"], {"user": "ana"}, "admin"),
        (["status"], {"env": {"FLIGHTGATE_PASSWORD": "wrong"}}, "password"),
        (["status"], {"env": {"FLIGHTGATE_PASSWORD": None}}, "FLIGHTGATE_PASSWORD"),
    ],
)
def test_a_bad_command_is_explained_and_ends_nothing(shared_gateway, args, options, words):
    with shared_gateway.flight("ana"):
        refused = shared_gateway.cli(*args, check=False, **options)
        assert refused.returncode != 0
        assert words in refused.stderr
    shared_gateway.assert_nothing_held()


def test_without_a_gateway_a_command_names_the_address_that_it_tried(tmp_path):
    refused = run("sessions", folder=tmp_path, env={"FLIGHTGATE_PASSWORD": "any"}, check=False)
    assert refused.returncode == 1
    assert "http://127.0.0.1:" in refused.stderr
