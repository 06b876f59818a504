"""The calls that drivers seldom make, and what goes over the wire."""

import grpc
import pyarrow as pa
import pytest
from pyarrow.flight import FlightEndpoint, FlightInfo

from harness import ENDLESS, SLOW, fails, in_background, pb, wait_until
from harness.flight import descriptor, pack, unpack

SERVICE = "/arrow.flight.protocol.FlightService/"
MESSAGE_LIMIT = 4 * 2**20


@pytest.fixture
def channel(gateway):
    options = [("grpc.max_receive_message_length", -1)]
    with grpc.insecure_channel(f"127.0.0.1:{gateway.flight_port}", options) as channel:
        yield channel


@pytest.fixture
def poll(channel, flight):
    call = channel.unary_unary(SERVICE + "PollFlightInfo", response_deserializer=pb.PollInfo.FromString)
    return lambda described: call(described, metadata=[("authorization", flight.authorization)])


@pytest.fixture
def messages(channel, flight):
    """The bytes of each message of a query's DoGet."""
    call = channel.unary_stream(SERVICE + "DoGet")
    return lambda sql: call(
        flight.ticket(sql).serialize(), metadata=[("authorization", flight.authorization)]
    )


def schema_of(flight, command):
    return flight.client.get_schema(descriptor(command), flight.options()).schema


def cancel_flight_info(flight, info):
    request = pb.CancelFlightInfoRequest(info=info.serialize())
    (body,) = flight.action("CancelFlightInfo", request.SerializeToString())
    return pb.CancelFlightInfoResult.FromString(body).status


def cancel_query(flight, info):
    (body,) = flight.action("CancelQuery", pack(pb.ActionCancelQueryRequest(info=info.serialize())))
    return unpack(body, pb.ActionCancelQueryResult).result


def renew(flight, endpoint):
    request = pb.RenewFlightEndpointRequest(endpoint=endpoint.serialize())
    (body,) = flight.action("RenewFlightEndpoint", request.SerializeToString())
    return FlightEndpoint.deserialize(body)


def test_get_schema_runs_nothing(flight):
    flight.update("CREATE TABLE t (i INTEGER)")
    insert = "INSERT INTO t VALUES (1) RETURNING i"
    for command in [insert, flight.prepared(insert), SLOW.replace("sum(hash(i))", "sum(i)::INTEGER AS i")]:
        assert schema_of(flight, command) == pa.schema({"i": pa.int32()})
    assert flight.rows("FROM t") == []
    with fails("INVALID_ARGUMENT", "missing"):
        schema_of(flight, "FROM missing")


def test_a_result_has_one_endpoint_with_no_location_and_the_schema_that_was_promised(flight):
    info = flight.info("SELECT 1 AS i, 'a'::ENUM('a') AS e WHERE false")
    (endpoint,) = info.endpoints
    assert endpoint.locations == []
    assert flight.get(endpoint.ticket).read_all().schema.equals(info.schema, check_metadata=True)


def test_a_write_on_the_query_path_gives_its_count(flight):
    flight.update("CREATE TABLE t (i INTEGER)")
    info = flight.info("INSERT INTO t VALUES (1), (2)")
    assert info.total_records == 2
    assert flight.get(info.endpoints[0].ticket).read_all().to_pydict() == {"Count": [2]}


def test_prepare_tells_updates_from_queries_in_both_ways_that_drivers_read(flight):
    flight.update("CREATE TABLE t (i INTEGER)")
    for sql, is_update in [
        ("FROM t", False),
        ("INSERT INTO t VALUES (1)", True),
        ("INSERT INTO t VALUES (1) RETURNING i", False),
        ("DROP TABLE t", True),
        ("PIVOT t ON i", False),
    ]:
        prepared = flight.prepare(sql)
        columns = pa.ipc.read_schema(pa.py_buffer(prepared.dataset_schema)) if prepared.dataset_schema else []
        assert prepared.HasField("is_update")
        assert (prepared.is_update, len(columns) == 0) == (is_update, is_update), sql


def test_binding_answers_with_the_same_handle(flight):
    command = flight.prepared("SELECT ?")
    assert command.prepared_statement_handle in flight.put(command, pa.table({"0": [1]}))


@pytest.mark.parametrize("cancel", [cancel_flight_info, cancel_query])
def test_a_cancel_action_stops_its_statement_and_no_other(flight, observer, cancel):
    finished = flight.info("SELECT 1")
    flight.get(finished.endpoints[0].ticket).read_all()
    info = flight.info(SLOW)
    reading = in_background(lambda: list(flight.get(info.endpoints[0].ticket)))
    for session, other in [(flight, finished), (observer, info)]:
        with fails("NOT_FOUND"):
            cancel(session, other)
    assert not reading.done()
    assert cancel(flight, info) == pb.CancelFlightInfoResult.CANCELLED
    with fails(("CANCELLED", "NOT_FOUND")):
        reading.result(10)
    assert flight.value("SELECT 1") == 1


def test_renewing_an_endpoint_puts_off_its_expiry(start):
    gateway = start({"limits": {"result_timeout": "2s"}})
    with gateway.flight("ana") as flight:
        (kept,), (left,) = (flight.info(f"SELECT {i}").endpoints for i in (1, 2))
        expiries = []

        def only_one_is_held():
            expiries.append(renew(flight, kept).expiration_time.value)
            return gateway.status()["held"]["statements"] == 1

        wait_until(only_one_is_held)
        assert expiries == sorted(expiries)
        assert expiries[-1] > expiries[0]
        assert flight.get(kept.ticket).read_all().column(0).to_pylist() == [1]
        with fails("NOT_FOUND"):
            renew(flight, left)
    gateway.assert_nothing_held()


@pytest.mark.parametrize("subject", ["embedded"], indirect=True)  # A relay does not poll its upstream.
def test_polling_shows_the_engines_progress(poll, flight):
    first = poll(descriptor("SELECT sum(hash(i)) FROM range(20000000000) t(i)").serialize())
    seen = [0.0]

    def has_advanced_twice():
        seen.append(poll(first.flight_descriptor).progress)
        return len(set(seen)) > 2

    wait_until(has_advanced_twice, timeout=30)
    assert seen == sorted(seen)
    assert seen[-1] < 1
    cancel_flight_info(flight, FlightInfo.deserialize(first.info))


@pytest.mark.parametrize("sql", ["SELECT 7", "INSERT INTO t VALUES (7) RETURNING i"])
def test_polling_ends_with_a_result_and_runs_the_statement_once(poll, flight, sql):
    flight.update("CREATE TABLE t (i INTEGER)")
    answer = poll(descriptor(sql).serialize())
    while answer.HasField("flight_descriptor"):
        answer = poll(answer.flight_descriptor)
    assert answer.progress == 1
    (endpoint,) = FlightInfo.deserialize(answer.info).endpoints
    assert flight.get(endpoint.ticket).read_all().column(0).to_pylist() == [7]
    assert flight.value("SELECT count(*) FROM t") == sql.count("INSERT")


def test_adbc_polls_when_asked_to_be_incremental(adbc):
    with adbc.cursor() as cursor:
        statement = cursor.adbc_statement
        statement.set_options(**{"adbc.statement.exec.incremental": "true"})
        statement.set_sql_query("SELECT 7")
        partitions = []
        while more := statement.execute_partitions()[0]:
            partitions += more
        (partition,) = partitions
        cursor.adbc_read_partition(partition)
        assert cursor.fetchall() == [(7,)]


def test_the_listed_actions_are_those_that_work(flight):
    assert {action.type for action in flight.client.list_actions(flight.options())} == {
        *("BeginTransaction", "EndTransaction", "CreatePreparedStatement", "ClosePreparedStatement"),
        *("CancelFlightInfo", "CancelQuery", "RenewFlightEndpoint"),
        *("CloseSession", "GetSessionOptions", "SetSessionOptions"),
    }


def test_savepoints_and_substrait_are_unimplemented(flight):
    for action in ["BeginSavepoint", "EndSavepoint", "CreatePreparedSubstraitPlan"]:
        with fails("UNIMPLEMENTED"):
            flight.action(action)
    for call in [flight.info, flight.update]:
        with fails("UNIMPLEMENTED"):
            call(pb.CommandStatementSubstraitPlan())


@pytest.mark.parametrize(
    "column",
    [
        "repeat('x', if(i % 5000 < 5, 1000000, 1))",
        "range(if(i < 10, 100000, 0))",
        "{a: [repeat('x', if(i < 10, 1000000, 1))]}",
        "union_value(a := repeat('x', if(i < 10, 1000000, 1)))",
        "unnest({" + ", ".join(f"c{n}: i::HUGEINT" for n in range(40)) + "})",
    ],
    ids=["skewed text", "lists", "nested text", "unions", "many columns"],
)
def test_no_message_exceeds_four_mebibytes(messages, column):
    sizes = [len(message) for message in messages(f"SELECT {column} FROM range(10000) t(i)")]
    assert max(sizes) <= MESSAGE_LIMIT < sum(sizes)


def test_a_row_larger_than_the_limit_travels_alone(messages):
    sizes = [
        len(message)
        for message in messages("SELECT repeat('x', i) FROM (VALUES (3e6::INT), (5e6::INT), (3e6::INT)) t(i)")
    ]
    assert [size // 10**6 for size in sizes if size > 10**6] == [3, 5, 3]


def test_a_quiet_stream_is_kept_alive_by_empty_batches(flight):
    stream = flight.get(flight.ticket(SLOW))
    assert stream.read_chunk().data.num_rows == 0
    stream.cancel()
    assert flight.value("SELECT 1") == 1


def test_past_the_cap_the_least_used_prepared_statement_goes(start):
    gateway = start({"limits": {"max_prepared_statements": 3}})
    with gateway.flight("ana") as flight:
        used = flight.prepared("SELECT 42")
        leaked = []
        for number in range(10):
            leaked.append(flight.prepared(f"SELECT {number}"))
            assert flight.value(used) == 42
        assert gateway.status()["held"]["prepared_statements"] == 3
        with fails("NOT_FOUND", "max_prepared_statements"):
            flight.rows(leaked[0])
        flight.close_prepared(leaked[0])
    gateway.assert_nothing_held()


def test_past_the_cap_the_oldest_unfetched_result_goes_and_one_being_read_stays(start):
    gateway = start({"limits": {"max_held_results": 3}})
    with gateway.flight("ana") as flight:
        reading = flight.get(flight.ticket(ENDLESS + " LIMIT 2000000"))
        read = reading.read_chunk().data.num_rows
        tickets = [flight.ticket(f"SELECT {number}") for number in range(10)]
        assert gateway.status()["held"]["statements"] <= 4
        with fails("NOT_FOUND"):
            flight.get(tickets[0]).read_all()
        assert flight.get(tickets[-1]).read_all().column(0).to_pylist() == [9]
        assert read + reading.read_all().num_rows == 2_000_000
    gateway.assert_nothing_held()
