"""Reads stream at the reader's pace, and every way out stops the engine."""

import os
import threading
from pathlib import Path

import psutil
import pytest

from harness import ENDLESS, SLOW, fails, in_background, rows, wait_until

MB = 1_000_000


def peak_memory(gateway, work):
    """Returns what `work` returns, and the most memory that the gateway had meanwhile."""
    process, running, peak = psutil.Process(gateway.pid), in_background(work), 0
    tick = threading.Event()
    running.add_done_callback(lambda _: tick.set())
    while not tick.wait(0.01):
        peak = max(peak, process.memory_info().rss)
    return running.result(), peak


@pytest.mark.timeout(300)
def test_a_result_of_5_gb_streams_in_under_200_mb(gateway):
    columns = ", ".join(f"i + {n} AS c{n}" for n in range(10))
    with gateway.adbc("ana") as connection, connection.cursor() as cursor:

        def read():
            cursor.execute(f"SELECT {columns} FROM range(62500000) t(i)")
            return sum(batch.nbytes for batch in cursor.fetch_record_batch())

        size, peak = peak_memory(gateway, read)
        assert size >= 5000 * MB
        assert peak < 200 * MB
        assert gateway.sessions()[0]["bytes"] >= 5000 * MB
    gateway.assert_nothing_held()


def test_stalled_readers_hold_little_memory_and_starve_nobody(gateway):
    readers = [gateway.flight("ana") for _ in range(12)]
    streams = [reader.get(reader.ticket(ENDLESS)) for reader in readers]
    for stream in streams:
        stream.read_chunk()
    gateway.assert_engine_stops(timeout=30)
    assert gateway.memory < 400 * MB
    with gateway.adbc("bob") as bob:
        assert rows(bob, "SELECT count(*) FROM range(1000000)") == [(1_000_000,)]
    for reader in readers:
        reader.close_session()
    gateway.assert_nothing_held()


def test_the_engines_threads_do_not_cut_in_on_those_that_serve_clients(start):
    gateway = start({"backends": {"local": {"threads": 4}}})
    policies = [
        ((thread / "comm").read_text().strip(), os.sched_getscheduler(int(thread.name)))
        for thread in Path(f"/proc/{gateway.pid}/task").iterdir()
    ]
    assert {policy for name, policy in policies if name == "core"} == {os.SCHED_OTHER}
    assert [policy for _, policy in policies].count(os.SCHED_BATCH) >= 3


def test_an_error_in_mid_stream_reaches_the_reader(gateway, connect):
    session = connect(gateway, "ana")
    with fails("INVALID_ARGUMENT", "row 300000"):
        session.query("SELECT if(i < 300000, i, error('row ' || i)) FROM range(300001) t(i)")
    assert session.query("SELECT 1") == [(1,)]
    session.close()
    gateway.assert_nothing_held()


def test_a_result_without_rows_has_its_schema(gateway):
    with gateway.flight("ana") as ana:
        info = ana.info("SELECT 1 AS a, 'x' AS b WHERE false")
        (endpoint,) = info.endpoints
        assert endpoint.locations == []
        table = ana.fetch(endpoint.ticket)
        assert (table.schema, table.column_names, table.num_rows) == (info.schema, ["a", "b"], 0)
    gateway.assert_nothing_held()


def drop_the_call(gateway, ana):
    stream = ana.get(ana.ticket(ENDLESS))
    stream.read_chunk()
    stream.cancel()


def pass_the_deadline(gateway, ana):
    with fails(("DEADLINE_EXCEEDED", "CANCELLED")):
        ana.fetch(ana.ticket(SLOW), timeout=0.3)


def close_the_connection(gateway, ana):
    other = gateway.flight(authorization=ana.authorization)
    other.get(other.ticket(ENDLESS)).read_chunk()
    other.disconnect()


@pytest.mark.parametrize("leave", [drop_the_call, pass_the_deadline, close_the_connection])
def test_leaving_a_read_stops_the_engine_and_spares_the_transaction(gateway, leave):
    with gateway.flight("ana") as ana:
        ana.update("CREATE TABLE t (a INT)")
        ana.update("BEGIN")
        ana.update("INSERT INTO t VALUES (1)")
        leave(gateway, ana)
        wait_until(lambda: gateway.status()["held"]["statements"] == 0)
        gateway.assert_engine_stops()
        ana.update("COMMIT")
        assert ana.rows("FROM t") == [(1,)]
    gateway.assert_nothing_held()


def test_a_dropped_write_stops_and_leaves_nothing(gateway):
    with gateway.flight("ana") as ana:
        with fails(("DEADLINE_EXCEEDED", "CANCELLED")):
            ana.info(f"CREATE TABLE t AS {SLOW}", timeout=0.3)
        gateway.assert_engine_stops()
        assert ana.rows("SHOW TABLES") == []
    gateway.assert_nothing_held()


def test_a_late_cancel_never_touches_the_next_statement(gateway):
    with gateway.flight("ana") as ana:
        for n in range(150):
            stream = ana.get(ana.ticket(f"FROM range({n * 500})"))
            cancel = in_background(stream.cancel)
            assert ana.value("SELECT count(*) FROM range(50000)") == 50_000
            cancel.result()
    gateway.assert_nothing_held()
