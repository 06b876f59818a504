"""Bulk ingest: every mode, all or nothing, in bounded memory."""

import threading

import grpc
import pyarrow as pa
import pytest

from clients.cases import TYPES
from clients.python import rows_of
from harness import fails, in_background, pb, rows, wait_until
from harness.flight import descriptor
from harness.gateway import relay_to

DATA = pa.table({"i": [1, 2], "s": ["a", None]})
ROWS = [(1, "a"), (2, None)]
OLD = [(0, "old")]
APPEND = pb.CommandStatementIngest(table="t", table_definition_options={"if_not_exist": 1, "if_exists": 2})


def ingest(connection, data, mode="create", table="t", **options):
    with connection.cursor() as cursor:
        return cursor.adbc_ingest(table, data, mode=mode, **options)


@pytest.fixture
def existing(observer):
    observer.update("CREATE TABLE t (i BIGINT UNIQUE, s VARCHAR); INSERT INTO t VALUES (0, 'old')")


@pytest.mark.parametrize("mode", ["create", "replace", "create_append"])
def test_a_missing_table_is_created(adbc, observer, mode):
    assert ingest(adbc, DATA, mode) == 2
    assert observer.table("FROM t").equals(DATA)


@pytest.mark.parametrize(("mode", "kept"), [("append", OLD), ("create_append", OLD), ("replace", [])])
def test_an_existing_table_is_appended_to_or_replaced(adbc, observer, existing, mode, kept):
    assert ingest(adbc, DATA, mode) == 2
    assert observer.rows("FROM t") == kept + ROWS


def test_create_refuses_an_existing_table_and_append_a_missing_one(adbc, observer, existing):
    with fails("ALREADY_EXISTS", "already exists"):
        ingest(adbc, DATA, "create")
    with fails("NOT_FOUND", "missing", "does not exist"):
        ingest(adbc, DATA, "append", "missing")
    assert observer.rows("SHOW TABLES") == [("t",)]
    assert observer.rows("FROM t") == OLD


def test_create_or_append_refuses_a_table_with_other_columns(adbc, observer, existing):
    with fails("ALREADY_EXISTS", "surplus"):
        ingest(adbc, pa.table({"i": [1], "surplus": [1]}), "create_append")
    assert observer.rows("FROM t") == OLD


def test_append_matches_columns_by_name(adbc, observer):
    observer.update("CREATE TABLE t (extra INTEGER DEFAULT 7, S VARCHAR, i SMALLINT)")
    ingest(adbc, DATA, "append")
    assert observer.rows("FROM t") == [(7, "a", 1), (7, None, 2)]


def test_a_temporary_table_is_the_sessions_own_and_a_reader_may_have_one(gateway, observer, existing):
    with gateway.adbc("rita") as reader:
        for mode in ["create_append", "replace", "append"]:
            ingest(reader, DATA, mode, temporary=True)
        assert rows(reader, "FROM temp.t") == ROWS * 2
    assert observer.rows("FROM t") == OLD


def test_an_ingest_that_is_not_temporary_passes_a_temporary_table_by(adbc, observer, existing):
    ingest(adbc, DATA.slice(0, 1), temporary=True)
    ingest(adbc, DATA, "append")
    assert observer.rows("FROM t") == OLD + ROWS


@pytest.mark.parametrize("mode", ["append", "replace"])
def test_a_reader_cannot_ingest(gateway, observer, existing, mode):
    with gateway.adbc("rita") as reader, fails("PERMISSION_DENIED"):
        ingest(reader, DATA, mode)
    assert observer.rows("FROM t") == OLD


def test_names_are_never_read_as_sql(adbc, observer):
    name = 'a "b"; DROP TABLE t; --.c'
    observer.update('CREATE SCHEMA IF NOT EXISTS "odd.schema"')
    ingest(adbc, pa.table({name: [1]}), table=name, db_schema_name="odd.schema", catalog_name="local")
    assert observer.rows(
        "SELECT schema_name, table_name, column_name FROM duckdb_columns() WHERE NOT internal"
    ) == [("odd.schema", name, name)]


def test_no_rows_still_make_a_table(adbc, observer):
    assert ingest(adbc, pa.record_batch([[], []], DATA.schema)) == 0
    assert observer.table("FROM t").equals(DATA.slice(0, 0))


def test_an_ingest_belongs_to_the_open_transaction(gateway, observer):
    with gateway.adbc("ana", autocommit=False) as connection:
        ingest(connection, DATA)
        assert rows(connection, "FROM t") == ROWS
        connection.rollback()
        assert rows(connection, "SHOW TABLES") == []
        ingest(connection, DATA)
        assert observer.rows("SHOW TABLES") == []
        connection.commit()
    assert observer.rows("FROM t") == ROWS


def test_what_is_read_can_be_ingested_again(adbc, flight):
    for case in TYPES:
        flight.update(f"CREATE OR REPLACE TABLE t (v {case.type})")
        ingest(adbc, flight.table(case.sql), "append")
        assert repr([value for (value,) in rows_of(flight.table("FROM t"))]) == repr(case.expected), case.name


def test_dictionaries_views_and_slices_are_ingested_as_their_values(adbc, observer):
    def batch(words):
        columns = [pa.array(words).dictionary_encode(), pa.array(words, pa.string_view())]
        return pa.record_batch(columns, ["dictionary", "view"]).slice(1)

    batches = [batch(["skipped", "b", None]), batch(["skipped", "longer than twelve bytes"])]
    ingest(adbc, pa.Table.from_batches(batches))
    assert observer.rows("FROM t") == [(word, word) for word in ["b", None, "longer than twelve bytes"]]


def test_nested_values_survive_a_batch_that_is_loaded_in_parts(adbc, observer):
    values = [{"flag": i % 3 == 0, "list": [i, None]} if i % 7 else None for i in range(130_000)]
    ingest(adbc, pa.table({"v": values}))
    assert observer.table("FROM t")["v"].to_pylist() == values


def test_one_batch_may_be_larger_than_grpcs_usual_limit(adbc, observer):
    assert ingest(adbc, pa.table({"i": pa.repeat(1, 1_500_000)})) == 1_500_000
    assert observer.value("SELECT sum(i) FROM t") == 1_500_000


@pytest.mark.parametrize("kind", [pa.string(), pa.string_view()], ids=str)
def test_a_large_batch_reaches_an_upstream_in_small_parts(start, kind):
    upstream = start({"limits": {"max_message_size": "2MiB"}})
    ana = start(relay_to(upstream)).flight("ana")
    ana.update("CREATE TABLE t (s TEXT)")
    # Rows differ in size, so that an even split would not do.
    texts = ["1".zfill(10_000)] * 500 + ["1"] * 100_000
    assert ana.update(APPEND, pa.table({"s": pa.array(texts, kind)})) == len(texts)
    assert ana.value("SELECT sum(length(s)) FROM t") == sum(map(len, texts))
    ana.close()


@pytest.mark.parametrize("list_of", [pa.large_list, pa.list_view, pa.large_list_view])
def test_nested_views_reach_an_upstream_in_small_parts(start, list_of):
    upstream = start({"limits": {"max_message_size": "2MiB"}})
    ana = start(relay_to(upstream)).adbc("ana")
    lists = [[{"s": f"{n:0100}"}, None] if n % 7 else None for n in range(40_000)]
    kind = list_of(pa.struct({"s": pa.string_view()}))
    ingest(ana, pa.table({"l": pa.array(lists, kind)}), "create")
    assert rows(ana, "FROM t") == [(each,) for each in lists]
    ana.close()


def test_list_views_that_overlap_are_not_spelt_out_for_an_upstream(start):
    gateway = start(relay_to(start()))
    ana = gateway.adbc("ana")
    lists = pa.ListViewArray.from_arrays([0] * 100, [200_000] * 100, pa.array(range(200_000)))
    before = gateway.peak_memory
    ingest(ana, pa.table({"l": lists}), "create")
    assert gateway.peak_memory - before < 50 << 20
    assert rows(ana, "SELECT len(l), l[-1], count(*) FROM t GROUP BY ALL") == [(200_000, 199_999, 100)]
    ana.close()


def test_string_views_that_share_a_value_are_not_spelt_out_for_an_upstream(start):
    upstream = start()
    gateway = start(relay_to(upstream))
    ana = gateway.flight("ana")
    ana.update("CREATE TABLE t (s TEXT)")
    view, text = pa.array(["x" * 2000], pa.string_view()).buffers()[1:]
    views = pa.py_buffer(view.to_pybytes()[:16] * 100_000)
    shared = pa.Array.from_buffers(pa.string_view(), 100_000, [None, views, text])
    before = gateway.peak_memory
    assert ana.update(APPEND, pa.table({"s": shared})) == len(shared)
    assert gateway.peak_memory - before < 50 << 20
    assert ana.value("SELECT sum(length(s)) FROM t") == 2000 * len(shared)
    ana.close()


def test_ingests_that_wait_their_turn_on_one_connection_do_not_starve_the_running_one(gateway, observer):
    data = pa.Table.from_batches([pa.record_batch({"i": pa.repeat(1, 100_000)})] * 15)
    connection = gateway.adbc("ana")
    ingests = [in_background(ingest, connection, data, "create_append") for _ in range(12)]
    assert [each.result(60) for each in ingests] == [len(data)] * 12
    assert observer.value("SELECT sum(i) FROM t") == 12 * len(data)
    connection.close()


def test_an_ingest_past_those_that_may_wait_on_a_connection_is_refused_and_the_rest_go_on(gateway, observer):
    observer.update("CREATE TABLE t (i BIGINT)")
    # More than the memory for ingests without a place.
    data = pa.Table.from_batches([pa.record_batch({"i": pa.repeat(1, 100_000)})] * 22)
    ana = gateway.flight("ana")
    session = ana.id()
    running, reply = ana.client.do_put(descriptor(APPEND), data.schema, ana.options())
    running.write_table(data)
    gateway.wait_until_running(session)
    others = [in_background(ana.update, APPEND, data) for _ in range(40)]
    wait_until(lambda: sum(other.done() for other in others) == 8)
    for refused in [other for other in others if other.done()]:
        others.remove(refused)
        with fails("RESOURCE_EXHAUSTED", "over 32 ingests are waiting"):
            refused.result()
    running.write_table(data)
    running.done_writing()
    assert reply.read()
    assert [other.result(60) for other in others] == [len(data)] * 32
    assert observer.value("SELECT sum(i) FROM t") == 34 * len(data)
    ana.close()


def test_refused_ingests_that_try_again_at_once_do_not_starve_the_running_one(gateway, observer):
    observer.update("CREATE TABLE t (i BIGINT)")
    data = pa.Table.from_batches([pa.record_batch({"i": pa.repeat(1, 100_000)})] * 4)
    ana = gateway.flight("ana")

    def insist():
        while True:
            try:
                return ana.update(APPEND, data)
            except pa.ArrowException as error:
                if "ingests are waiting" not in str(error):
                    raise

    ingests = [in_background(insist) for _ in range(56)]
    assert [each.result(60) for each in ingests] == [len(data)] * 56
    assert observer.value("SELECT sum(i) FROM t") == 56 * len(data)
    ana.close()


def test_a_burst_of_small_ingests_on_one_connection_is_not_refused(gateway, observer):
    observer.update("CREATE TABLE t (i BIGINT)")
    data = pa.Table.from_batches([pa.record_batch({"i": pa.repeat(1, 10_000)})] * 2)
    ana = gateway.flight("ana")
    session = ana.id()
    running, reply = ana.client.do_put(descriptor(APPEND), data.schema, ana.options())
    gateway.wait_until_running(session)
    burst = [ana.client.do_put(descriptor(APPEND), data.schema, ana.options()) for _ in range(60)]
    for writer, _ in [*burst, (running, reply)]:
        writer.write_table(data)
        writer.done_writing()
    assert all(each.read() for _, each in [*burst, (running, reply)])
    assert observer.value("SELECT sum(i) FROM t") == 61 * len(data)
    ana.close()


def test_a_kill_also_ends_the_ingests_that_have_no_place_yet(gateway, observer):
    observer.update("CREATE TABLE t (i BIGINT)")
    batch = pa.record_batch({"i": [1]})
    ana = gateway.flight("ana")
    session = ana.id()
    uploads = [ana.client.do_put(descriptor(APPEND), batch.schema, ana.options()) for _ in range(40)]
    for writer, _ in uploads:
        writer.write_batch(batch)
    wait_until(lambda: gateway.status()["held"]["statements"] == len(uploads))
    gateway.flight("admin").update(f"KILL QUERY {session}")
    for writer, _ in uploads:
        with fails("CANCELLED"):
            writer.close()
    assert observer.value("SELECT count(*) FROM t") == 0
    ana.close()


def test_a_large_batch_that_cannot_wait_is_refused_before_it_is_whole(start):
    gateway = start()
    ana = gateway.flight("ana")
    ana.update("CREATE TABLE t (i BIGINT)")
    data = pa.table({"i": pa.repeat(1, 5_000_000)})
    uploads = [ana.client.do_put(descriptor(APPEND), data.schema, ana.options()) for _ in range(33)]
    wait_until(lambda: gateway.status()["held"]["statements"] == len(uploads))
    before = gateway.peak_memory
    for refused in [in_background(ana.update, APPEND, data) for _ in range(10)]:
        with fails("RESOURCE_EXHAUSTED", "over 32 ingests are waiting"):
            refused.result(60)
    assert gateway.peak_memory - before < 3 * data.nbytes
    for writer, _ in uploads:
        writer.done_writing()
    for writer, _ in uploads:
        writer.close()
    ana.close()


def test_an_ingest_streams_in_bounded_memory(start):
    gateway = start({"backends": {"local": {"memory_limit": "128MB"}}})
    batch = pa.record_batch({name: pa.repeat(1, 100_000) for name in "abcde"})
    with gateway.adbc("ana") as connection:
        stream = pa.RecordBatchReader.from_batches(batch.schema, [batch] * 200)
        assert ingest(connection, stream) == 200 * len(batch)
    peak = gateway.peak_memory
    assert peak < 200 * batch.nbytes / 2
    gateway.assert_nothing_held()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (pa.table({"i": [1], "surplus": [1]}), "surplus"),
        (pa.table({"i": ["1", "not a number"]}), "not a number"),
        (pa.concat_tables([DATA, DATA]), "onstraint"),
    ],
)
def test_data_that_does_not_fit_names_the_cause_and_leaves_the_table(adbc, observer, existing, data, cause):
    with fails("INVALID_ARGUMENT", cause):
        ingest(adbc, data, "append")
    assert observer.rows("FROM t") == OLD
    assert ingest(adbc, DATA, "append") == 2


@pytest.mark.parametrize("mode", ["append", "replace"])
def test_an_ingest_whose_source_fails_leaves_the_table(adbc, observer, existing, mode):
    def batches():
        yield from DATA.to_batches()
        raise OSError("the source failed")

    with pytest.raises(Exception, match="the source failed"):
        ingest(adbc, pa.RecordBatchReader.from_batches(DATA.schema, batches()), mode)
    assert rows(adbc, "FROM t") == OLD


def messages(table):
    """An ingest of the table, as the messages of its DoPut."""
    stream = pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, table.schema) as writer:
        writer.write_table(table)
    sent = [
        pb.FlightData(
            data_header=message.metadata.to_pybytes(),
            data_body=(message.body or pa.py_buffer(b"")).to_pybytes(),
        )
        for message in pa.ipc.MessageReader.open_stream(stream.getvalue())
    ]
    sent[0].flight_descriptor = descriptor(APPEND).serialize()
    return sent


@pytest.fixture
def put(gateway, flight):
    """Starts a DoPut of raw messages, which pyarrow would refuse to send."""
    with grpc.insecure_channel(f"127.0.0.1:{gateway.flight_port}") as channel:
        call = channel.stream_stream(
            "/arrow.flight.protocol.FlightService/DoPut", pb.FlightData.SerializeToString
        )
        yield lambda sent: call(iter(sent), metadata=[("authorization", flight.authorization)])


def test_an_ingest_that_is_cut_off_leaves_the_table(put, flight, existing, gateway):
    cut = threading.Event()

    def stalling():
        yield from messages(DATA)
        cut.wait()

    call = put(stalling())
    wait_until(lambda: gateway.status()["held"]["statements"])
    call.cancel()
    cut.set()
    assert flight.rows("FROM t") == OLD
    list(put(messages(DATA)))
    assert flight.rows("FROM t") == OLD + ROWS


DAMAGE = {
    "a header of noise": lambda header, body: (b"\xff" * len(header), body),
    "a short body": lambda header, body: (header, body[:8]),
    "offsets past the end": lambda header, body: (header, body[:16] + b"\x7f" * (len(body) - 16)),
    "text that is not UTF-8": lambda header, body: (header, body.replace(b"a", b"\xff")),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_malformed_arrow_data_is_an_error_and_leaves_the_table(put, flight, existing, damage):
    schema, good = messages(DATA)
    header, body = DAMAGE[damage](good.data_header, good.data_body)
    with fails("INVALID_ARGUMENT", "Arrow"):
        list(
            put(
                [
                    schema,
                    messages(pa.table({"i": [9], "s": ["z"]}))[1],
                    pb.FlightData(data_header=header, data_body=body),
                ]
            )
        )
    assert flight.rows("FROM t") == OLD


def test_a_batch_before_any_schema_is_an_error(put, flight, existing):
    schema, batch = messages(DATA)
    batch.flight_descriptor = schema.flight_descriptor
    with fails("INVALID_ARGUMENT", "Schema"):
        list(put([batch]))
    assert flight.rows("FROM t") == OLD
