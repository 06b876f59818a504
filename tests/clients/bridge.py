"""Talks to a driver in another language's process, in lines of JSON."""

import fcntl
import itertools
import json
import subprocess
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from clients.base import DriverError
from clients.values import from_wire

HERE = Path(__file__).parent
TARGET = HERE.parents[1] / "target"
PATIENCE_SECONDS = 300


@contextmanager
def installing() -> Iterator[None]:
    """Keeps pytest's other workers from using a file under `TARGET` that is half written."""
    with (TARGET / "installing.lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


class Bridge:
    """Requests carry an id and may overlap, so one thread can cancel what another waits for."""

    def __init__(self, command: Sequence[str | Path]) -> None:
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._ids = itertools.count()
        self._waiting: dict[int, Future[Any]] = {}
        self._writing = threading.Lock()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def request(self, op: str, **fields: Any) -> Any:
        assert self._process.stdin
        reply: Future[Any] = Future()
        with self._writing:
            number = next(self._ids)
            self._waiting[number] = reply
            self._process.stdin.write(json.dumps({"id": number, "op": op, **fields}).encode() + b"\n")
            self._process.stdin.flush()
        return reply.result(PATIENCE_SECONDS)

    def close(self) -> None:
        self._process.kill()
        self._reader.join()
        self._process.communicate()

    def _read(self) -> None:
        assert self._process.stdout
        for line in self._process.stdout:
            message = json.loads(line, object_hook=from_wire)
            reply = self._waiting.pop(message["id"])
            if "error" in message:
                reply.set_exception(DriverError(message["error"]))
            else:
                reply.set_result(message.get("result"))
        for reply in list(self._waiting.values()):
            reply.set_exception(RuntimeError(f"{self._process.args!r} ended"))
