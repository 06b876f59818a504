"""arrow-flight's Rust client, through `examples/query.rs`."""

import json
import re
import subprocess
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np

from clients import values
from clients.base import Connection, DriverError, Row

SECOND = 10**9


class RustConnection(Connection):
    """The example takes no parameters, and sends writes down the query path."""

    def __init__(self, program: Path, url: str, user: str, password: str) -> None:
        self._process = subprocess.Popen(
            [program, url, user],
            env={"FLIGHTGATE_PASSWORD": password},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
        )

    def query(self, sql: str, parameters: Row = ()) -> list[Row]:
        assert not parameters
        print(sql, file=self._process.stdin, flush=True)
        result = json.loads(self._process.stdout.readline())
        if "error" in result:
            raise DriverError(result["error"])
        types = [column["type"] for column in result["columns"]]
        return [tuple(map(parse, types, row, strict=True)) for row in result["rows"]]

    def execute(self, sql: str, parameters: Row = ()) -> int:
        return sum(count for (count,) in self.query(sql, parameters))

    def close(self) -> None:
        self._process.communicate()


def parse(arrow_type: str, text: Any) -> Any:
    """Reads a value back from the text that arrow-cast gives it."""
    if not isinstance(text, str):
        return text
    match re.split(r"\d|\(", arrow_type)[0]:
        case "Boolean":
            return text == "true"
        case "Int":
            return int(text)
        case "Float":
            return float(np.float32(text) if arrow_type == "Float32" else text)
        case "Decimal":
            return Decimal(text)
        case "Binary":
            return bytes.fromhex(text)
        case "Date":
            return values.date(int(np.datetime64(text, "D").astype(int)))
        case "Time":
            return values.time(nanos(f"1970-01-01T{text}"))
        case "Timestamp":
            return values.timestamp(nanos(text))
        case "Interval":
            parts = {unit: Decimal(number) for number, unit in re.findall(r"(\S+) (\w+)", text)}
            mons, days, hours, mins, secs = (
                parts.get(unit, 0) for unit in ["mons", "days", "hours", "mins", "secs"]
            )
            return values.Interval(int(mons), int(days), int((hours * 3600 + mins * 60 + secs) * SECOND))
    return text


def nanos(text: str) -> int:
    whole, fraction, hours, minutes = re.fullmatch(
        r"(.+T[\d:]{8})(\.\d+)?(?:Z|([+-]\d+):(\d+))?", text
    ).groups("0")
    offset = int(hours) * 3600 + int(hours[0] + minutes) * 60
    return (int(np.datetime64(whole, "s").astype(int)) - offset) * SECOND + int(Decimal(fraction) * SECOND)
