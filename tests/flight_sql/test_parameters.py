"""Parameters of every type, and batches of them."""

from datetime import date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pytest

from clients.base import DriverError
from clients.cases import TEXT, TYPES, UUID
from clients.python import rows_of
from harness import fails, pb, rows

BATCHING = ["ADBC", "JDBC", "JDBC 15", "pyarrow"]
BINDING = [*BATCHING, "Go"]

# A column's type, the value that is bound, and how the engine then spells it.
COMMON = [
    ("BOOLEAN", True, "true"),
    ("TINYINT", -128, "-128"),
    ("SMALLINT", 32767, "32767"),
    ("INTEGER", -(2**31), "-2147483648"),
    ("BIGINT", 2**63 - 1, "9223372036854775807"),
    ("UINTEGER", 2**32 - 1, "4294967295"),
    ("FLOAT", 1.5, "1.5"),
    ("DOUBLE", 0.1, "0.1"),
    ("VARCHAR", TEXT + "'); DROP TABLE t; --", TEXT + "'); DROP TABLE t; --"),
    ("UUID", UUID, UUID),
    ("INTERVAL", "1 day", "1 day"),
    ("JSON", '{"a": 1}', '{"a": 1}'),
    ("ENUM('low', 'high')", "high", "high"),
]
# Go's driver has no way to send these, nor NULL.
BEYOND_GO = [
    ("BLOB", b"\0\xff'", r"\x00\xFF\x27"),
    ("DECIMAL(38, 10)", Decimal("-" + "9" * 28 + ".0000000001"), "-" + "9" * 28 + ".0000000001"),
    ("UBIGINT", Decimal(2**64 - 1), "18446744073709551615"),
    ("HUGEINT", Decimal(10**38 - 1), "9" * 38),
    ("DATE", date(1969, 12, 31), "1969-12-31"),
    ("TIME", time(23, 59, 59, 123000), "23:59:59.123"),
    ("TIMESTAMP", datetime(1969, 12, 31, 23, 59, 59, 123000), "1969-12-31 23:59:59.123"),
    ("TIMESTAMP_NS", datetime(2024, 2, 29, 1, 2, 3, 4000), "2024-02-29 01:02:03.004"),
    ("TIMESTAMPTZ", datetime(2024, 2, 29, 1, 2, 3), "2024-02-29 01:02:03+00"),
    ("INTEGER", None, None),
    ("VARCHAR", None, None),
]


@pytest.mark.parametrize("client", BINDING)
def test_values_of_each_type_are_stored_and_found_exactly(connection, client, observer):
    types, values, spellings = zip(*COMMON, *([] if client == "Go" else BEYOND_GO), strict=True)
    observer.update(f"CREATE TABLE t ({', '.join(f'c{i} {kind}' for i, kind in enumerate(types))})")
    assert connection.execute(f"INSERT INTO t VALUES ({', '.join('?' * len(types))})", values) == 1
    assert observer.rows("SELECT COLUMNS(*)::VARCHAR FROM t") == [spellings]
    matches = " AND ".join(f"c{i} IS NOT DISTINCT FROM ?" for i in range(len(types)))
    assert connection.query(f"SELECT count(*) FROM t WHERE {matches}", values) == [(1,)]


@pytest.mark.parametrize("client", BINDING)
def test_parameters_may_be_numbered_or_untyped(connection):
    assert connection.query("SELECT $2::VARCHAR, $1::BIGINT + $1::BIGINT", (21, "b")) == [("b", 42)]
    assert connection.query("SELECT ?", ("untyped",)) == [("untyped",)]
    assert connection.query("SELECT ? || '!', i FROM range(1) t(i)", ("a",)) == [("a!", 0)]
    assert connection.query("SELECT i FROM range(9) t(i) WHERE i > ? LIMIT ?", (2, 2)) == [(3,), (4,)]
    eleven = ", ".join(["?::BIGINT"] * 11)
    assert connection.query(f"SELECT {eleven}", tuple(range(11))) == [tuple(range(11))]


@pytest.mark.parametrize("client", BINDING)
def test_text_carries_what_a_driver_cannot_bind(connection):
    moment = datetime(2024, 2, 29, 1, 2, 3, 456789)
    assert connection.query("SELECT ?::VARCHAR::TIMESTAMP", (str(moment),)) == [(moment,)]


@pytest.mark.parametrize("client", ["JDBC", "JDBC 15"])
def test_jdbc_refuses_a_decimal_of_another_scale(drivers, client, gateway):
    connection = drivers.connect(client, gateway)  # After this error the driver cannot close it.
    with pytest.raises(DriverError, match="scale"):
        connection.query("SELECT ?::DECIMAL(9, 2)", (Decimal("1.5"),))


@pytest.mark.parametrize("client", BINDING)
def test_a_number_too_large_for_its_column_is_an_error(connection, observer):
    observer.update("CREATE TABLE t (i INTEGER)")
    with pytest.raises(DriverError, match="out of range"):
        connection.execute("INSERT INTO t VALUES (?)", (2**32 + 1,))
    assert observer.rows("FROM t") == []


@pytest.mark.parametrize("client", BATCHING)
@pytest.mark.parametrize("insert", ["INSERT INTO t VALUES (?, ?)", "INSERT INTO t SELECT ?::INT, ?::TEXT"])
def test_a_batch_is_atomic(connection, observer, insert):
    observer.update("CREATE TABLE t (i INTEGER PRIMARY KEY, s VARCHAR)")
    assert connection.executemany(insert, [(1, "a"), (2, None)]) == 2
    with pytest.raises(DriverError, match=r"(?i)constraint"):
        connection.executemany(insert, [(3, "c"), (1, "again"), (4, "d")])
    assert connection.executemany("UPDATE t SET s = ? WHERE i >= ?", [("x", 1), ("y", 2)]) == 3
    assert observer.rows("FROM t ORDER BY i") == [(1, "x"), (2, "y")]


@pytest.mark.parametrize("client", BATCHING)
def test_a_batch_belongs_to_the_open_transaction(connection, observer):
    observer.update("CREATE TABLE t (i INTEGER)")
    connection.begin()
    connection.executemany("INSERT INTO t VALUES (?)", [(1,), (2,)])
    assert connection.query("SELECT count(*) FROM t") == [(2,)]
    connection.rollback()
    assert observer.rows("FROM t") == []


@pytest.mark.parametrize(
    ("insert", "stored"),
    [
        ("INSERT INTO t (b, a) VALUES (?, ?)", [(2, 1, 7), (4, 3, 7)]),
        ('insert /* ? */ into main."t" (a, "B") values ($2, $1);', [(2, 1, 7), (4, 3, 7)]),
        ("INSERT INTO t VALUES (?, ? + 10, DEFAULT)", [(1, 12, 7), (3, 14, 7)]),
        ("INSERT INTO t (a) VALUES (?), (?)", [(i, None, 7) for i in (1, 2, 3, 4)]),
        ("INSERT INTO t VALUES (?, ?, (SELECT count(*) FROM t))", [(1, 2, 0), (3, 4, 1)]),
        ("INSERT INTO t VALUES (0, ?, ?) ON CONFLICT DO UPDATE SET b = b + excluded.b", [(0, 4, 2)]),
    ],
)
def test_a_batch_means_what_its_rows_mean_one_by_one(adbc, insert, stored):
    with adbc.cursor() as cursor:
        cursor.execute("CREATE TABLE t (a INTEGER PRIMARY KEY, b INTEGER, c INTEGER DEFAULT 7)")
        cursor.executemany(insert, [(1, 2), (3, 4)])
    assert rows(adbc, "FROM t ORDER BY a") == stored


def test_a_plain_insert_batch_is_not_run_row_by_row(adbc):
    numbers = pa.array(range(500_000))
    with adbc.cursor() as cursor:
        cursor.execute("CREATE TABLE t (i INTEGER, s VARCHAR)")
        cursor.execute("SET query_timeout = 10")  # Row by row it would take minutes.
        cursor.executemany("INSERT INTO t (i, s) VALUES (?, ?)", pa.table([numbers, numbers], ["0", "1"]))
        assert cursor.rowcount == len(numbers)
    assert rows(adbc, "SELECT count(DISTINCT i) FROM t WHERE s = i::VARCHAR") == [(len(numbers),)]


def test_what_is_read_can_be_bound_again(flight):
    for case in TYPES:
        command = flight.prepared(f"SELECT CAST(? AS {case.type})")
        flight.put(command, flight.table(case.sql))
        read = [value for (value,) in rows_of(flight.table(command))]
        assert repr(read) == repr(case.expected), case.name


@pytest.mark.parametrize(
    "array",
    [
        pa.array(["a", None], pa.large_string()),
        pa.array(["longer than twelve bytes", None], pa.string_view()),
        pa.array(["b", None, "a"]).dictionary_encode(),
        pa.array([b"ab", None], pa.binary(2)),
        pa.array([2**64 - 1, None], pa.uint64()),
        pa.array([1.5, None], pa.float16()),
        pa.array([Decimal("1.25"), None], pa.decimal256(20, 2)),
        pa.array([Decimal(1200), None], pa.decimal128(5, -2)),
        pa.array([date(1969, 12, 31), None], pa.date64()),
        pa.array([[1, None], None], pa.large_list(pa.int64())),
        pa.nulls(2),
    ],
    ids=lambda array: str(array.type),
)
def test_other_arrow_types_can_be_bound(flight, array):
    command = flight.prepared("SELECT ?")
    flight.put(command, pa.table({"0": array}))
    assert flight.table(command).column(0).to_pylist() == array.to_pylist()


def test_a_decimal_of_39_digits_can_be_bound(adbc):
    assert rows(adbc, "SELECT ?::HUGEINT::VARCHAR", (Decimal(2**127 - 1),)) == [(str(2**127 - 1),)]


def test_the_schema_follows_the_values_of_untyped_parameters(adbc):
    with adbc.cursor() as cursor:
        for value, kind in [(1, pa.int64()), (1.5, pa.float64())]:
            table = cursor.execute("SELECT ? + 1 AS n, 'x' AS s", (value,)).fetch_arrow_table()
            assert table.schema.types == [kind, pa.string()]
            assert table.to_pylist() == [{"n": value + 1, "s": "x"}]


def test_each_placeholder_is_declared_as_drivers_need_it(flight):
    prepared = flight.prepare("SELECT ?::TINYINT, ?::TIMESTAMP, ?::TIME, ?::DECIMAL(9, 2), ?::UUID")
    schema = pa.ipc.read_schema(pa.py_buffer(prepared.parameter_schema))
    assert schema.types == [pa.int64(), pa.timestamp("ms"), pa.time32("ms"), pa.decimal128(9, 2), pa.string()]
    assert all(field.nullable for field in schema)
    assert pa.ipc.read_schema(pa.py_buffer(flight.prepare("SELECT ?").parameter_schema)).types == [
        pa.string()
    ]


def test_a_query_with_several_rows_of_parameters_gives_all_their_results(flight):
    command = flight.prepared("SELECT i FROM range(5) t(i) WHERE i < ?")
    flight.put(command, pa.table({"0": [2, 0, 1]}))
    assert flight.rows(command) == [(0,), (1,), (0,)]


def test_a_batch_of_no_rows_changes_nothing(flight):
    flight.update("CREATE TABLE t AS SELECT 1 AS i")
    handle = flight.prepare("DELETE FROM t WHERE i IS DISTINCT FROM ?").prepared_statement_handle
    update = pb.CommandPreparedStatementUpdate(prepared_statement_handle=handle)
    assert flight.update(update, pa.table({"0": pa.array([], pa.int64())})) == 0
    assert flight.rows("FROM t") == [(1,)]


@pytest.mark.parametrize("parameters", [None, (1,), (1, 2, 3)])
def test_the_wrong_number_of_parameters_is_an_error(adbc, parameters):
    with fails("INVALID_ARGUMENT", "parameter"):
        rows(adbc, "SELECT ?::INTEGER + ?::INTEGER", parameters)
