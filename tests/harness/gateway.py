"""The real binary as a child process."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import adbc_driver_flightsql.dbapi
import psutil
import tomli_w

from .flight import Flight
from .support import wait_until

ROOT = Path(__file__).parents[2]
BINARY = Path(os.environ.get("FLIGHTGATE_BIN", ROOT / "target/release/flightgate")).absolute()
ROLES = {"admin": "admin", "ana": "writer", "bob": "writer", "rita": "reader"}
DEFAULTS = {
    "listen": {"flight": "127.0.0.1:0", "admin": "127.0.0.1:0"},
    "backends": {"local": {"kind": "duckdb", "path": "local.duckdb", "allowed_paths": ["data"]}},
    "users": {
        user: {"role": role, "password_env": f"{user.upper()}_PASSWORD"} for user, role in ROLES.items()
    },
}

# A port that is ours and refuses connections, so that no command falls back on a real gateway's address.
NOBODY_LISTENS = socket.socket()
NOBODY_LISTENS.bind(("127.0.0.1", 0))


def password(user):
    return f"{user}-opens-sesame"


def merge(base, changes):
    """Merges nested dicts. None removes a key."""
    merged = dict(base)
    for key, value in changes.items():
        merged[key] = merge(base.get(key, {}), value) if isinstance(value, dict) else value
    return {key: value for key, value in merged.items() if value is not None}


def configuration(changes=None):
    """The text of the default configuration file, with these changes."""
    return tomli_w.dumps(merge(DEFAULTS, changes or {}))


def relay_to(*upstreams, **settings):
    """The changes that put gateways behind the backend `local`, with an account there for each role."""
    accounts = {user: {"username": user, "password": password(user)} for user in ROLES}
    backend = {"kind": "flight", "urls": [upstream.flight_url for upstream in upstreams], **accounts["ana"]}
    backend |= {"roles": {"admin": accounts["admin"], "reader": accounts["rita"]}}
    return {"backends": {"local": merge(backend, settings) | {"path": None, "allowed_paths": None}}}


def environment(changes):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("FLIGHTGATE_")}
    passwords = {f"{user.upper()}_PASSWORD": password(user) for user in ROLES}
    nobody = f"http://127.0.0.1:{NOBODY_LISTENS.getsockname()[1]}"
    addresses = {"FLIGHTGATE_ADMIN": nobody, "FLIGHTGATE_URL": nobody}
    return merge(inherited | passwords | addresses, changes or {})


def run(*args, folder, env=None, stdin="", check=True):
    """Runs a command of the binary to its end, with no terminal to prompt on."""
    done = subprocess.run(
        [BINARY, *map(str, args)],
        cwd=folder,
        env=environment(env),
        input=stdin,
        capture_output=True,
        text=True,
        timeout=60,
        start_new_session=True,
    )
    assert done.returncode == 0 or not check, done.stderr
    return done


def rows(connection, sql, parameters=None):
    """Runs a statement on a DB-API connection and fetches its rows."""
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters)
        return cursor.fetchall()


class Gateway:
    """`flightgate serve` in a folder, ready for clients.

    `config` is merged over DEFAULTS into flightgate.toml. With `args`, they follow `serve` and no file is
    written. `env` is added to the environment of the server and of `cli`.
    """

    def __init__(self, folder, config=None, *, env=None, args=None):
        self.folder = Path(folder)
        self.config_file = self.folder / "flightgate.toml"
        self.env = env or {}
        self.clients = []
        if args is None:
            (self.folder / "data").mkdir(parents=True, exist_ok=True)
            self.rewrite(config)
            args = ["--config", self.config_file]
        self._stdout, self._stderr = (tempfile.NamedTemporaryFile() for _ in range(2))  # noqa: SIM115
        self.process = subprocess.Popen(
            [BINARY, "serve", *args],
            cwd=self.folder,
            env=environment(self.env),
            stdin=subprocess.DEVNULL,
            stdout=self._stdout,
            stderr=self._stderr,
        )
        self.pid = self.process.pid
        try:
            wait_until(lambda: "Ready." in self.stdout or self.process.poll() is not None, timeout=60)
            assert self.process.poll() is None, self.log
        except BaseException:
            self.process.kill()
            raise
        self.flight_url, self.flight_port = self._address("Flight SQL")
        self.admin_url, self.admin_port = self._address("Admin")
        self.mysql_url, self.mysql_port = self._address("MySQL")

    def _address(self, door):
        found = re.search(rf"^{door} +(\S+:(\d+))$", self.stdout, re.MULTILINE)
        return (found[1], int(found[2])) if found else (None, None)

    @property
    def stdout(self):
        return Path(self._stdout.name).read_text()

    @property
    def log(self):
        return Path(self._stderr.name).read_text()

    @property
    def memory(self):
        return psutil.Process(self.pid).memory_info().rss

    @property
    def peak_memory(self):
        return int(Path(f"/proc/{self.pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024

    def wait_for_log(self, text, count=1):
        """Returns the log once it has `text` that often. A line is written after the call that caused it."""
        return wait_until(lambda: (log := self.log).count(text) >= count and log)

    def rewrite(self, config):
        """Replaces the configuration file by the defaults with these changes. It does not reload."""
        self.config_file.write_text(configuration(config))

    def adbc(self, user, *, db_kwargs=None, autocommit=True, **options):
        login = {"username": user, "password": password(user)} if user else {}
        connection = adbc_driver_flightsql.dbapi.connect(
            self.flight_url, db_kwargs=login | (db_kwargs or {}), autocommit=autocommit, **options
        )
        self.clients.append(connection)
        return connection

    def flight(self, user=None, **options):
        """A raw client, logged in if given a user. Leaving its `with` block closes the session."""
        client = Flight(self.flight_url, **options)
        self.clients.append(client.client)
        return client.login(user, password(user)) if user else client

    def cli(self, *args, user="admin", env=None, **options):
        """Runs an operator's command against this gateway. It must succeed, unless `check=False`."""
        login = {
            "FLIGHTGATE_ADMIN": self.admin_url,
            "FLIGHTGATE_URL": self.flight_url,
            "FLIGHTGATE_USER": user,
            "FLIGHTGATE_PASSWORD": password(user),
        }
        return run(*args, folder=self.folder, env=login | self.env | (env or {}), **options)

    def sessions(self):
        return json.loads(self.cli("sessions", "--json").stdout)

    def session(self, session_id):
        """That session's listing, or None once it has ended."""
        return next((session for session in self.sessions() if session["id"] == session_id), None)

    def wait_until_running(self, session_id):
        """Returns the session's listing once it shows a statement."""
        return wait_until(lambda: (session := self.session(session_id))["command"] == "Query" and session)

    def assert_engine_stops(self, timeout=2):
        """Waits for the process to stop using the processor."""
        process = psutil.Process(self.pid)
        wait_until(lambda: process.cpu_percent(interval=0.2) < 6, timeout)

    def status(self):
        return json.loads(self.cli("status", "--json").stdout)

    def assert_nothing_held(self, timeout=10):
        """Teardown may outlast the call that began it, so this waits for it."""
        deadline = time.monotonic() + timeout
        while True:
            status = self.status()
            counts = status["held"] | {key: status[key] for key in ("sessions", "flight_sessions")}
            counts |= {f"sessions of {user['name']}": user["sessions"] for user in status["users"]}
            held = {name: count for name, count in counts.items() if count != 0}
            if not held or time.monotonic() > deadline:
                break
            time.sleep(0.05)
        assert held == {}

    @contextlib.contextmanager
    def frozen(self):
        """It answers nothing meanwhile, though its connections stay open."""
        self.process.send_signal(signal.SIGSTOP)
        try:
            # The signal reaches its threads one by one.
            os.waitid(os.P_PID, self.pid, os.WSTOPPED)
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def stop(self):
        """Sends SIGTERM and returns the exit code."""
        self.process.terminate()
        return self.process.wait(timeout=60)

    def close(self):
        """Ends the process whatever its state, and then the clients that a test left open."""
        self.process.kill()
        self.process.wait()
        for client in self.clients:
            with contextlib.suppress(Exception):
                client.close()
