"""Any JDBC driver, in a real JVM.

with Jdbc([FLIGHT_SQL]) as jvm, jvm.connect(url, user="ana", password="secret") as connection:
    connection.query("SELECT ? + 1", (41,))
    connection.java.getMetaData().getTables(None, None, "%", None).rows()
"""

import os
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from clients.base import Connection, Row
from clients.bridge import HERE, TARGET, Bridge, installing
from clients.values import to_wire

FLIGHT_SQL = "org.apache.arrow:flight-sql-jdbc-driver:19.0.0"
FLIGHT_SQL_15 = "org.apache.arrow:flight-sql-jdbc-driver:15.0.2"
HIKARI = ["com.zaxxer:HikariCP:7.1.0", "org.slf4j:slf4j-api:2.0.20", "org.slf4j:slf4j-nop:2.0.20"]
GSON = "com.google.code.gson:gson:2.15.0"
FORMATTER = "com.google.googlejavaformat:google-java-format:2.0.0:jar:all-deps"
DRIVER_OPTIONS = ["--add-opens=java.base/java.nio=ALL-UNNAMED", "--sun-misc-unsafe-memory-access=allow"]
JAVA = ["java", *DRIVER_OPTIONS, "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]


def jar(coordinates: str) -> Path:
    """The file of `group:artifact:version[:jar:classifier]`, fetched once by Maven."""
    parts = coordinates.split(":")
    path = TARGET / "jars" / ("-".join(parts[1:3] + parts[4:]) + ".jar")
    with installing():
        if not path.exists():
            options = [f"-Dartifact={coordinates}", f"-DoutputDirectory={path.parent}"]
            fetched = subprocess.run(
                ["mvn", "-B", "dependency:copy", *options], capture_output=True, text=True
            )
            assert fetched.returncode == 0, fetched.stdout
    return path


class Java:
    """An object or a class in the JVM. Its attributes are its public methods, and `new` a constructor."""

    def __init__(self, bridge: Bridge, target: int | str) -> None:
        self._bridge = bridge
        self._target = target

    def __getattr__(self, method: str) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            sent = [
                {"object": each._target} if isinstance(each, Java) else to_wire(each) for each in arguments
            ]
            match self._bridge.request("call", target=self._target, method=method, arguments=sent):
                case {"object": int(handle)}:
                    return Java(self._bridge, handle)
                case value:
                    return value

        return call

    def rows(self, limit: int = 2**31 - 1) -> list[Row]:
        """Reads a ResultSet's next rows with `getObject`."""
        return [tuple(row) for row in self._bridge.request("rows", target=self._target, limit=limit)]

    def drain(self) -> int:
        """Reads a ResultSet to its end, keeps nothing, and returns the number of rows."""
        return int(self._bridge.request("drain", target=self._target))

    def batch(self, rows: Sequence[Row]) -> list[int]:
        """Adds the rows to a PreparedStatement's batch, and executes it."""
        sent = [list(map(to_wire, row)) for row in rows]
        return list(self._bridge.request("batch", target=self._target, rows=sent))

    def records(self) -> list[dict[str, Any]]:
        """Reads a ResultSet by column label, and closes it."""
        columns = self.getMetaData()
        labels = [columns.getColumnLabel(index + 1) for index in range(columns.getColumnCount())]
        with self:
            return [dict(zip(labels, row, strict=True)) for row in self.rows()]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class JdbcConnection(Connection):
    """Uses a `Statement`, or a `PreparedStatement` when there are parameters."""

    def __init__(self, java: Java) -> None:
        self.java = java
        self._running: Java | None = None

    def query(self, sql: str, parameters: Row = ()) -> list[Row]:
        with self._run("executeQuery", sql, parameters) as result:
            return list(result.rows())

    def count(self, sql: str) -> int:
        """Reads a result of any size, and returns the number of its rows."""
        with self._run("executeQuery", sql, ()) as result:
            return int(result.drain())

    def execute(self, sql: str, parameters: Row = ()) -> int:
        with self._run("executeUpdate", sql, parameters) as changed:
            return int(changed)

    def executemany(self, sql: str, rows: Sequence[Row]) -> int:
        with self.java.prepareStatement(sql) as statement:
            return sum(statement.batch(rows))

    def cancel(self) -> None:
        """Cancels the statement that another thread is waiting for."""
        assert self._running, "no statement has run"
        self._running.cancel()

    def close(self) -> None:
        self.java.close()

    @contextmanager
    def _run(self, method: str, sql: str, parameters: Row) -> Iterator[Any]:
        with self.java.prepareStatement(sql) if parameters else self.java.createStatement() as statement:
            self._running = statement
            bind(statement, parameters)
            yield getattr(statement, method)(*([] if parameters else [sql]))


def bind(statement: Java, parameters: Row) -> None:
    for index, value in enumerate(parameters, start=1):
        statement.setObject(index, value)


class Jdbc:
    """A long-lived JVM whose class path holds the given jars: Maven coordinates, or files."""

    def __init__(self, classpath: Sequence[str | Path]) -> None:
        jars = os.pathsep.join(
            str(jar(each) if isinstance(each, str) else each) for each in [GSON, *classpath]
        )
        self._bridge = Bridge([*JAVA, "-Duser.timezone=UTC", "-cp", jars, HERE / "java" / "Bridge.java"])

    def type(self, name: str) -> Java:
        return Java(self._bridge, name)

    def connect(self, url: str, **properties: str) -> JdbcConnection:
        settings = self.type("java.util.Properties").new()
        for key, value in properties.items():
            settings.setProperty(key, value)
        return JdbcConnection(self.type("java.sql.DriverManager").getConnection(url, settings))

    def methods(self, interface: str) -> list[tuple[str, list[str]]]:
        """Each method that an interface declares, with the simple names of its parameters' types."""
        return [(name, types) for name, *types in self._bridge.request("methods", target=interface)]

    def close(self) -> None:
        self._bridge.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
