"""The statements that the gateway answers itself."""

import pytest

from harness import SLOW, fails, in_background, rows

COLUMNS = "Id User Host Client Protocol Backend Db Command Time TransactionTime Bytes Connected Info"
SPELLINGS = [
    str,
    str.lower,
    lambda sql: f"/* a; /* nested */ comment */ {sql} -- and another",
    lambda sql: f"-- a comment\r\n\t{sql};\n",
    lambda sql: sql.replace(" ", "\n/**/ "),
]


def process_list(session):
    return {row["Id"]: row for row in session.table("SHOW FULL PROCESSLIST").to_pylist()}


def test_a_driver_runs_every_control_statement_in_any_spelling(gateway, connect):
    session = connect(gateway, "ana")
    (own,) = gateway.sessions()
    for spell in SPELLINGS:
        assert session.query(spell("SELECT CONNECTION_ID()")) == [(own["id"],)]
        for show in ("SHOW PROCESSLIST", "SHOW FULL PROCESSLIST"):
            assert [row[:2] for row in session.query(spell(show))] == [(own["id"], "ana")]
        for setting in ("wait_timeout = 500", "query_timeout = 500", "wait_timeout = DEFAULT"):
            session.execute(spell(f"SET {setting}"))
        for kill in ("KILL", "KILL CONNECTION"):
            victim = gateway.flight("ana").id()
            session.execute(spell(f"KILL QUERY {victim}"))
            assert gateway.session(victim)
            session.execute(spell(f"{kill} {victim}"))
            assert gateway.session(victim) is None
    session.close()
    gateway.assert_nothing_held()


def test_the_process_list_describes_each_session(gateway):
    with gateway.flight("ana") as busy, gateway.flight("ana") as idle, gateway.flight("admin") as admin:
        busy_id, idle_id = busy.id(), idle.id()
        idle.update("BEGIN")
        idle.table("FROM range(100000)")
        in_background(busy.table, SLOW)
        gateway.wait_until_running(busy_id)

        listed = process_list(admin)
        assert set(COLUMNS.split()) <= set(listed[busy_id])
        expected = {"User": "ana", "Backend": "local", "Command": "Query", "Connected": True, "Info": SLOW}
        assert {name: listed[busy_id][name] for name in expected} == expected
        assert listed[busy_id]["Host"].startswith("127.0.0.1:")
        assert "grpc" in listed[busy_id]["Client"]
        assert listed[busy_id]["Protocol"].lower().startswith("flight")
        assert listed[busy_id]["TransactionTime"] is None
        assert (listed[idle_id]["Command"], listed[idle_id]["Info"]) == ("Sleep", None)
        assert listed[idle_id]["TransactionTime"] >= 0
        assert listed[idle_id]["Bytes"] >= 800_000
    gateway.assert_nothing_held()


def test_users_see_and_kill_their_own_sessions_and_admins_everybodys(gateway):
    with gateway.flight("rita") as rita, gateway.flight("admin") as admin:
        own, bob = gateway.flight("rita").id(), gateway.flight("bob").id()
        assert set(process_list(rita)) == {rita.id(), own}
        assert set(process_list(admin)) == {rita.id(), own, bob, admin.id()}
        for kill in ("KILL", "KILL QUERY"):
            with fails("PERMISSION_DENIED", "admin"):
                rita.update(f"{kill} {bob}")
        assert gateway.session(bob)
        rita.update(f"KILL {own}")
        admin.update(f"KILL {bob}")
    gateway.assert_nothing_held()


def test_a_bad_kill_is_an_error_and_ends_nothing(gateway):
    with gateway.flight("admin") as admin:
        for kill in ("KILL", "KILL QUERY"):
            with fails("NOT_FOUND", "987654"):
                admin.update(f"{kill} 987654")
        own = admin.id()
        for sql in (
            "KILL",
            "KILL ana",
            "KILL -1",
            f"KILL {own}.5",
            f"KILL {own} {own}",
            f"KILL {2**64 + own}",
        ):
            with fails(("INVALID_ARGUMENT", "NOT_FOUND")):
                admin.update(sql)
    gateway.assert_nothing_held()


@pytest.mark.parametrize("sql", [SLOW, f"CREATE TABLE t AS {SLOW}"], ids=["read", "write"])
def test_control_statements_never_wait_behind_a_running_statement(gateway, sql):
    with gateway.flight("ana") as ana:
        own = ana.id()
        running = in_background(ana.table, sql)
        gateway.wait_until_running(own)

        assert ana.value(ana.prepared("SELECT CONNECTION_ID()")) == own
        assert process_list(ana)[own]["Info"] == sql
        ana.update("SET wait_timeout = 500")
        assert not running.done()

        ana.update(f"KILL QUERY {own}")
        with fails("CANCELLED", "by ana"):
            running.result(timeout=5)
        gateway.assert_engine_stops()
        assert ana.value("SELECT 1") == 1
    gateway.assert_nothing_held()


def test_a_cancel_of_an_idle_session_does_not_touch_its_next_statement(gateway):
    with gateway.flight("ana") as ana:
        gateway.cli("kill", ana.id(), "--query")
        assert ana.value("SELECT count(*) FROM range(5000000)") == 5_000_000
    gateway.assert_nothing_held()


def test_preparing_a_kill_does_not_run_it(gateway):
    with gateway.flight("ana") as ana:
        victim = gateway.flight("ana").id()
        prepared = ana.prepared(f"KILL {victim}")
        assert gateway.session(victim)
        ana.info(prepared)
    gateway.assert_nothing_held()


def test_a_session_can_kill_itself(gateway):
    ana = gateway.flight("ana")
    in_background(ana.update, f"KILL {ana.id()}").exception(timeout=10)
    with fails("UNAUTHENTICATED", "killed by ana"):
        ana.id()
    gateway.assert_nothing_held()


def test_a_control_statement_inside_a_script_is_run_by_the_gateway(gateway):
    with gateway.flight("ana") as ana:
        victim = gateway.flight("ana").id()
        ana.update(f"CREATE TABLE t (a INT); KILL {victim}; SET wait_timeout = 500; INSERT INTO t VALUES (1)")
        assert gateway.session(victim) is None
        assert ana.get_options()["wait_timeout"] == 500
        assert ana.rows("FROM t") == [(1,)]
    gateway.assert_nothing_held()


def test_text_that_only_looks_like_a_control_statement_goes_to_the_engine(gateway):
    with gateway.adbc("ana") as ana:
        ((own,),) = rows(ana, "SELECT CONNECTION_ID()")
        kill = f"; KILL {own};"
        for quoted in (f"'{kill}'", f"$${kill}$$", f"$a${kill}$a$", f"/* {kill} */ '{kill}' AS \"{kill}\""):
            assert rows(ana, f"SELECT {quoted}") == [(kill,)]
        assert rows(ana, f"SELECT E'\\'{kill}'") == [("'" + kill,)]
        assert rows(ana, "SELECT kill, connection_id FROM (SELECT 1 AS kill, 2 AS connection_id)") == [(1, 2)]
    gateway.assert_nothing_held()
