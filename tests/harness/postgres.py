"""A PostgreSQL server of the tests' own, and the ADBC drivers' libraries."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from importlib.resources import files
from pathlib import Path
from urllib.parse import quote

import adbc_driver_postgresql.dbapi

from .gateway import rows
from .support import require_tool, wait_until

# Each holds characters that a URI has to escape.
PASSWORDS = {role: f"{role}Secret &?@/%" for role in ("tests", "service", "readonly")}


def adbc_driver(name):
    return str(files(f"adbc_driver_{name}") / f"libadbc_driver_{name}.so")


def program(name):
    """Debian keeps the server's programs off the path."""
    found = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    return found[-1] if found else require_tool(name, "apt-get install postgresql")


class Postgres:
    """Listens on loopback only. `service` may write, `readonly` may read, and `tests` is the superuser."""

    def __init__(self):
        # The server refuses to run as root, and another user cannot enter pytest's folders.
        self._as_owner = {"user": "nobody", "cwd": "/"} if os.geteuid() == 0 else {}
        initdb = program("initdb")
        self.folder = Path(tempfile.mkdtemp(prefix="flightgate-postgres-"))
        (self.folder / "password").write_text(PASSWORDS["tests"])
        if self._as_owner:
            shutil.chown(self.folder, "nobody")
        # SCRAM would cost each login several milliseconds.
        options = ["--username=tests", "--auth=password", f"--pwfile={self.folder}/password", "--no-sync"]
        subprocess.run(
            [initdb, *options, "--encoding=UTF8", "--locale=C", self.folder / "data"],
            check=True,
            capture_output=True,
            **self._as_owner,
        )
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.start()
        with self.connect("postgres") as admin:
            for role in ("service", "readonly"):
                execute(admin, f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORDS[role]}'")
            execute(admin, "GRANT pg_read_all_data TO readonly")
            execute(admin, f"CREATE DATABASE {Database.name} OWNER service")

    def start(self):
        settings = [
            "listen_addresses=127.0.0.1",
            f"port={self.port}",
            "unix_socket_directories=",
            "fsync=off",
        ]
        self.process = subprocess.Popen(
            [program("postgres"), "-D", self.folder / "data", *(f"--{setting}" for setting in settings)],
            stderr=subprocess.DEVNULL,
            **self._as_owner,
        )
        lock = self.folder / "data" / "postmaster.pid"
        wait_until(lambda: lock.exists() and "ready" in lock.read_text(), timeout=60)

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        self.process.wait(timeout=60)

    def uri(self, database, role):
        return f"postgresql://{role}:{quote(PASSWORDS[role], safe='')}@127.0.0.1:{self.port}/{database}"

    def connect(self, database, role="tests"):
        return adbc_driver_postgresql.dbapi.connect(self.uri(database, role), autocommit=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)


def execute(connection, sql):
    """Runs statements that give no rows."""
    with connection.cursor() as cursor:
        cursor.executescript(sql)


class Database:
    """The server's database, emptied, and a direct connection to it."""

    name = "shop"

    def __init__(self, server):
        self.server = server
        self.direct = server.connect(self.name)
        self.end_sessions()
        execute(self.direct, "DROP OWNED BY service CASCADE")

    def backend(self, **changes):
        """The settings of a backend that serves this database."""
        return {
            "kind": "adbc",
            "driver": adbc_driver("postgresql"),
            "uri": self.server.uri(self.name, "service"),
            "roles": {"reader": {"username": "readonly", "password": PASSWORDS["readonly"]}},
        } | changes

    def execute(self, sql):
        execute(self.direct, f"SET ROLE service; {sql}; RESET ROLE")

    def rows(self, sql):
        return rows(self.direct, sql)

    def sessions(self):
        """The state and the latest query of each session but the direct one."""
        return self.rows(
            "SELECT state, query FROM pg_stat_activity WHERE datname = current_database()"
            " AND backend_type = 'client backend' AND pid <> pg_backend_pid()"
        )

    def running(self):
        return [query for state, query in self.sessions() if state == "active"]

    def end_sessions(self):
        self.rows(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity"
            " WHERE datname = current_database() AND pid <> pg_backend_pid()"
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.direct.close()
