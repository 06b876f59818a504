"""A reload changes everything or nothing, and binds the sessions that are open."""

import signal

import pytest

from harness import ENDLESS, SLOW, fails, in_background, password, relay_to, rows, wait_until
from operations.support import (
    backend,
    local,
    meanwhile,
    metric,
    refused_reload,
    reload,
    usage,
    with_backend,
)

CYD = {"users": {"cyd": {"password": password("cyd")}}}


def user(name, **settings):
    return {"users": {name: settings}}


def test_sighup_reloads_and_a_broken_file_changes_nothing(gateway):
    ana = gateway.flight("ana")
    ana.update("CREATE TEMP TABLE mine AS SELECT 1")
    assert "limits.max_conections" in refused_reload(gateway, CYD | {"limits": {"max_conections": 1}})
    gateway.config_file.write_text("[users")
    gateway.process.send_signal(signal.SIGHUP)
    wait_until(lambda: metric(gateway, "reloads_total", outcome="failed") == 2)
    assert metric(gateway, "last_reload_successful") == 0
    wait_until(lambda: "line 1" in gateway.log)
    with fails("UNAUTHENTICATED"):
        gateway.flight("cyd")

    gateway.rewrite(CYD)
    gateway.process.send_signal(signal.SIGHUP)
    wait_until(lambda: metric(gateway, "last_reload_successful") == 1)
    gateway.flight("cyd").close()
    assert ana.value("FROM mine") == 1
    ana.close()
    gateway.assert_nothing_held()


def test_settings_that_need_a_restart_are_named_and_the_rest_take_effect(gateway):
    changes = CYD | {"listen": {"mysql": "127.0.0.1:0"}, "log": {"format": "json", "level": "debug"}}
    for _ in range(2):
        assert "need a restart: listen.mysql, log.format." in reload(gateway, changes)
    assert gateway.status()["flight_max_connections"] == 1024
    with gateway.flight("cyd") as cyd:
        cyd.value("SELECT 41 + 1")
    wait_until(lambda: 'sql="SELECT 41 + 1"' in gateway.log)
    assert reload(gateway) == f"Reloaded {gateway.config_file}.\n"


def test_a_lower_quota_evicts_nobody_and_a_lower_timeout_binds_at_once(gateway):
    sessions, bob = [gateway.flight("ana") for _ in range(3)], gateway.flight("bob")
    changes = {"limits": {"max_user_connections": 1, "query_timeout": 0.5}} | user("bob", wait_timeout=0.01)
    reload(gateway, changes)
    wait_until(lambda: len(gateway.sessions()) == 3)
    with fails("UNAUTHENTICATED", "wait_timeout"):
        bob.value("SELECT 1")
    with fails("DEADLINE_EXCEEDED", "query_timeout"):
        sessions[0].table(SLOW)
    for session in sessions:
        with fails("RESOURCE_EXHAUSTED", "max_user_connections"):
            gateway.flight("ana")
        session.close()
    gateway.flight("ana").close()
    gateway.assert_nothing_held()


def test_a_lower_role_rolls_back_and_drops_leases_and_results(gateway):
    writing, reading, running, bob = (gateway.flight(name) for name in ("ana", "ana", "ana", "bob"))
    writing.update("CREATE TABLE t (a INT PRIMARY KEY); BEGIN; INSERT INTO t VALUES (1)")
    insert = reading.prepared("INSERT INTO t VALUES (2)")
    held, running_id = reading.ticket(ENDLESS), running.id()
    slow = in_background(running.table, SLOW)
    gateway.wait_until_running(running_id)
    bob.update("CREATE TEMP TABLE mine AS SELECT 1")

    reload(gateway, user("ana", role="reader"))
    # Only bob's lease is left, before any session of ana's has made another call.
    wait_until(lambda: gateway.status()["held"]["leases"] == 1)
    bob.update("INSERT INTO t FROM mine")
    for call in (lambda: slow.result(timeout=10), lambda: reading.fetch(held)):
        with fails("PERMISSION_DENIED", "lowered"):
            call()
    with fails("INVALID_ARGUMENT", "not committed"):
        writing.update("COMMIT")
    with fails("PERMISSION_DENIED"):
        reading.table(insert)
    for session in (writing, reading, running, bob):
        assert session.rows("FROM t") == [(1,)]
        session.close()
    gateway.assert_nothing_held()


def test_a_higher_role_or_another_running_limit_costs_a_session_nothing(gateway):
    with gateway.flight("rita") as rita, gateway.flight("ana") as ana:
        rita.update("CREATE TEMP TABLE mine AS SELECT 1 AS a")
        ana.update("BEGIN; CREATE TABLE t AS SELECT 2")
        reload(gateway, user("rita", role="writer") | local(max_running=3))
        rita.update("CREATE TABLE shared AS FROM mine")
        ana.update("COMMIT")
        assert ana.rows("FROM shared, t") == [(1, 2)]
    gateway.assert_nothing_held()


def test_a_lost_grant_stops_a_session_until_it_is_given_back(start):
    gateway = start(with_backend("lake"))
    with gateway.flight("ana", headers={"backend": "lake"}) as ana:
        ana.update("BEGIN; CREATE TABLE t (a INT)")
        reload(gateway, with_backend("lake", users=[]))
        wait_until(lambda: gateway.status()["held"]["leases"] == 0)
        ana.update("ROLLBACK")
        with fails("PERMISSION_DENIED", "no grant"):
            ana.value("SELECT 1")
        reload(gateway, with_backend("lake"))
        assert ana.rows("SHOW TABLES") == []
    gateway.assert_nothing_held()


def test_a_user_removed_and_added_again_is_somebody_new(start):
    quota = {"limits": {"max_user_connections": 1}}
    gateway = start(quota)
    old = gateway.flight("ana")
    ticket = old.ticket("SELECT 1")
    reload(gateway, quota | {"users": {"ana": None}})
    reload(gateway, quota | user("ana", password_env=None, password="another"))

    with fails("UNAUTHENTICATED", "its user was removed"):
        old.value("SELECT 1")
    with fails("UNAUTHENTICATED"):
        gateway.flight("ana")
    with gateway.flight().login("ana", "another") as new:
        old.disconnect()
        with fails("NOT_FOUND"):
            new.fetch(ticket)
        with fails("RESOURCE_EXHAUSTED", "0 of this user's 1 sessions"):
            gateway.flight().login("ana", "another")
    gateway.assert_nothing_held()
    counted = [(row["user"], row["removed"], row["sessions"], row["statements"]) for row in usage(gateway)]
    assert counted == [("ana", False, 1, 0), ("ana", True, 1, 1)]


def test_a_user_replaced_in_one_reload_keeps_its_sessions_but_not_its_old_password(start, tmp_path):
    secret, changes = tmp_path / "ana.secret", user("ana", password_env=None, password_file="ana.secret")
    changes["limits"] = {"max_user_connections": 2}
    secret.write_text(password("ana"))
    gateway = start(changes, folder=tmp_path)
    with gateway.flight("ana") as ana:
        secret.write_text("rotated\r\n")
        reload(gateway, changes)
        with fails("UNAUTHENTICATED"):
            gateway.flight("ana")
        with gateway.flight().login("ana", "rotated"), fails("RESOURCE_EXHAUSTED"):
            gateway.flight().login("ana", "rotated")
        assert ana.value("SELECT 1") == 1
    gateway.assert_nothing_held()
    assert [(row["user"], row["sessions"]) for row in usage(gateway)] == [("ana", 2)]


def test_a_backend_removed_and_added_again_is_a_new_one(start):
    gateway = start(with_backend("lake"))
    old = gateway.flight("ana", headers={"backend": "lake"})
    old.update("CREATE TABLE t AS SELECT 1")
    old_id = old.id()
    slow = in_background(old.table, SLOW)
    gateway.wait_until_running(old_id)
    gateway.cli("pause", "lake")
    reload(gateway)
    reload(gateway, with_backend("lake"))

    with fails("CANCELLED", "its backend was removed"):
        slow.result(timeout=10)
    with fails("UNAUTHENTICATED", "its backend was removed"):
        old.value("SELECT 1")
    assert metric(gateway, "statements_total", backend="lake") == 0
    assert [backend(gateway, "lake")[key] for key in ("paused", "running", "leases")] == [False, 0, 0]
    with gateway.flight("ana", headers={"backend": "lake"}) as new:
        assert new.value("FROM t") == 1
    gateway.assert_nothing_held()


@pytest.mark.parametrize("removed_between", [False, True])
def test_nothing_opened_on_an_upstream_survives_its_replacement(start, removed_between):
    first, second = start(), start()
    gateway = start(relay_to(first, spare_sessions=2))
    ana, bob = gateway.flight("ana"), gateway.flight("bob")
    ana.update("CREATE TABLE only_on_first (a INT)")
    bob.update("CREATE TEMP TABLE mine (a INT)")
    if removed_between:
        reload(gateway, {"backends": {"local": None, "other": {"kind": "duckdb", "path": ":memory:"}}})
    reload(gateway, relay_to(second, spare_sessions=2))
    first.assert_nothing_held()

    if removed_between:
        ana, bob = gateway.flight("ana"), gateway.flight("bob")
    else:
        with fails("UNAVAILABLE", "temporary tables"):
            bob.value("SELECT 1")
    for session in (ana, bob):
        assert session.rows("SHOW TABLES") == []
        session.close()
    gateway.assert_nothing_held()


def test_a_changed_pool_size_lets_an_upstream_transaction_finish(start):
    upstream = start()
    gateway = start(relay_to(upstream, spare_sessions=0))
    with gateway.flight("ana") as ana:
        ana.update("BEGIN; CREATE TABLE t AS SELECT 1")
        reload(gateway, relay_to(upstream, spare_sessions=0, max_sessions=5))
        ana.update("INSERT INTO t VALUES (2); COMMIT")
        assert ana.rows("FROM t") == [(1,), (2,)]
    upstream.assert_nothing_held()


def test_100_reloads_under_load_lose_no_session_and_fail_no_statement(gateway):
    ana, bob, rita = gateway.flight("ana"), gateway.adbc("bob", autocommit=False), gateway.adbc("rita")
    ana.update("CREATE TABLE t (a INT); CREATE TEMP TABLE one AS SELECT 1")

    def transact():
        rows(bob, "INSERT INTO t VALUES (?)", (2,))
        bob.commit()

    steps = (
        lambda: ana.update("INSERT INTO t FROM one"),
        transact,
        lambda: rows(rita, "SELECT count(*) FROM t"),
        lambda: gateway.flight("ana").close(),
    )
    with meanwhile(*steps) as rounds:
        for number in range(100):
            changes = local(max_running=1 + number % 4) | {"limits": {"max_user_connections": 10 + number}}
            reload(gateway, changes | (CYD if number % 2 else {}))
    assert ana.rows("SELECT count(*) FROM t GROUP BY a ORDER BY a") == [(rounds[0],), (rounds[1],)]
    assert gateway.status()["totals"]["errors"] == 0
    for session in (ana, bob, rita):
        session.close()
    gateway.assert_nothing_held()
