"""Statements take effect in the order submitted, however their results are fetched."""

import pyarrow.compute as pc
import pytest

from harness import ENDLESS, SLOW, fails, rows, wait_until

SMALL_BOUND = {"limits": {"max_set_aside": "8MB"}}


def total(table):
    return table.num_rows, pc.sum(table.column(0)).as_py()


def total_of_range(count):
    return count, count * (count - 1) // 2


def test_a_read_followed_at_once_by_a_delete_returns_the_earlier_rows(gateway):
    with gateway.adbc("ana") as connection, connection.cursor() as reader:
        for _ in range(10):
            rows(connection, "CREATE OR REPLACE TABLE t AS FROM range(300000)")
            reader.execute("FROM t")
            rows(connection, "DELETE FROM t")
            assert total(reader.fetch_arrow_table()) == total_of_range(300_000)
            assert rows(connection, "FROM t") == []
    gateway.assert_nothing_held()


@pytest.mark.parametrize("writer", ["the same session", "another session"])
def test_a_read_sees_the_data_as_of_its_get_flight_info(gateway, writer):
    with gateway.flight("ana") as ana, gateway.flight("bob") as bob:
        for _ in range(20):
            ana.update("CREATE OR REPLACE TABLE t AS FROM range(1000)")
            ticket = ana.ticket("FROM t")
            (ana if writer == "the same session" else bob).update("DELETE FROM t")
            assert total(ana.fetch(ticket)) == total_of_range(1000)
    gateway.assert_nothing_held()


@pytest.mark.parametrize("ending", ["COMMIT", "ROLLBACK"])
def test_a_result_outlives_its_transaction(gateway, ending):
    with gateway.flight("ana") as ana:
        ana.update("BEGIN")
        ana.update("CREATE TABLE t AS FROM range(300000)")
        ticket = ana.ticket("FROM t")
        ana.update(ending)
        assert total(ana.fetch(ticket)) == total_of_range(300_000)
    gateway.assert_nothing_held()


def test_several_results_can_be_open_and_read_in_any_order(gateway):
    with gateway.flight("ana") as ana:
        tickets = {count: ana.ticket(f"FROM range({count})") for count in (10, 500_000, 2000)}
        for count in (2000, 10, 500_000):
            assert total(ana.fetch(tickets[count])) == total_of_range(count)
    gateway.assert_nothing_held()


def test_a_large_result_is_set_aside_on_disk_and_stays_in_order(gateway):
    count = 20_000_000
    with gateway.flight("ana") as ana:
        stream = ana.get(ana.ticket(f"FROM range({count})"))
        seen = stream.read_chunk().data.num_rows
        assert ana.value("SELECT 1") == 1
        assert gateway.status()["held"]["result_disk"] > 0
        for chunk in stream:
            assert chunk.data.num_rows == 0 or chunk.data[0][0].as_py() == seen
            seen += chunk.data.num_rows
        assert seen == count
        wait_until(lambda: gateway.status()["held"]["result_disk"] == 0)
    gateway.assert_nothing_held()


def test_past_the_bound_the_later_statement_fails_and_the_result_being_read_stays_whole(start):
    gateway, count = start(SMALL_BOUND), 20_000_000
    with gateway.flight("ana") as ana:
        stream = ana.get(ana.ticket(f"FROM range({count})"))
        first = stream.read_chunk().data.num_rows
        with fails("RESOURCE_EXHAUSTED", "max_set_aside"):
            ana.update("CREATE TABLE t (a INT)")
        assert first + sum(chunk.data.num_rows for chunk in stream) == count
        assert ana.rows("SHOW TABLES") == []
    gateway.assert_nothing_held()


def test_past_the_bound_a_result_that_nobody_began_to_fetch_is_dropped(start):
    gateway = start(SMALL_BOUND)
    with gateway.flight("ana") as ana:
        ticket = ana.ticket(ENDLESS)
        assert ana.value("SELECT 1") == 1
        with fails(("NOT_FOUND", "RESOURCE_EXHAUSTED")):
            ana.fetch(ticket)
    gateway.assert_nothing_held()


def test_an_unfetched_result_is_dropped_after_result_timeout(start):
    gateway = start({"limits": {"result_timeout": 1}})
    with gateway.flight("ana") as ana:
        tickets = [ana.ticket("FROM range(100000)"), ana.ticket(SLOW)]
        wait_until(lambda: not any(gateway.status()["held"][key] for key in ("statements", "result_memory")))
        gateway.assert_engine_stops()
        for ticket in tickets:
            with fails(("NOT_FOUND", "DEADLINE_EXCEEDED")):
                ana.fetch(ticket)
    gateway.assert_nothing_held()


def test_result_timeout_spares_a_result_that_is_being_read(start):
    gateway = start({"limits": {"result_timeout": 1}})
    with gateway.flight("ana") as ana, gateway.flight("bob") as bob:
        stream = ana.get(ana.ticket("FROM range(10000000)"))
        first = stream.read_chunk().data.num_rows
        bob.info(ENDLESS)
        wait_until(lambda: gateway.status()["held"]["statements"] == 1)
        assert first + stream.read_all().num_rows == 10_000_000
    gateway.assert_nothing_held()


def test_a_later_statement_drops_the_unfetched_result_of_a_closed_handle(gateway):
    with gateway.flight("ana") as ana:
        prepared = ana.prepared(SLOW)
        ticket = ana.ticket(prepared)
        ana.close_prepared(prepared)
        assert ana.value("SELECT 1") == 1
        with fails("NOT_FOUND"):
            ana.fetch(ticket)
    gateway.assert_nothing_held()


def test_a_result_can_be_fetched_after_its_handle_was_closed(gateway):
    with gateway.flight("ana") as ana:
        prepared = ana.prepared("FROM range(1000)")
        ticket = ana.ticket(prepared)
        ana.close_prepared(prepared)
        assert total(ana.fetch(ticket)) == total_of_range(1000)
    gateway.assert_nothing_held()


def test_running_a_handle_again_drops_its_unfetched_result(gateway):
    with gateway.flight("ana") as ana:
        prepared = ana.prepared(ENDLESS)
        earlier, later = ana.ticket(prepared), ana.ticket(prepared)
        with fails("NOT_FOUND"):
            ana.fetch(earlier)
        assert ana.get(later).read_chunk().data[0][0].as_py() == 0
    gateway.assert_nothing_held()


def test_a_second_fetch_of_a_ticket_is_an_error_and_never_a_short_result(gateway):
    with gateway.flight("ana") as ana:
        ticket = ana.ticket("FROM range(1000)")
        assert ana.fetch(ticket).num_rows == 1000
        with fails("NOT_FOUND"):
            ana.fetch(ticket)
    gateway.assert_nothing_held()


def test_the_caps_on_handles_and_results_evict_the_oldest(start):
    gateway = start({"limits": {"max_prepared_statements": 3, "max_held_results": 3}})
    with gateway.flight("ana") as ana:
        handles = [ana.prepared(f"SELECT {n}") for n in range(6)]
        assert gateway.status()["held"]["prepared_statements"] == 3
        assert ana.value(handles[-1]) == 5
        with fails("NOT_FOUND"):
            ana.info(handles[0])

        tickets = [ana.ticket(f"SELECT {n} AS a") for n in range(6)]
        assert ana.fetch(tickets[-1]).to_pylist() == [{"a": 5}]
        with fails("NOT_FOUND"):
            ana.fetch(tickets[0])
    gateway.assert_nothing_held()
