"""Real remotes. The servers have `s.numbers` (1 to 3) and `s.endless`; two also have `s.stalled`."""

import sqlite3
from contextlib import closing, contextmanager

import pytest

from harness import ENDLESS, SLOW, Flight, Gateway, password, wait_until
from harness.postgres import Database, adbc_driver
from harness.sail import running_sail


class GatewayRemote:
    def __init__(self, gateway):
        self.gateway, self.admin = gateway, gateway.flight("admin")
        self.backend = {
            "kind": "flight",
            "urls": [gateway.flight_url],
            "username": "bob",
            "password": password("bob"),
            "roles": {"reader": {"username": "rita", "password": password("rita")}},
        }
        self.execute(f"""
            CREATE SCHEMA s; CREATE TABLE s.numbers AS FROM range(1, 4) AS t (i);
            CREATE VIEW s.endless AS {ENDLESS}; CREATE VIEW s.stalled (i) AS {SLOW}""")

    def execute(self, sql):
        self.admin.update(sql)

    def sessions(self):
        return [
            row for row in self.admin.table("SHOW FULL PROCESSLIST").to_pylist() if row["User"] != "admin"
        ]

    def running(self):
        return [row["Info"] for row in self.sessions() if row["Command"] == "Query"]


class PostgresRemote:
    def __init__(self, database):
        self.backend = database.backend()
        self.execute, self.sessions, self.running = database.execute, database.sessions, database.running
        self.end_sessions = database.end_sessions
        self.execute("""
            CREATE SCHEMA s; CREATE TABLE s.numbers AS SELECT generate_series(1, 3)::bigint AS i;
            CREATE VIEW s.endless AS SELECT generate_series(1, 1000000000000) AS i;
            CREATE VIEW s.stalled AS SELECT 1 AS i FROM pg_sleep(600)""")


class SailRemote:
    """It has no sessions to count, only jobs."""

    def __init__(self, backend):
        self.backend = backend | {"roles": {"reader": {}}}
        self.client = Flight(backend["urls"][0])
        for sql in [
            "CREATE DATABASE s",
            "CREATE VIEW s.numbers AS SELECT id AS i FROM range(1, 4)",
            "CREATE VIEW s.endless AS SELECT id AS i FROM range(0, 1000000000000, 1, 1)",
        ]:
            self.execute(sql)

    def execute(self, sql):
        self.client.table(sql)

    def sessions(self):
        return []

    def running(self):
        # One of them is this query.
        return self.client.rows("SELECT job_id FROM system.execution.jobs WHERE status = 'RUNNING'")[1:]


class SqliteRemote:
    sessions = running = staticmethod(list)

    def __init__(self, path):
        self.path = path
        self.backend = {"kind": "adbc", "driver": adbc_driver("sqlite"), "uri": f"file:{path}"}
        self.backend["roles"] = {"reader": {"uri": f"file:{path}?mode=ro"}}

    def execute(self, sql):
        with closing(sqlite3.connect(self.path)) as connection:
            connection.executescript(sql)


class Federation(Gateway):
    """A gateway on the embedded engine whose users, but for bob, are also granted these remotes."""

    def __init__(self, folder, remotes, settings=None):
        self.remotes = remotes
        backends = {name: remote.backend | (settings or {}) for name, remote in remotes.items()}
        users = {user: {"backends": ["local", *remotes]} for user in ("admin", "ana", "rita")}
        self.config = {
            "listen": {"mysql": "127.0.0.1:0"},
            "limits": {"drain_timeout": "100ms"},
            "backends": backends,
            "users": users | {"bob": {"backends": ["local"]}},
        }
        super().__init__(folder, self.config)

    def assert_remotes_are_clear(self):
        for remote in self.remotes.values():
            wait_until(lambda remote=remote: not remote.sessions() and not remote.running())


@contextmanager
def federation(folders, remotes, settings=None):
    gateway = Federation(folders.mktemp("federation"), remotes, settings)
    try:
        yield gateway
        gateway.assert_remotes_are_clear()
        if gateway.process.poll() is None:
            gateway.assert_nothing_held()
    finally:
        gateway.close()
    assert "panicked at" not in gateway.log


@pytest.fixture(scope="session")
def warehouse(tmp_path_factory):
    gateway = Gateway(tmp_path_factory.mktemp("warehouse"))
    try:
        yield GatewayRemote(gateway)
    finally:
        gateway.close()


@pytest.fixture(scope="module")
def orders(postgres_server):
    with Database(postgres_server) as database:
        yield PostgresRemote(database)


@pytest.fixture(scope="session")
def lake(tmp_path_factory):
    with running_sail(tmp_path_factory.mktemp("sail")) as backend:
        yield SailRemote(backend)


@pytest.fixture
def federate(tmp_path_factory):
    """`with federate(settings, name=remote)` gives a gateway, and then checks that nothing is held."""
    return lambda settings=None, **remotes: federation(tmp_path_factory, remotes, settings)


@pytest.fixture(scope="module")
def everything(tmp_path_factory, warehouse, orders, lake):
    """One gateway on all the remotes, for the tests of a file."""
    with federation(tmp_path_factory, {"warehouse": warehouse, "orders": orders, "lake": lake}) as gateway:
        yield gateway


@pytest.fixture
def ana(everything):
    with everything.flight("ana") as ana:
        yield ana


@pytest.fixture
def lite(tmp_path):
    return SqliteRemote(tmp_path / "lite.db")
