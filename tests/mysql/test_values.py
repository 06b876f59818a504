"""Values go in and come out exactly."""

import datetime as dt
import json
import random
import re
import struct
from decimal import Decimal

import pytest

from clients import values
from clients.base import DriverError
from clients.cases import NESTED, TYPES, UUID
from mysql.support import CLIENTS, PREPARING, connect, fails, mariadb, rows, value

PIECES = [
    *"'\"`\\\0\n\r\x1a -#;?%_$[]é\xa0🦆",
    "--",
    "/*",
    "*/",
    "$$",
    "\\x41",
    "\\0",
    "' OR 1=1 -- ",
    "${a}",
]
MOMENT = r"(?:(-?\d+)-(\d+)-(\d+))? ?(?:(\d+):(\d+):(\d+)\.?(\d*))?"
DAY = 86_400 * 10**9


def awkward_values(count):
    chance = random.Random(9030)
    for id in range(count):
        text = "".join(chance.choices(PIECES, k=chance.randrange(8)))
        yield id, text, text.encode() + chance.choice([b"", b"\xbf'", b"\xbf\\", b"\xff"])


@pytest.mark.parametrize("client", CLIENTS)
def test_a_parameter_is_stored_exactly(gateway, drivers, client, backend, table):
    table(f"id INTEGER, words TEXT, bytes {'BYTEA' if backend == 'orders' else 'BLOB'}")
    # PostgreSQL's text cannot hold a NUL.
    sent = [row for row in awkward_values(40) if backend != "orders" or "\0" not in row[1]]
    # SQLite does not say what a placeholder takes, and Go does not say that a value is binary.
    if (backend, client) == ("notes", "Go prepared"):
        sent = [(id, text, data + b"\xff") for id, text, data in sent]
    with drivers.connect(client, gateway, database=backend) as ana:
        sql = "INSERT /* it's */ INTO `t` VALUES " + ", ".join(["(?, ?, ?)"] * len(sent))
        assert ana.execute(sql, [cell for row in sent for cell in row]) == len(sent)
    with connect(gateway, database=backend) as bob:
        assert rows(bob, "SELECT * FROM t ORDER BY id") == sent


def test_a_value_that_the_backend_cannot_hold_is_an_error(gateway):
    with fails(1105, "0x00"):
        rows(connect(gateway, database="orders"), "SELECT %s", ("a\0b",))


def test_a_string_that_is_not_utf8_must_say_that_it_is_binary(ana):
    assert value(ana, b"SELECT _binary'\xbf\\''") == b"\xbf'"
    with fails(1105, "_binary"):
        rows(ana, b"SELECT '\xbf\\''")


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("backend", ["local", "orders", "relay"])
def test_a_parameter_of_each_type_is_stored_exactly(gateway, drivers, client, backend, table):
    moment = dt.datetime(1969, 7, 20, 20, 17, 40, 123456)
    sent = [-(2**63), -1, 0.1, Decimal("-12345678901234567890.123"), moment.date(), moment, moment, None]
    table("a BIGINT, b SMALLINT, c FLOAT8, d DECIMAL(30, 3), e DATE, f TIMESTAMP, g TIMESTAMPTZ, h INTEGER")
    with drivers.connect(client, gateway, database=backend) as ana:
        ana.execute(f"INSERT INTO t VALUES ({', '.join('?' * len(sent))})", sent)
        assert ana.query("SELECT b FROM t WHERE 1-? = 2 AND f = ? LIMIT ?", (-1, moment, 1)) == [(-1,)]
    ((*stored,),) = rows(connect(gateway, database=backend), "SELECT * FROM t")
    assert [*stored[:3], Decimal(stored[3]), *stored[4:]] == sent


@pytest.mark.parametrize("client", PREPARING)
@pytest.mark.parametrize("backend", ["local", "orders", "relay"])
def test_text_for_a_type_that_is_stored_as_bytes_stays_text(gateway, drivers, client, backend, table):
    table(f"id UUID, bits {'VARBIT' if backend == 'orders' else 'BIT'}, flag BOOLEAN")
    with drivers.connect(client, gateway, database=backend) as ana:
        ana.execute("INSERT INTO t VALUES (?, ?, ?)", (UUID, "101", True))
    stored = rows(connect(gateway, database=backend), "SELECT id::TEXT, bits::TEXT, flag FROM t")
    assert stored == [(UUID, "101", 1)]


def test_only_mysql_sessions_are_in_utc(gateway, ana):
    zone = "SELECT current_setting('TimeZone')"
    with gateway.flight("ana") as flight:
        assert (value(ana, zone), flight.value(zone)) == ("UTC", "Asia/Kolkata")


def parse_moment(text):
    """A date, a time or a timestamp of any year and precision."""
    year, month, day, hour, minute, second, fraction = re.fullmatch(MOMENT, text).groups()
    nanos = hour and ((int(hour) * 60 + int(minute)) * 60 + int(second)) * 10**9 + int(fraction.ljust(9, "0"))
    if year is None:
        return values.time(nanos)
    cycles, year = divmod(int(year) - 2000, 400)
    days = (dt.date(2000 + year, int(month), int(day)) - dt.date(1970, 1, 1)).days + cycles * 146_097
    return values.date(days) if hour is None else values.timestamp(days * DAY + nanos)


def parse_interval(text):
    parts = {unit: Decimal(number) for number, unit in re.findall(r"(\S+) (\w+)", text)}
    seconds = parts.get("hours", 0) * 3600 + parts.get("mins", 0) * 60 + parts.get("secs", 0)
    return values.Interval(int(parts.get("mons", 0)), int(parts.get("days", 0)), int(seconds * 10**9))


def understood(case, read, expected):
    """What a driver's value means, where MySQL or the driver has no type for it."""
    match expected, read:
        case _, None:
            return None
        case _, bytes() if not isinstance(expected, bytes):
            return understood(case, read.decode(), expected)
        case _ if case in NESTED:
            return json.loads(read)
        case bool(), 0 | 1:
            return bool(read)
        case float(), float() if case.type == "FLOAT":
            return struct.unpack("f", struct.pack("f", read))[0]
        case Decimal(), str():
            return Decimal(read)
        case values.Interval(), str():
            return parse_interval(read)
        case dt.date() | dt.time() | values.Date() | values.Time() | values.Timestamp(), str():
            return parse_moment(read)
        case _, dt.timedelta():
            return values.time(read // dt.timedelta(microseconds=1) * 1000)
    return read


def select(case):
    return case.sql.replace("\\", "\\\\")


def assert_exact(case, read):
    understandings = [understood(case, *pair) for pair in zip(read, case.expected, strict=True)]
    assert list(map(repr, understandings)) == list(map(repr, case.expected))


@pytest.fixture(scope="class", params=CLIENTS)
def reader(request, served, drivers):
    # Otherwise Connector/J refuses an infinity.
    options = {"jdbcCompliantTruncation": "false"} if "Connector/J" in request.param else {}
    with drivers.connect(request.param, served, **options) as connection:
        yield request.param, connection


class TestEveryClient:
    @pytest.mark.parametrize("case", TYPES, ids=lambda case: case.name)
    def test_reads_every_type(self, reader, case):
        client, connection = reader
        sql = f"SELECT v FROM ({select(case)}) WHERE 1 = ?"
        if case.variant == "at its extremes" and client in [*PREPARING, "Connector/J"]:
            with pytest.raises(DriverError, match="years 1 to 9999" if client in PREPARING else None):
                connection.query(sql, (1,))
        elif case.type == "TIME" and "Connector/J" in client:
            # A java.sql.Time ends at milliseconds, and before midnight.
            with connection.java.prepareStatement(select(case)) as statement:
                result = statement.executeQuery()
                assert_exact(case, [result.getString(1) for _ in iter(result.next, False)])
        else:
            assert_exact(case, [value for (value,) in connection.query(sql, (1,))])

    def test_reads_nulls_in_every_position(self, reader):
        expected = [tuple(None if column == row else column for column in range(17)) for row in range(17)]
        columns = ", ".join(f"nullif({column}, i)" for column in range(17))
        assert reader[1].query(f"SELECT {columns} FROM range(?) t(i)", (17,)) == expected


def test_the_prompt_prints_every_type_as_pymysql_receives_it(gateway):
    cases = [case for case in TYPES if case.type not in ("BLOB", "GEOMETRY", "VARCHAR")]
    unconverted = connect(gateway, conv={})
    cells = [cell for case in cases for (cell,) in rows(unconverted, select(case))]
    printed = mariadb(gateway, ";".join(map(select, cases)), "--raw", "--default-character-set=utf8mb4")
    assert printed.stdout.splitlines() == ["NULL" if cell is None else cell for cell in cells]


def test_json_keeps_what_it_has_no_type_for(ana):
    sql = r"""SELECT {n: ['nan'::DOUBLE, 1e300], d: 1.10, b: x'00ff',
                      m: MAP {[1]: true}, `"`: '\n"\\', z: NULL}"""
    expected = {"n": ["NaN", Decimal("1e300")], "d": Decimal("1.10"), "b": "00ff", "m": {"[1]": True}}
    assert json.loads(value(ana, sql), parse_float=Decimal) == expected | {'"': '\n"\\', "z": None}


@pytest.mark.parametrize("size", [250, 251, 2**16, 2**24 - 5, 2**24])
def test_a_value_of_any_length_arrives_whole(ana, size):
    assert value(ana, f"SELECT repeat('x', {size - 1}) || 'y'") == "x" * (size - 1) + "y"


def test_a_parameter_reaches_spark_exactly(serve, sail):
    gateway = serve({"backends": {"local": sail}, "users": {"rita": None}})
    sent = tuple(cell for _, *cells in awkward_values(60) for cell in cells)
    columns = ", ".join(f"%s AS `c {index}`" for index in range(len(sent)))
    assert rows(connect(gateway), f"SELECT {columns}", sent) == [sent]
