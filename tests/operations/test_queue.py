"""Statements wait for a running slot, and while their backend is paused."""

from harness import ENDLESS, SLOW, fails, in_background, relay_to, wait_until
from operations.support import backend, local, metric, reload, wait_until_queued

ONE_SLOT = local(max_running=1)


def occupy(gateway, user):
    """Starts a statement that never ends, and returns its session's id."""
    session = gateway.flight(user)
    session_id = session.id()
    in_background(session.table, SLOW)
    gateway.wait_until_running(session_id)
    return session_id


def test_200_slow_statements_delay_another_users_by_one_slot(start):
    gateway = start(local(max_running=2) | {"limits": {"max_user_connections": 200}})
    first, _ = occupy(gateway, "ana"), occupy(gateway, "ana")
    for session in [gateway.flight("ana") for _ in range(198)]:
        in_background(session.table, SLOW)
    wait_until_queued(gateway, 198)
    with gateway.flight("bob") as bob:
        quick = in_background(bob.value, "SELECT 1")
        wait_until_queued(gateway, 199)
        gateway.cli("kill", first)
        assert quick.result(timeout=10) == 1
    wait_until_queued(gateway, 197)
    assert metric(gateway, "statements_running") == 2
    gateway.cli("kill", "--user", "ana")
    gateway.assert_nothing_held()
    assert [backend(gateway)[count] for count in ("running", "queued")] == [0, 0]


def test_a_users_own_limit_holds_back_nobody_else_and_a_reload_lifts_it(start):
    gateway = start({"users": {"ana": {"max_user_running": 1}}})
    occupy(gateway, "ana")
    waiting = in_background(gateway.flight("ana").value, "SELECT 1")
    wait_until_queued(gateway, 1)
    assert gateway.flight("bob").value("SELECT 2") == 2
    assert not waiting.done()
    reload(gateway)
    assert waiting.result(timeout=10) == 1


def test_the_queue_is_bounded_in_length_and_in_time(start):
    gateway = start(ONE_SLOT | {"limits": {"max_user_queued": 1}})
    occupy(gateway, "bob")
    in_background(gateway.flight("ana").value, "SELECT 1")
    wait_until_queued(gateway, 1)
    with fails("RESOURCE_EXHAUSTED", "max_user_queued"):
        gateway.flight("ana").value("SELECT 1")
    reload(gateway, ONE_SLOT | {"limits": {"queue_timeout": 0.1}})
    with fails("DEADLINE_EXCEEDED", "queue_timeout"):
        gateway.flight("rita").value("SELECT 1")
    assert backend(gateway)["queued"] == 1


def test_a_queued_write_is_listed_and_never_runs_if_killed_or_dropped(start):
    gateway = start(ONE_SLOT)
    with gateway.flight("ana") as ana, gateway.flight("ana") as watcher:
        ana_id, blocker = ana.id(), occupy(gateway, "bob")
        write = in_background(ana.update, "CREATE TABLE killed (a INT)")
        wait_until_queued(gateway, 1)
        listed = {row["Id"]: row["Command"] for row in watcher.table("SHOW PROCESSLIST").to_pylist()}
        assert listed[ana_id] == "Queued"
        watcher.update(f"KILL QUERY {ana_id}")
        with fails("CANCELLED", "by ana"):
            write.result(timeout=10)
        with fails("DEADLINE_EXCEEDED"):
            ana.info("CREATE TABLE dropped (a INT)", timeout=0.2)
        wait_until_queued(gateway, 0)
        gateway.cli("kill", blocker)
        assert ana.rows("SHOW TABLES") == []
    gateway.assert_nothing_held()


def test_commit_and_rollback_never_queue_and_a_waiting_result_holds_no_slot(start):
    gateway = start(ONE_SLOT)
    with gateway.flight("ana") as ana, gateway.flight("ana") as other, gateway.flight("rita") as rita:
        stalled = rita.get(rita.ticket(ENDLESS))
        stalled.read_chunk()
        ana.update("BEGIN; CREATE TABLE kept (a INT)")
        other.update("BEGIN; CREATE TABLE undone (a INT)")
        blocker = occupy(gateway, "bob")
        gateway.cli("pause", "local")
        reload(gateway, local(max_running=2))
        ana.update("COMMIT")
        other.update("ROLLBACK")
        gateway.cli("resume", "local")
        gateway.cli("kill", blocker)
        assert ana.rows("SHOW TABLES") == [("kept",)]
    gateway.assert_nothing_held()


def test_a_paused_upstream_can_be_replaced_while_statements_wait(start):
    old, new = start(), start()
    new.flight("ana").update("CREATE TABLE only_on_new AS SELECT 1")
    gateway = start(relay_to(old, spare_sessions=2))
    with gateway.flight("ana") as ana, gateway.flight("bob") as bob:
        ana.value("SELECT 1")
        bob.update("BEGIN; CREATE TABLE t (a INT)")
        assert "Leases in use: 1" in gateway.cli("pause", "local").stdout
        waiting = in_background(ana.value, "FROM only_on_new")
        wait_until_queued(gateway, 1)
        bob.update("COMMIT")
        old.assert_nothing_held()
        assert old.stop() == 0

        reload(gateway, relay_to(new, spare_sessions=2))
        assert [backend(gateway)[key] for key in ("paused", "queued", "spares")] == [True, 1, 0]
        gateway.cli("resume", "local")
        assert waiting.result(timeout=10) == 1
        wait_until(lambda: backend(gateway)["spares"] == 2)
    gateway.assert_nothing_held()


def test_pausing_an_unknown_backend_names_the_known_ones(gateway):
    assert "the backends are: local" in gateway.cli("pause", "locale", check=False).stderr
