"""Leases, with a second gateway as the upstream."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from copy import copy

import psutil
import pyarrow as pa
import pytest

from harness import ENDLESS, SLOW, fails, in_background, password, pb, relay_to, rows, wait_until
from harness.flight import descriptor
from harness.gateway import merge


@pytest.fixture(scope="module")
def upstream(shared_gateway):
    with shared_gateway.flight("admin") as admin:
        admin.update(
            "CREATE SCHEMA a; CREATE SCHEMA b; CREATE TABLE a.t AS SELECT 'a'; CREATE TABLE b.t AS SELECT 'b'"
        )
    return shared_gateway


@pytest.fixture
def relay(upstream, start):
    """Starts a relay. Once it has stopped, the upstream must hold nothing."""
    started = []

    def relay(config=None, **settings):
        started.append(start(merge(relay_to(upstream, **settings), config or {})))
        return started[-1]

    yield relay
    assert [gateway.stop() for gateway in started] == [0] * len(started)
    upstream.assert_nothing_held()


def ids(upstream):
    return {session["id"] for session in upstream.sessions()}


def backend(gateway):
    return gateway.status()["backends"][0]


def test_an_upstream_session_is_taken_at_first_need_and_serves_one_client(upstream, relay):
    gateway = relay()
    with gateway.flight("ana") as first:
        first.id()
        assert ids(upstream) == set()
        first.value("SELECT 1")
        taken = ids(upstream)
        first.value("SELECT 2")
        assert ids(upstream) == taken
    upstream.assert_nothing_held()
    gateway.flight("ana").value("SELECT 1")
    assert len(taken | ids(upstream)) == 2


@pytest.mark.parametrize("ending", ["close", "kill", "wait_timeout", "shutdown"])
@pytest.mark.parametrize("holding", ["SELECT 1", "BEGIN; INSERT INTO a.t VALUES ('lost')", SLOW])
def test_every_ending_leaves_the_upstream_with_nothing(upstream, relay, ending, holding):
    gateway = relay()
    ana = gateway.flight("ana")
    ana.info(holding)
    assert len(ids(upstream)) == 1
    match ending:
        case "close":
            ana.close()
        case "kill":
            gateway.cli("kill", ana.id())
        case "wait_timeout":
            ana.update("SET wait_timeout = 0.1")
        case "shutdown":
            gateway.stop()
    upstream.assert_nothing_held()
    with upstream.flight("ana") as direct:
        assert direct.rows("FROM a.t") == [("a",)]


@pytest.mark.parametrize("state", ["SELECT 1", "CREATE TEMP TABLE mine AS SELECT 7"])
@pytest.mark.parametrize("sql", [SLOW, f"CREATE TABLE never AS {SLOW}"])
def test_a_cancel_stops_the_upstreams_engine(upstream, relay, state, sql):
    gateway = relay()
    ana = gateway.flight("ana")
    session = ana.id()
    ana.update(state)
    running = in_background(ana.rows, sql)
    wait_until(lambda: any("range" in (listed["info"] or "") for listed in upstream.sessions()))
    gateway.cli("kill", session, "--query")
    with fails("CANCELLED"):
        running.result()
    upstream.assert_engine_stops()
    assert ana.value("FROM mine" if "mine" in state else "SELECT 7") == 7


def test_abandoned_clients_do_not_use_up_the_upstream(upstream, relay):
    gateway = relay(max_sessions=2, session_sql="SET VARIABLE greeting = 'hello'")
    ana = gateway.flight("ana")
    ana.set_options(schema="b")
    prepared = ana.prepared("SELECT *, current_schema() FROM t")
    for _ in range(5):
        gateway.flight("bob").value("SELECT 1")
    assert len(ids(upstream)) == 2
    assert ana.rows(prepared) == [("b", "b")]
    assert ana.value("SELECT getvariable('greeting')") == "hello"


@pytest.mark.parametrize("pooling", ["session", "statement"])
@pytest.mark.parametrize(
    "state",
    ["BEGIN; SELECT 1", "CREATE TEMP TABLE mine AS SELECT 7", "SET VARIABLE x = 1", "SELECT setseed(0.5)"],
)
def test_a_lease_with_state_is_neither_shared_nor_closed_for_a_waiter(upstream, relay, pooling, state):
    gateway = relay(max_sessions=1, lease_timeout=0.5, pooling=pooling)
    holder, other = gateway.flight("ana"), gateway.flight("ana")
    holder.update(state)
    held = ids(upstream)
    with fails("RESOURCE_EXHAUSTED", "backends.local.max_sessions"):
        other.value("SELECT 1")
    assert ids(upstream) == held
    holder.close()
    wait_until(lambda: backend(gateway)["leases"] == 0)
    assert other.value("SELECT 1") == 1
    assert ids(upstream).isdisjoint(held)


def test_waiters_are_shown_and_served_in_the_order_that_they_came(relay):
    gateway = relay(max_sessions=1)
    holder = gateway.flight("ana")
    holder.update("CREATE OR REPLACE TABLE arrivals (i INTEGER); BEGIN; SELECT 1")
    waiters = []
    for number in range(4):
        waiters.append(in_background(gateway.flight("bob").update, f"INSERT INTO arrivals VALUES ({number})"))
        wait_until(lambda: backend(gateway)["waiters"] == len(waiters))
    holder.update("SELECT 2; COMMIT")
    assert [waiter.result() for waiter in waiters] == [1] * 4
    assert holder.rows("FROM arrivals") == [(0,), (1,), (2,), (3,)]


def test_statement_pooling_shares_a_session_among_one_users_default_connections(upstream, relay):
    gateway = relay(pooling="statement")
    connections = [gateway.adbc("ana", autocommit=False) for _ in range(5)]
    assert [rows(connection, "SELECT ?::INTEGER", (7,)) for connection in connections] == [[(7,)]] * 5
    assert len(ids(upstream)) == 1
    gateway.flight("bob").value("SELECT 1")
    assert len(ids(upstream)) == 2
    rows(connections[0], "INSERT INTO b.t VALUES ('uncommitted')")
    assert [len(rows(connection, "FROM b.t")) for connection in connections[:2]] == [2, 1]
    connections[0].rollback()
    assert backend(gateway)["leases"] == 0


@pytest.mark.parametrize("pooling", ["session", "statement"])
def test_a_thousand_sessions_run_on_four_with_no_state_crossing(start, pooling):
    upstream = start({"limits": {"max_connections": 4}})
    upstream_admin = upstream.flight("admin")
    upstream_admin.update("CREATE SCHEMA a; CREATE SCHEMA b")
    upstream_admin.close()
    many = {"limits": {"max_user_connections": 1000}}
    gateway = start(relay_to(upstream, max_sessions=4, pooling=pooling, max_attempts=1) | many)
    connection = gateway.flight()

    def log_in(number):
        session = copy(connection).login(user := ["ana", "bob"][number % 2], password(user))
        if number % 3:
            session.set_options(schema="_ab"[number % 3])
        return session

    def work(number):
        session = sessions[number]
        look = "SELECT current_schema(), (SELECT count(*) FROM information_schema.tables)"
        assert session.rows(look) == [(["main", "a", "b"][number % 3], 0)]
        if number % 10 == 0:
            session.update(f"BEGIN; CREATE TABLE t{number} (i INTEGER); ROLLBACK")
        if number % 7 == 0:
            session.update(f"CREATE TEMP TABLE mine AS SELECT {number}")
            assert session.value("FROM mine") == number
            session.close_session()

    with ThreadPoolExecutor(16) as threads:
        sessions = list(threads.map(log_in, range(1000)))
        assert gateway.status()["sessions"] == 1000
        list(threads.map(work, range(1000)))
    assert gateway.stop() == 0
    upstream.assert_nothing_held()


def test_a_stalled_reader_holds_little_and_starves_no_other_stream(relay):
    gateway = relay()
    ana, process = gateway.flight("ana"), psutil.Process(gateway.pid)
    ana.value("SELECT 1")
    before = process.memory_info().rss
    stalled = [ana.get(ana.ticket(ENDLESS))]
    wait_until(lambda: process.cpu_percent(interval=0.3) < 2)
    assert process.memory_info().rss - before < 64 << 20
    for session in [gateway.flight("bob") for _ in range(12)]:
        stalled.append(session.get(session.ticket(ENDLESS)))
    wait_until(lambda: process.cpu_percent(interval=0.3) < 2, timeout=30)
    assert gateway.flight("ana").table("FROM range(5000000)").num_rows == 5000000
    for reader in stalled:
        reader.cancel()
    wait_until(lambda: backend(gateway)["leases"] == 0)


def test_a_result_that_is_never_read_gives_its_lease_up(upstream, relay):
    gateway = relay({"limits": {"result_timeout": 0.2}}, max_sessions=1)
    ana = gateway.flight("ana")
    ticket = ana.ticket(ENDLESS)
    assert gateway.flight("bob").value("SELECT 1") == 1
    with fails("NOT_FOUND", "result_timeout"):
        ana.fetch(ticket)
    assert gateway.status()["held"]["result_memory"] == 0


def test_each_role_and_user_gets_its_account_and_spares_only_once_used(upstream, relay):
    gateway = relay(users={"bob": {"username": "bob", "password": password("bob")}}, spare_sessions=1)

    def accounts():
        return sorted(session["user"] for session in upstream.sessions())

    wait_until(lambda: accounts() == ["ana"])
    with fails("PERMISSION_DENIED"):
        gateway.flight("rita").update("CREATE TABLE forbidden (i INTEGER)")
    gateway.flight("bob").value("SELECT 1")
    wait_until(lambda: accounts() == ["ana", "bob", "bob", "rita", "rita"])
    spare = next(session["id"] for session in upstream.sessions() if session["user"] == "ana")
    gateway.flight("ana").update("BEGIN; SELECT 1")
    assert upstream.session(spare)["transaction_time"] is not None


def test_passthrough_opens_the_clients_own_session_at_its_handshake(upstream, relay):
    no_account = {"username": None, "password": None, "roles": None}
    gateway = relay({"users": {"rita": {"password_env": None}}}, passthrough=True, **no_account)
    with fails("UNAUTHENTICATED", "wrong user name or password"):
        gateway.flight().login("rita", "wrong")
    rita = gateway.flight("rita")
    (session,) = upstream.sessions()
    assert session["user"] == "rita"
    with fails("PERMISSION_DENIED"):
        rita.update("CREATE TABLE forbidden (i INTEGER)")
    assert ids(upstream) == {session["id"]}
    upstream.cli("kill", session["id"])
    for words in ("was lost", "log in again"):
        with fails("UNAVAILABLE", words):
            rita.value("SELECT 1")


def test_a_token_gives_each_lease_a_session_of_its_own(start):
    token = "fgk_" + "A" * 26
    key = {"name": "relay", "sha256": hashlib.sha256(token.encode()).hexdigest()}
    upstream = start({"users": {"ana": {"keys": [key]}}})
    gateway = start(relay_to(upstream, token=token, username=None, password=None, spare_sessions=4))
    sessions = [gateway.flight("ana") for _ in range(4)]
    for number, session in enumerate(sessions):
        session.update(f"CREATE TEMP TABLE mine AS SELECT {number}")
    assert [session.value("FROM mine") for session in sessions] == [0, 1, 2, 3]
    assert gateway.stop() == 0
    upstream.assert_nothing_held()


def test_native_types_follow_the_client_across_a_shared_lease(relay):
    gateway = relay(pooling="statement", max_sessions=1)
    native, portable = gateway.flight("ana"), gateway.flight("ana")
    native.set_options(types="native")
    for _ in range(2):
        assert native.table("SELECT 1::UINTEGER").schema.types == [pa.uint32()]
        assert portable.table("SELECT 1::UINTEGER").schema.types == [pa.int64()]
    moods = native.table("SELECT (['sad', 'glad'][i % 2 + 1])::ENUM('glad', 'sad') FROM range(100000) t(i)")
    assert pa.types.is_dictionary(moods.schema.types[0])
    assert moods.column(0).to_pylist() == ["sad", "glad"] * 50000


def test_a_killed_ingest_does_not_commit_when_its_client_then_ends_it(upstream, relay):
    ana = relay().flight("ana")
    ana.update("CREATE TABLE killed (i BIGINT)")
    session = ana.id()
    command = pb.CommandStatementIngest(table="killed", table_definition_options={"if_exists": 2})
    batch = pa.record_batch({"i": [1]})
    writer, _ = ana.client.do_put(descriptor(command), batch.schema, ana.options())
    writer.write_batch(batch)
    wait_until(lambda: any("into killed" in (session["info"] or "") for session in upstream.sessions()))
    ana.update(f"KILL QUERY {session}")
    with fails("CANCELLED"):
        writer.close()
    assert ana.value("SELECT count(*) FROM killed") == 0


def test_an_ingest_that_is_cut_off_leaves_no_rows_upstream(upstream, relay):
    ana = relay().flight("ana")
    ana.update("CREATE TABLE cut (i BIGINT)")
    append = {"if_exists": 2}
    command = pb.CommandStatementIngest(table="cut", table_definition_options=append)
    batch = pa.record_batch({"i": range(300000)})
    writer, _ = ana.client.do_put(descriptor(command), batch.schema, ana.options())
    for _ in range(3):
        writer.write_batch(batch)
    wait_until(lambda: any("cut" in (session["info"] or "") for session in upstream.sessions()))
    upstream_sessions = ids(upstream)
    ana.close_session()
    wait_until(lambda: ids(upstream).isdisjoint(upstream_sessions))
    with upstream.flight("ana") as direct:
        assert direct.value("SELECT count(*) FROM cut") == 0
