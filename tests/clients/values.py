"""One Python form for each value, whichever driver read it.

Dates and times have Python's own types wherever those hold them exactly. Instants are in UTC, with no zone.
"""

import datetime as dt
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

EPOCH = dt.datetime(1970, 1, 1)
MICROSECOND = dt.timedelta(microseconds=1)


@dataclass(frozen=True)
class Date:
    """A date beyond Python's years, in days since 1970."""

    days: int


@dataclass(frozen=True)
class Time:
    """A time of day that Python cannot hold, in nanoseconds since midnight."""

    nanos: int


@dataclass(frozen=True)
class Timestamp:
    """A timestamp that Python cannot hold, in nanoseconds since 1970."""

    nanos: int


@dataclass(frozen=True)
class Interval:
    months: int
    days: int
    nanos: int


def date(days: int) -> dt.date | Date:
    try:
        return EPOCH.date() + dt.timedelta(days=days)
    except OverflowError:
        return Date(days)


def time(nanos: int) -> dt.time | Time:
    moment = timestamp(nanos)
    return moment.time() if isinstance(moment, dt.datetime) and moment.date() == EPOCH.date() else Time(nanos)


def timestamp(nanos: int) -> dt.datetime | Timestamp:
    try:
        return Timestamp(nanos) if nanos % 1000 else EPOCH + nanos // 1000 * MICROSECOND
    except OverflowError:
        return Timestamp(nanos)


def to_wire(value: Any) -> Any:
    """Tags the values that JSON has no exact form for, as the Java and Go bridges do."""
    match value:
        case float():
            return {"float": repr(value).replace("inf", "Infinity").replace("nan", "NaN")}
        case Decimal():
            return {"decimal": str(value)}
        case bytes():
            return {"bytes": value.hex()}
        case dt.datetime():
            return {"timestamp": [(value - EPOCH) // dt.timedelta(seconds=1), value.microsecond * 1000]}
        case dt.date():
            return {"date": (value - EPOCH.date()).days}
        case dt.time():
            return {"time": (dt.datetime.combine(EPOCH, value) - EPOCH) // MICROSECOND * 1000}
        case list() | tuple():
            return [to_wire(item) for item in value]
    return value


def from_wire(tagged: dict[str, Any]) -> Any:
    """The reverse of `to_wire`, as a hook for `json.loads`."""
    match tagged:
        case {"float": text}:
            return float(text)
        case {"decimal": text}:
            return Decimal(text)
        case {"bytes": text}:
            return bytes.fromhex(text)
        case {"timestamp": [seconds, nanos]}:
            return timestamp(seconds * 10**9 + nanos)
        case {"date": days}:
            return date(days)
        case {"time": nanos}:
            return time(nanos)
        case {"interval": [months, days, seconds, nanos]}:
            return Interval(months, days, seconds * 10**9 + nanos)
        case {"map": entries}:
            return dict(entries)
    return tagged
