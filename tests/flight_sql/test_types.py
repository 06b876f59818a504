"""Every type reads back exactly, or as the compatibility table of docs/clients.md says."""

import datetime as dt
import re
from decimal import Decimal

import pyarrow as pa
import pytest

from clients import values
from clients.base import DriverError
from clients.cases import TYPES
from clients.drivers import CLIENTS
from clients.python import rows_of
from harness import ROOT, fails

MILLISECOND = 10**6


def documented():
    """The table's cells, by the names of a case and a client."""
    table = (ROOT / "docs/clients.md").read_text().split("## Compatibility")[1].split("\n## ")[0]
    lines = [[cell.strip() for cell in line.split("|")[1:-1]] for line in re.findall(r"^\|.*", table, re.M)]
    (_, *clients), _, *rows = lines
    return {
        (name.strip(), client): cell
        for names, *cells in rows
        for name in names.replace("`", "").split(",")
        for client, cell in zip(clients, cells, strict=True)
    }


DOCUMENTED = documented()


def nanos_of(time):
    return time.nanos if isinstance(time, values.Time) else values.to_wire(time)["time"]


def spelled(client, value):
    """The value in the form that the driver gives it, where that loses nothing."""
    match client, value:
        case "Go", values.Date(days):
            return values.timestamp(days * 86_400 * 10**9)
        case "Go", dt.date() if not isinstance(value, dt.datetime):
            return dt.datetime.combine(value, dt.time())
        case "Go", dt.time() | values.Time():
            return values.timestamp(nanos_of(value))
    return value


def rounded(client, value):
    """The value after the loss that the manual lists for this driver."""
    match client, value:
        case "Go", Decimal():
            return pytest.approx(float(value), rel=1e-15)
        case "JDBC" | "JDBC 15", dt.time() | values.Time():
            return values.time(nanos_of(value) // MILLISECOND * MILLISECOND)
    return value


def exactly(value):
    """Unlike `==`, tells 1 from 1.0 and True, and finds NaN equal to itself."""
    match value:
        case list():
            return [exactly(item) for item in value]
        case dict():
            return {key: exactly(item) for key, item in value.items()}
    return repr(value)


@pytest.fixture(scope="module", params=CLIENTS)
def client(request):
    return request.param


@pytest.fixture(scope="class")
def reader(drivers, subject, client):
    with drivers.connect(client, subject, "rita") as connection:
        yield connection


class TestEveryClient:
    @pytest.mark.parametrize("case", TYPES, ids=lambda case: case.name)
    def test_reads_every_type(self, reader, client, case):
        outcome = DOCUMENTED.get((case.name, client), "exact")
        if outcome == "error":
            with pytest.raises(DriverError, match=r"(?i)support|could not import|failed to convert"):
                reader.query(case.sql)
            return
        read = [value for (value,) in reader.query(case.sql)]
        expected = exactly([spelled(client, value) for value in case.expected])
        if outcome == "exact":
            assert exactly(read) == expected
        else:
            assert exactly(read) != expected
            assert outcome == "wrong" or read == [rounded(client, value) for value in case.expected]

    def test_reads_an_untyped_null(self, reader):
        assert reader.query("SELECT NULL AS nothing, 1 AS one") == [(None, 1)]

    def test_gets_an_error_for_a_hugeint_of_39_digits(self, reader):
        with pytest.raises(DriverError, match="HUGEINT"):
            reader.query(f"SELECT '{10**38}'::HUGEINT")


def test_the_manual_names_only_cases_and_clients_that_exist():
    assert {name for name, _ in DOCUMENTED} <= {case.name for case in TYPES}
    assert {client for _, client in DOCUMENTED} <= set(CLIENTS)
    assert set(DOCUMENTED.values()) <= {"exact", "rounded", "wrong", "error"}


def test_every_type_of_the_engine_has_a_case(flight):
    engine = {name for (name,) in flight.rows("SELECT DISTINCT logical_type FROM duckdb_types()")}
    covered = {flight.value(f"SELECT typeof(NULL::{case.type})").split("(")[0] for case in TYPES}
    # Lists and arrays are spelled with brackets. The others have tests of their own.
    assert engine - covered == {"LIST", "ARRAY", "NULL", "TYPE", "VARIANT"}


def test_the_engines_own_sample_of_every_type_is_valid_arrow(flight):
    info = flight.info("SELECT * EXCLUDE (hugeint) FROM test_all_types()")
    table = flight.get(info.endpoints[0].ticket).read_all()
    assert table.schema == info.schema
    assert table.num_rows == 3
    # Arrow has no 24:00:00.
    table.drop_columns(["time", "time_ns"]).validate(full=True)


def test_a_variant_is_sent_in_parquets_encoding(flight):
    variant = flight.value("SELECT 42::TINYINT::VARIANT")
    assert variant["value"] == bytes([3 << 2, 42])


def test_a_type_as_a_value_is_refused_by_name(flight):
    with fails("INVALID_ARGUMENT", "TYPE"):
        flight.rows("SELECT get_type(1)")


def test_an_interval_too_long_for_nanoseconds_is_an_error(flight):
    assert rows_of(flight.table("SELECT INTERVAL 2500000 HOURS")) == [(values.Interval(0, 0, 9 * 10**18),)]
    for value in ["INTERVAL 3000000 HOURS", "[{a: -INTERVAL 9000000 HOURS}]"]:
        with fails("INVALID_ARGUMENT", "INTERVAL"):
            flight.table(f"SELECT {value}")


def test_infinity_is_the_largest_value_of_its_type(flight):
    table = flight.table("SELECT 'infinity'::DATE, '-infinity'::TIMESTAMP")
    assert rows_of(table) == [(values.Date(2**31 - 1), values.Timestamp((1 - 2**63) * 1000))]


def test_a_timestamp_with_a_zone_is_labelled_with_the_sessions_zone(adbc):
    with adbc.cursor() as cursor:
        cursor.execute("SET TimeZone = 'Asia/Kolkata'")
        table = cursor.execute("SELECT TIMESTAMPTZ '2024-01-01 05:30:00'").fetch_arrow_table()
    assert table.schema.types == [pa.timestamp("us", "Asia/Kolkata")]
    assert rows_of(table) == [(dt.datetime(2024, 1, 1),)]


MISREAD = "SELECT 'b'::ENUM('a', 'b'), 1::UTINYINT, 1::USMALLINT, 1::UINTEGER, 1::UBIGINT, [1::UINTEGER]"


def test_results_are_portable_by_default(flight):
    *scalars, nested = flight.table(MISREAD).schema.types
    assert scalars == [pa.string(), pa.int16(), pa.int32(), pa.int64(), pa.decimal128(20, 0)]
    assert nested.value_type == pa.int64()


def test_native_types_are_a_choice_of_one_session(flight, observer):
    assert flight.set_options(types="native") == {}
    table = flight.table(MISREAD)
    enum, *scalars, nested = table.schema.types
    assert pa.types.is_dictionary(enum)
    assert scalars == [pa.uint8(), pa.uint16(), pa.uint32(), pa.uint64()]
    assert nested.value_type == pa.uint32()
    assert rows_of(table) == [("b", 1, 1, 1, 1, [1])]
    assert flight.get_options()["types"] == "native"
    assert observer.table(MISREAD).schema.types[0] == pa.string()


def test_native_types_reach_adbc_over_many_batches(adbc):
    adbc.adbc_connection.set_options(**{"adbc.flight.sql.session.option.types": "native"})
    with adbc.cursor() as cursor:
        cursor.execute("SELECT (['a', 'b'])[i % 2 + 1]::ENUM('a', 'b') FROM range(200000) t(i)")
        (column,) = cursor.fetch_arrow_table().columns
    assert pa.types.is_dictionary(column.type)
    assert column.cast(pa.string()).to_pylist() == ["a", "b"] * 100_000


def test_an_unknown_choice_of_types_is_refused(flight):
    assert flight.set_options(types="fancy") == {"types": "INVALID_VALUE"}
    assert flight.get_options()["types"] == "portable"
