"""What an operator does to a gateway, and sees of it."""

import http.client
import json
import threading
from contextlib import contextmanager

import psutil
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from harness import in_background, wait_until

AUDIT = {"log": {"audit_file": "audit.jsonl"}}


def local(**settings):
    return {"backends": {"local": settings}}


def with_backend(name, users=("ana",), **settings):
    """The changes that add an embedded backend, and grant it to these users."""
    backend = {"kind": "duckdb", "path": f"{name}.duckdb"} | settings
    everybody = ("admin", "ana", "bob", "rita")
    grants = {user: {"backends": ["local", name] if user in users else ["local"]} for user in everybody}
    return {"backends": {name: backend}, "users": grants}


def reload(gateway, config=None):
    gateway.rewrite(config)
    return gateway.cli("reload").stdout


def refused_reload(gateway, config):
    gateway.rewrite(config)
    done = gateway.cli("reload", check=False)
    assert done.returncode == 1
    return done.stderr


def backend(gateway, name="local"):
    return next(backend for backend in gateway.status()["backends"] if backend["name"] == name)


def wait_until_queued(gateway, count):
    wait_until(lambda: backend(gateway)["queued"] == count)


def usage(gateway):
    return json.loads(gateway.cli("usage", "--json").stdout)


def get(gateway, path, headers=None):
    """Returns the status, the headers and the text of a page at the admin address."""
    connection = http.client.HTTPConnection("127.0.0.1", gateway.admin_port, timeout=10)
    try:
        connection.request("GET", path, headers=headers or {})
        response = connection.getresponse()
        return response.status, response.headers, response.read().decode()
    finally:
        connection.close()


def samples(gateway):
    families = text_string_to_metric_families(get(gateway, "/metrics")[2])
    return [sample for family in families for sample in family.samples]


def metric(gateway, name, **labels):
    """The sum of the series that have these labels. There must be one."""
    named = [sample for sample in samples(gateway) if sample.name == f"flightgate_{name}"]
    values = [sample.value for sample in named if labels.items() <= sample.labels.items()]
    assert values
    return sum(values)


def records(file):
    text = file.read_text()
    return [json.loads(line) for line in text[: text.rfind("\n") + 1].splitlines()]


def open_files(gateway, word):
    return [file.path for file in psutil.Process(gateway.pid).open_files() if word in file.path]


@contextmanager
def meanwhile(*steps):
    """Repeats each step in a thread of its own until the block ends. A step that fails fails the test."""
    done, rounds = threading.Event(), [0] * len(steps)

    def repeat(index):
        while not done.is_set():
            steps[index]()
            rounds[index] += 1

    loops = [in_background(repeat, index) for index in range(len(steps))]
    try:
        wait_until(lambda: all(rounds) or any(loop.done() for loop in loops))
        yield rounds
    finally:
        done.set()
        for loop in loops:
            loop.result(timeout=30)
