import base64
import re

import grpc
import pyarrow as pa
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from pyarrow import flight

from harness import basic, fails, in_background, masked, password, pb, rows, wait_until


def test_each_handshake_mints_a_token_of_26_base32_characters(gateway):
    sessions = [gateway.flight("ana") for _ in range(20)]
    assert all(re.fullmatch("Bearer [A-Za-z2-7]{26}", session.authorization) for session in sessions)
    assert len({session.token for session in sessions}) == len({session.id() for session in sessions}) == 20
    for session in sessions:
        session.close()
    gateway.assert_nothing_held()


def test_a_driver_holds_one_session_however_much_it_does(gateway, connect):
    session = connect(gateway, "ana")
    session.execute("CREATE TEMP TABLE t AS SELECT 1 AS a")
    assert session.query("FROM t") == [(1,)]
    assert session.table_types()
    session.close()
    gateway.assert_nothing_held()
    assert gateway.wait_for_log("session opened").count("session opened") == 1


def test_a_wrong_password_and_an_unknown_user_get_the_same_refusal(gateway, connect):
    refusals = []
    for user, attempt in [("ana", "wrong"), ("ana", password("bob")), ("nobody", password("ana"))]:
        with fails("UNAUTHENTICATED", "password") as refusal:
            connect(gateway, user, attempt)
        refusals.append(re.split("gRPC client debug|\n", str(refusal.value))[0].replace(user, "USER"))
    assert len(set(refusals)) == 1
    gateway.assert_nothing_held()


def test_a_remembered_login_does_not_admit_another_password(gateway):
    with gateway.flight("ana"):
        for attempt in ("", password("ana")[:-1], password("ana") + " ", password("ana").upper()):
            with fails("UNAUTHENTICATED"):
                gateway.flight().login("ana", attempt)
    gateway.assert_nothing_held()


def test_failed_logins_do_not_lock_the_user_out(gateway):
    attempts = [in_background(gateway.flight().login, "ana", f"guess {n}") for n in range(12)]
    assert all(attempt.exception(timeout=60) for attempt in attempts)
    gateway.flight("ana").close()
    gateway.assert_nothing_held()


# Their lengths call for each amount of base64 padding, which ADBC leaves out.
@pytest.mark.parametrize("secret", ["with:colon", "pässwörd €", "a b&c=d%2"])
def test_a_password_can_hold_any_character(start, connect, secret):
    gateway = start(env={"ANA_PASSWORD": secret})
    connect(gateway, "ana", secret).close()
    gateway.assert_nothing_held()


def test_every_call_needs_a_session(gateway):
    with gateway.flight("ana") as ana:
        stranger, path = gateway.flight(), flight.FlightDescriptor.for_path("t")
        for call in (
            lambda: stranger.info("SELECT 1"),
            lambda: stranger.info(pb.CommandGetSqlInfo()),
            lambda: stranger.fetch(ana.ticket("SELECT 1")),
            lambda: stranger.update("CREATE TABLE t (a INT)"),
            lambda: stranger.action("NoSuchAction"),
            lambda: stranger.client.get_schema(path),
            lambda: list(stranger.client.list_flights()),
            lambda: stranger.client.do_exchange(path)[1].read_chunk(),
            stranger.client.list_actions,
        ):
            with fails("UNAUTHENTICATED", "authorization"):
                call()
    gateway.assert_nothing_held()


def test_a_call_is_refused_before_its_body_is_read(gateway):
    sent = []

    def never_sends():
        wait_until(lambda: sent)
        yield b""

    with grpc.insecure_channel(f"127.0.0.1:{gateway.flight_port}") as channel:
        call = channel.stream_stream("/arrow.flight.protocol.FlightService/DoPut")
        with fails("UNAUTHENTICATED"):
            next(call(never_sends(), metadata=[("authorization", "Bearer " + "A" * 26)], timeout=5))
        sent.append(True)


def test_the_health_check_needs_no_session(gateway):
    with grpc.insecure_channel(f"127.0.0.1:{gateway.flight_port}") as channel:
        reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=10)
    assert reply.status == health_pb2.HealthCheckResponse.SERVING
    gateway.assert_nothing_held()


def test_a_malformed_header_is_refused_and_harms_no_session(gateway):
    with gateway.flight("ana") as ana:
        for header in (
            "",
            "Basic",
            "Basic !!!",
            "Basic " + base64.b64encode(b"no colon").decode(),
            "Basic " + base64.b64encode(b"\xff\xfe:\xff").decode(),
            basic("", ""),
            "Bearer",
            "Bearer short",
            "Bearer " + "A" * 5000,
            "Bearer " + ana.token[:-1],
            "Bearer " + ana.token + "A",
            "Digest " + ana.token,
            ana.token,
        ):
            with fails("UNAUTHENTICATED") as refusal:
                gateway.flight(authorization=header).info("SELECT 1")
            assert ana.token[:-1] not in str(refusal.value)
        assert ana.value("SELECT 1") == 1
    gateway.assert_nothing_held()


def test_an_unknown_token_is_named_by_its_masked_id(gateway):
    token = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
    with fails("UNAUTHENTICATED", masked(token)) as refusal:
        gateway.flight(authorization=f"Bearer {token}").info("SELECT 1")
    assert token not in str(refusal.value) + gateway.log
    gateway.assert_nothing_held()


def test_the_scheme_of_the_header_has_any_letter_case(gateway):
    with gateway.flight("ana") as ana:
        assert gateway.flight(authorization=f"bearer {ana.token}").id() == ana.id()
    gateway.assert_nothing_held()


def test_a_client_picks_one_of_its_backends_at_the_handshake(start):
    memory = {"kind": "duckdb", "path": ":memory:"}
    users = {user: {"backends": ["local"]} for user in ("admin", "bob", "rita")}
    gateway = start(
        {"backends": {"second": memory}, "users": users | {"ana": {"backends": ["local", "second"]}}}
    )
    pick = {"adbc.flight.sql.rpc.call_header.backend": "second"}
    with gateway.adbc("ana") as default, gateway.adbc("ana", db_kwargs=pick) as picked:
        assert sorted(session["backend"] for session in gateway.sessions()) == ["local", "second"]
        rows(picked, "CREATE TABLE t (a INT)")
        assert (rows(default, "SHOW TABLES"), rows(picked, "SHOW TABLES")) == ([], [("t",)])
    for backend in ("second", "missing"):
        with fails("PERMISSION_DENIED", backend):
            gateway.flight("bob", headers={"backend": backend})
    gateway.assert_nothing_held()


def test_one_token_serves_calls_at_the_same_time(gateway):
    with gateway.flight("ana") as ana:
        prepared = [ana.prepared(f"SELECT ?::INT + {n}") for n in range(8)]

        def run(command):
            ana.put(command, pa.table({"0": [100]}))
            return [ana.value(command) for _ in range(10)]

        calls = [in_background(run, command) for command in prepared]
        assert [call.result(timeout=60) for call in calls] == [[100 + n] * 10 for n in range(8)]
    gateway.assert_nothing_held()
