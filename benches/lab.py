"""Starts the servers that the rows compare, on loopback, and drives the load client."""

import contextlib
import json
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import adbc_driver_flightsql.dbapi as adbc
import psutil

from harness import Gateway, configuration, password, run, wait_until
from measure import Contender, Sample

USER = "ana"
YARDSTICKS = {"engine": "bare DuckDB server", "upstream": "no relay", "copy": "a plain TCP copy"}


@dataclass
class Server:
    """Anything that answers Flight SQL."""

    name: str
    port: int
    pid: int | None
    login: str = f"{USER}:{password(USER)}"
    certificate: Path | None = None
    host: str = "127.0.0.1"
    is_yardstick: bool = False

    def contender(self, run: Callable[[], Sample]) -> Contender:
        return Contender(self.name, run, self.pid, self.is_yardstick)

    def adbc(self) -> Any:
        user, _, secret = self.login.partition(":")
        return adbc.connect(
            f"grpc://{self.host}:{self.port}",
            db_kwargs={"username": user, "password": secret},
            autocommit=True,
        )


def peer(url: str) -> Server:
    """A server that is already running, from `grpc://user:password@host:port#name`."""
    parts = urlsplit(url)
    listeners = (found for found in psutil.net_connections("tcp") if found.status == psutil.CONN_LISTEN)
    pid = next((found.pid for found in listeners if found.laddr and found.laddr.port == parts.port), None)
    login = f"{parts.username}:{parts.password}"
    return Server(parts.fragment or "peer", parts.port or 0, pid, login, host=parts.hostname or "")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def tool(name: str, package: str) -> str:
    """Python's tools are in the benchmark's own environment, and Debian keeps servers in sbin."""
    found = shutil.which(name, path=f"{Path(sys.executable).parent}:/usr/sbin") or shutil.which(name)
    if not found:
        raise SystemExit(f"{name} is not installed; it is in the package {package}")
    return found


class Lab(contextlib.ExitStack):
    """What one group of rows has started. Leaving it stops all of that."""

    def __init__(self, programs: dict[str, str], peers: list[Server], seconds: float) -> None:
        super().__init__()
        self.programs, self.peers, self.seconds = programs, peers, seconds
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.sizes: dict[str, float] = {}

    def scratch(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))

    def spawn(self, command: list[Any], port: int | None = None) -> subprocess.Popen[bytes]:
        """Starts a server, and waits until it listens on `port`."""
        process = subprocess.Popen(
            list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        self.callback(process.wait)
        self.callback(process.terminate)
        if port:
            wait_until(lambda: is_listening(port), timeout=120)
        return process

    def helper(self, verb: str, *arguments: object, wait: bool = True) -> Server:
        """One of the benchmark's own servers. It is no rival, but a yardstick."""
        port = free_port()
        process = self.spawn([self.programs["servers"], verb, port, *arguments], port if wait else None)
        return Server(YARDSTICKS.get(verb, verb), port, process.pid, is_yardstick=True)

    def gateway(self, changes: dict[str, Any] | None = None, name: str = "Flightgate") -> tuple[Any, Server]:
        """With the defaults that users get, a hashed password included."""
        folder = self.scratch()
        (folder / "flightgate.toml").write_text(configuration(changes))
        run("user", "passwd", USER, "--password-stdin", folder=folder, stdin=password(USER))
        gateway = Gateway(folder, args=[])
        self.callback(gateway.close)
        return gateway, Server(name, gateway.flight_port, gateway.pid)

    def front(self, **backend: Any) -> tuple[Any, Server]:
        """A gateway whose one backend is an upstream."""
        return self.gateway({"backends": {"local": None, "upstream": backend}, "users": {"rita": None}})

    def roapi(self, tables: dict[str, Path], wait: bool = True) -> Server:
        """With its tables in memory and in large batches, which is its fastest."""
        port, config = free_port(), self.scratch() / "roapi.yml"
        flight = {"auth_basic": {"username": USER, "password": password(USER)}}
        memory = {"option": {"format": "parquet", "use_memory_table": True}, "batch_size": 32768}
        settings = {
            "addr": {"http": "127.0.0.1:0", "postgres": "127.0.0.1:0", "flight_sql": f"127.0.0.1:{port}"},
            "flight_sql_config": flight,
            "tables": [{"name": name, "uri": str(file), **memory} for name, file in tables.items()],
        }
        config.write_text(json.dumps(settings))
        process = self.spawn(
            ["env", "RUST_LOG=off", tool("roapi", "roapi"), "-c", config], port if wait else None
        )
        return Server("ROAPI", port, process.pid)

    def certificate(self) -> dict[str, Path]:
        folder = self.scratch()
        request = (
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out certificate"
            " -subj /CN=localhost -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE"
        )
        subprocess.run(
            [tool("openssl", "openssl"), *request.split()], cwd=folder, check=True, capture_output=True
        )
        return {name: folder / name for name in ("certificate", "key")}

    def command(self, verb: str, server: Server, **options: Any) -> list[str]:
        """The load client's command line."""
        target = {
            "address": f"{server.host}:{server.port}",
            "login": server.login,
            "certificate": server.certificate,
        }
        given = {name: value for name, value in (target | options).items() if value is not None}
        return [
            self.programs["load"],
            verb,
            *(f"--{name}" if value is True else f"--{name}={value}" for name, value in given.items()),
        ]

    def statements(self, server: Server, unit: str, **options: Any) -> Sample:
        command = self.command("statements", server, **({"seconds": self.seconds} | options))
        done = subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=600)
        found = json.loads(done.stdout)
        if unit == " GB/s":
            # Servers send the same rows in more or fewer bytes, so all are credited with the first one's.
            gigabytes = (
                self.sizes.setdefault(options["sql"], found["bytes"] / found["count"]) * found["count"] / 1e9
            )
            return Sample(gigabytes / found["seconds"], gigabytes)
        speed = {"/s": found["count"] / found["seconds"], "time": 1 / found["p50"], "p99": 1 / found["p99"]}[
            unit
        ]
        return Sample(speed, found["count"], found["p99"])

    def loaded(self, servers: list[Server], unit: str, **options: Any) -> list[Contender]:
        """Each server under the same load."""
        return [server.contender(partial(self.statements, server, unit, **options)) for server in servers]
