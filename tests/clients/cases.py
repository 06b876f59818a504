"""Every DuckDB type with its extremes: each value in SQL, and as a client should read it."""

import struct
import sys
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from math import inf, nan
from typing import Any

from clients.values import Date, Interval, Time, Timestamp

DAY = 86_400 * 10**9
FLOAT_MAX = 3.4028234663852886e38
UUID = "00112233-4455-6677-8899-aabbccddeeff"
TEXT = 'it\'s "quoted", a back\\slash, 🦆 and Ünïcödé'


@dataclass(frozen=True)
class Case:
    """`values` maps SQL expressions to what they read as, once cast to `type`. NULL is added to them."""

    type: str
    values: dict[str, Any]
    variant: str = ""

    @property
    def name(self) -> str:
        return f"{self.type.split('(')[0]} {self.variant}".strip()

    @property
    def sql(self) -> str:
        rows = (
            f"({index}, CAST({value} AS {self.type}))" for index, value in enumerate([*self.values, "NULL"])
        )
        return f"SELECT v FROM (VALUES {', '.join(rows)}) t(i, v) ORDER BY i"

    @property
    def expected(self) -> list[Any]:
        return [*self.values.values(), None]


def quoted(*values: Any) -> dict[str, Any]:
    """Values that DuckDB spells as Python does."""
    return {"'" + str(value).replace("'", "''") + "'": value for value in values}


def signed(bits: int) -> dict[str, Any]:
    return quoted(-(2 ** (bits - 1)), 0, 2 ** (bits - 1) - 1)


def decimals(*values: Any) -> dict[str, Any]:
    return quoted(*map(Decimal, values))


MOMENTS = [datetime(1969, 12, 31, 23, 59, 59), datetime(1900, 1, 1), datetime(2024, 2, 29, 12, 34, 56)]

SCALARS = [
    Case("BOOLEAN", quoted(False, True)),
    Case("TINYINT", signed(8)),
    Case("SMALLINT", signed(16)),
    Case("INTEGER", signed(32)),
    Case("BIGINT", signed(64)),
    Case("UTINYINT", quoted(0, 2**8 - 1)),
    Case("USMALLINT", quoted(0, 2**16 - 1)),
    Case("UINTEGER", quoted(0, 2**32 - 1)),
    Case("UBIGINT", decimals(0, 2**64 - 1)),
    Case("HUGEINT", decimals(1 - 10**38, 0, 10**38 - 1)),
    Case("UHUGEINT", quoted("0", str(2**128 - 1))),
    Case("BIGNUM", quoted(str(-(10**60) - 1), "0", "-1", "256", str(10**60 + 1))),
    Case("FLOAT", quoted(-FLOAT_MAX, 1.5, FLOAT_MAX, inf, -inf, nan)),
    Case("DOUBLE", quoted(-sys.float_info.max, 5e-324, 0.1, sys.float_info.max, inf, -inf, nan)),
    Case("DECIMAL(4, 1)", decimals("-999.9", "0.1", "999.9"), "of 4 digits"),
    Case("DECIMAL(18, 6)", decimals("-999999999999.999999", "0.000001"), "of 18 digits"),
    Case("DECIMAL(38, 10)", decimals("-" + "9" * 28 + "." + "9" * 10, "1.0000000001"), "of 38 digits"),
    Case("VARCHAR", quoted("", TEXT, "long " * 1000) | {"'a' || chr(0) || chr(10) || 'b'": "a\0\nb"}),
    Case("BLOB", {"''": b"", r"'\x00\xFF\x27\x5C'": b"\0\xff'\\"}),
    Case("BIT", quoted("0", "0010001001011100010101011010111")),
    Case(
        "UUID", quoted("00000000-0000-0000-0000-000000000000", UUID, "ffffffff-ffff-ffff-ffff-ffffffffffff")
    ),
    Case("JSON", quoted('{"a": [1, null]}', "null")),
    Case("ENUM('low', 'high', '')", quoted("high", "low", "")),
    Case("GEOMETRY", {"'POINT(1 2)'": struct.pack("<BIdd", 1, 1, 1, 2)}),
    Case("DATE", quoted(date(1, 1, 1), date(1900, 1, 1), date(1969, 12, 31), date(2024, 2, 29), date.max)),
    Case(
        "DATE",
        {"'5877642-06-25 (BC)'": Date(2 - 2**31), "'5881580-07-10'": Date(2**31 - 2)},
        "at its extremes",
    ),
    Case("TIME", quoted(time(0), time(23, 59, 59, 999000))),
    Case("TIME", quoted(time(0, 0, 0, 1), time.max), "with microseconds"),
    Case("TIME", {"'24:00:00'": Time(DAY)}, "24:00:00"),
    Case("TIME_NS", {"'00:00:00.000000001'": Time(1), "'23:59:59.999999999'": Time(DAY - 1)}),
    Case("TIMETZ", quoted("00:00:00+15:59:59", "12:34:56.789+05:30", "01:02:03+00", "24:00:00-15:59:59")),
    Case(
        "TIMESTAMP", quoted(*MOMENTS, datetime(1969, 12, 31, 23, 59, 59, 999999), datetime.min, datetime.max)
    ),
    Case(
        "TIMESTAMP",
        {
            "'290309-12-22 (BC) 00:00:00'": Timestamp(-106_751_991 * DAY),
            "'294247-01-10 04:00:54.775806'": Timestamp((2**63 - 2) * 1000),
        },
        "at its extremes",
    ),
    Case("TIMESTAMP_S", quoted(*MOMENTS)),
    Case("TIMESTAMP_MS", quoted(*MOMENTS, datetime(1969, 12, 31, 23, 59, 59, 999000))),
    Case(
        "TIMESTAMP_NS",
        quoted(datetime(1677, 9, 22))
        | {
            "'1969-12-31 23:59:59.999999999'": Timestamp(-1),
            "'2262-04-11 23:47:16.854775806'": Timestamp(2**63 - 2),
        },
    ),
    Case(
        "TIMESTAMPTZ",
        {
            "'2024-02-29 12:34:56.789012+05:30'": datetime(2024, 2, 29, 7, 4, 56, 789012),
            "'1969-07-20 16:17:40 America/New_York'": datetime(1969, 7, 20, 20, 17, 40),
        },
    ),
    Case("TIMESTAMPTZ_NS", {"'1970-01-01 01:00:00.000000001+01'": Timestamp(1)}),
    Case(
        "INTERVAL",
        {
            "'0 seconds'": Interval(0, 0, 0),
            "'14 months 3 days 04:05:06.000007'": Interval(14, 3, 14_706_000_007_000),
            "'-1 month 2 days -1 microsecond'": Interval(-1, 2, -1000),
        },
    ),
]

NESTED = [
    Case("INTEGER[]", {"[]": [], "[42, NULL, -42]": [42, None, -42]}),
    Case("INTEGER[][]", {"[[], NULL, [1, NULL]]": [[], None, [1, None]]}),
    Case("VARCHAR[2]", {"['a', NULL]": ["a", None], "['', '🦆']": ["", "🦆"]}),
    Case(
        "STRUCT(a INTEGER, b VARCHAR[])",
        {"{a: 1, b: ['x', NULL]}": {"a": 1, "b": ["x", None]}, "{a: 2, b: []}": {"a": 2, "b": []}},
    ),
    Case("TUPLE(INTEGER, VARCHAR)", {"(1, 'x')": {"element1": 1, "element2": "x"}}),
    Case("MAP(VARCHAR, INTEGER)", {"MAP {}": {}, "MAP {'a': 1, 'b': NULL}": {"a": 1, "b": None}}),
    Case("UNION(name VARCHAR, age SMALLINT)", {"'Frank'": "Frank", "5::SMALLINT": 5}),
    Case(
        "MAP(UUID, STRUCT(e ENUM('a', 'b')[], u UINTEGER[1], b BIT))",
        {
            f"MAP {{'{UUID}': {{e: ['b', 'a'], u: [4294967295], b: '101'}}}}": {
                UUID: {"e": ["b", "a"], "u": [2**32 - 1], "b": "101"}
            }
        },
        "of converted types",
    ),
]

TYPES = SCALARS + NESTED
