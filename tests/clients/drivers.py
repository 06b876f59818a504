"""The Flight SQL clients by name, and how each one connects to a gateway."""

import os
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from clients import jdbc
from clients.base import Connection
from clients.golang import Go
from clients.python import Adbc, Pandas, Polars, Pyarrow
from clients.rust import RustConnection
from harness import BINARY, Gateway, password, require_tool

CLIENTS = ["ADBC", "pandas", "Polars", "JDBC", "JDBC 15", "Go", "pyarrow", "Rust"]
JDBC_JARS = {"JDBC": jdbc.FLIGHT_SQL, "JDBC 15": jdbc.FLIGHT_SQL_15}


def jdbc_url(gateway: Gateway) -> str:
    return f"jdbc:arrow-flight-sql://127.0.0.1:{gateway.flight_port}?useEncryption=false"


def rust_example() -> Path:
    return Path(require_tool(os.fspath(BINARY.parent / "examples/query"), "cargo build --release --examples"))


class Drivers(ExitStack):
    """Starts each language's process at first need, and keeps it until closed."""

    def __init__(self) -> None:
        super().__init__()
        self._jvms: dict[str, jdbc.Jdbc] = {}

    def connect(self, client: str, gateway: Gateway, user: str = "ana") -> Connection:
        address = f"127.0.0.1:{gateway.flight_port}"
        match client:
            case "JDBC" | "JDBC 15":
                return self.jvm(client).connect(jdbc_url(gateway), user=user, password=password(user))
            case "Go":
                return self.go.connect("flightsql", f"flightsql://{user}:{password(user)}@{address}")
            case "Rust":
                return RustConnection(rust_example(), f"http://{address}", user, password(user))
            case "pyarrow":
                return Pyarrow(gateway.flight(user))
        return {"ADBC": Adbc, "pandas": Pandas, "Polars": Polars}[client](gateway.adbc(user))

    def jvm(self, client: str) -> jdbc.Jdbc:
        if client not in self._jvms:
            require_tool("javac", "install Java 25")
            require_tool("mvn", "apt-get install maven")
            self._jvms[client] = self.enter_context(jdbc.Jdbc([JDBC_JARS[client], *jdbc.HIKARI]))
        return self._jvms[client]

    @cached_property
    def go(self) -> Go:
        require_tool("go", "https://go.dev/doc/install")
        go = Go()
        self.callback(go.close)
        return go
