"""A drain refuses what is new, lets the rest finish, and exits."""

import signal

import grpc
import pymysql
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from harness import SLOW, fails, in_background, password, wait_until
from operations.support import get, wait_until_queued

MANY = 3_000_000
PATIENT = {"limits": {"drain_timeout": "10m"}}


def is_serving(port):
    with grpc.insecure_channel(f"127.0.0.1:{port}") as channel:
        reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=10)
    return reply.status == health_pb2.HealthCheckResponse.SERVING


def assert_exits(gateway):
    assert gateway.process.wait(timeout=20) == 0


@pytest.mark.parametrize("how", ["command", "SIGTERM"])
def test_a_drain_turns_unready_finishes_a_stream_and_checkpoints(start, how):
    gateway = start(PATIENT)
    ana, idle = gateway.flight("ana"), gateway.flight("bob")
    ana.update("CREATE TABLE t AS SELECT 1")
    stream = ana.get(ana.ticket(f"FROM range({MANY})"))
    first = stream.read_chunk().data
    assert get(gateway, "/readyz")[0] == 200

    gateway.cli("drain") if how == "command" else gateway.process.terminate()
    wait_until(lambda: not is_serving(gateway.flight_port))
    assert not is_serving(gateway.admin_port)
    assert (get(gateway, "/readyz")[0], get(gateway, "/healthz")[0]) == (503, 200)
    for refused in (lambda: gateway.flight("ana"), lambda: idle.update("DROP TABLE t")):
        with fails("UNAVAILABLE", "shutting down"):
            refused()
    assert idle.id() > 0
    assert "shutting down" in gateway.cli("reload", check=False).stderr

    assert len(first) + sum(len(chunk.data) for chunk in stream) == MANY
    assert_exits(gateway)
    assert not (gateway.folder / "local.duckdb.wal").exists()
    assert start(folder=gateway.folder).flight("ana").value("FROM t") == 1


def test_a_statement_finishes_from_whichever_call_it_has_reached(start):
    gateway = start(PATIENT)
    preparing, fetching, writing = (gateway.flight("ana") for _ in range(3))
    writing.update("CREATE TABLE t (a INT); BEGIN; INSERT INTO t VALUES (1)")
    prepared, ticket = preparing.prepared("SELECT 1"), fetching.ticket("SELECT 2")
    gateway.cli("drain")

    assert preparing.value(prepared) == 1
    with fails("UNAVAILABLE", "shutting down"):
        preparing.value(prepared)
    writing.update("INSERT INTO t VALUES (2)")
    writing.update("COMMIT")
    assert fetching.fetch(ticket)[0].to_pylist() == [2]
    assert_exits(gateway)
    assert start(folder=gateway.folder).flight("ana").rows("FROM t") == [(1,), (2,)]


def test_under_load_every_write_is_either_acknowledged_or_never_run(start, connect):
    gateway = start(PATIENT)
    gateway.flight("ana").update("CREATE TABLE t (a INT)")
    acknowledged = []

    def write(connection):
        while True:
            acknowledged.append(connection.query("INSERT INTO t VALUES (1) RETURNING a"))

    writer = in_background(write, connect(gateway, "ana"))
    wait_until(lambda: len(acknowledged) > 20)
    assert gateway.cli("drain", "--wait").stdout == "Drained.\n"
    assert_exits(gateway)
    assert writer.exception(timeout=20)
    assert start(folder=gateway.folder).flight("ana").value("SELECT count(*) FROM t") == len(acknowledged)


def test_a_mysql_client_gets_the_rest_of_its_rows(start):
    gateway = start(PATIENT | {"listen": {"mysql": "127.0.0.1:0"}})
    login = {"host": "127.0.0.1", "port": gateway.mysql_port, "user": "ana", "password": password("ana")}
    with pymysql.connect(**login, autocommit=True, cursorclass=pymysql.cursors.SSCursor) as connection:
        cursor = connection.cursor()
        cursor.execute("SELECT repeat('x', 1000) FROM range(30000)")
        gateway.cli("drain")
        assert len(cursor.fetchall()) == 30000
        assert_exits(gateway)


def test_the_end_of_a_result_reaches_a_reader_that_is_behind(start):
    gateway = start(PATIENT)
    ana = gateway.flight("ana")
    # The gateway has sent its last row, but the client has not made room for it.
    stream = ana.get(ana.ticket("FROM range(600000)"))
    wait_until(lambda: gateway.status()["held"]["statements"] == 0)
    gateway.cli("drain", "--wait")
    assert sum(len(chunk.data) for chunk in stream) == 600_000
    assert_exits(gateway)


@pytest.mark.parametrize("limit", ["drain_timeout", "Ctrl-C"])
def test_a_statement_that_will_not_end_is_told_why_it_was_stopped(start, limit):
    gateway = start(PATIENT if limit == "Ctrl-C" else {"limits": {"drain_timeout": 0.2}})
    ana = gateway.flight("ana")
    ana_id = ana.id()
    slow = in_background(ana.table, SLOW)
    gateway.wait_until_running(ana_id)
    gateway.cli("drain")
    if limit == "Ctrl-C":
        gateway.process.send_signal(signal.SIGINT)
    with fails("CANCELLED", "the gateway shut down"):
        slow.result(timeout=20)
    assert_exits(gateway)


def test_a_paused_backend_does_not_hold_up_a_drain(start):
    gateway = start(PATIENT)
    gateway.cli("pause", "local")
    waiting = in_background(gateway.flight("ana").value, "SELECT 1")
    wait_until_queued(gateway, 1)
    gateway.process.terminate()
    with fails("UNAVAILABLE", "paused"):
        waiting.result(timeout=20)
    assert_exits(gateway)
