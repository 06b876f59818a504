"""Any Go `database/sql` driver that `go/main.go` imports."""

import subprocess
from typing import Any

from clients.base import Connection, Row
from clients.bridge import HERE, TARGET, Bridge, installing
from clients.values import to_wire


class GoConnection(Connection):
    """Dates and times come back as timestamps, since Go has one type for all three."""

    def __init__(self, bridge: Bridge, driver: str, dsn: str) -> None:
        self._bridge = bridge
        self._handle = bridge.request("open", driver=driver, dsn=dsn)

    def query(self, sql: str, parameters: Row = (), timeout: float = 0) -> list[Row]:
        return [
            tuple(row)
            for row in self._call("query", sql=sql, parameters=to_wire(parameters), timeout=timeout)
        ]

    def execute(self, sql: str, parameters: Row = ()) -> int:
        return int(self._call("execute", sql=sql, parameters=to_wire(parameters)))

    def begin(self) -> None:
        self._call("begin")

    def commit(self) -> None:
        self._call("commit")

    def rollback(self) -> None:
        self._call("rollback")

    def close(self) -> None:
        self._call("close")

    def _call(self, op: str, **fields: Any) -> Any:
        return self._bridge.request(op, connection=self._handle, **fields)


class Go:
    """A long-lived Go process."""

    def __init__(self) -> None:
        program = TARGET / "go" / "bridge"
        with installing():
            subprocess.run(["go", "build", "-o", program, "."], cwd=HERE / "go", check=True)
        self._bridge = Bridge([program])

    def connect(self, driver: str, dsn: str) -> GoConnection:
        return GoConnection(self._bridge, driver, dsn)

    def close(self) -> None:
        self._bridge.close()
