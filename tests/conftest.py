from contextlib import contextmanager
from functools import partial

import pytest

pytest.register_assert_rewrite("harness")

# The harness's asserts are rewritten only if it is imported after that line.
from clients import official  # noqa: E402
from clients.drivers import Drivers  # noqa: E402
from harness import Gateway  # noqa: E402
from harness.postgres import Database, Postgres  # noqa: E402
from harness.sail import running_sail  # noqa: E402


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A folder's tests share servers and their tables, so one worker runs them, in order."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group(item.path.parent.name))


@contextmanager
def gateways(folders):
    started = []

    def start(config=None, *, folder=None, **options):
        started.append(Gateway(folder or folders.mktemp("gateway"), config, **options))
        return started[-1]

    yield start
    for gateway in reversed(started):
        gateway.close()
        print(gateway.log[-8000:])  # pytest shows it when the test fails
    assert not [gateway.log for gateway in started if "panicked at" in gateway.log]


@pytest.fixture
def start(tmp_path_factory):
    """Starts gateways, each in a folder of its own unless given one, and stops them after the test."""
    with gateways(tmp_path_factory) as start:
        yield start


@pytest.fixture
def gateway(start):
    return start()


@pytest.fixture(scope="module")
def shared_gateway(tmp_path_factory):
    """One gateway for all the tests of a file."""
    with gateways(tmp_path_factory) as start:
        yield start()


@pytest.fixture(scope="session")
def postgres_server():
    with Postgres() as server:
        yield server


@pytest.fixture
def postgres(postgres_server):
    """An empty PostgreSQL database."""
    with Database(postgres_server) as database:
        yield database


@pytest.fixture(scope="module")
def sail(tmp_path_factory):
    """The settings of a backend that is a running Sail cluster."""
    with running_sail(tmp_path_factory.mktemp("sail")) as backend:
        yield backend


@pytest.fixture(scope="session")
def drivers():
    with Drivers() as drivers:
        yield drivers


@pytest.fixture(params=["ADBC", "JDBC"])
def connect(request, drivers):
    """Runs the test once with each official driver: `connect(gateway, user)`."""
    return official.adbc if request.param == "ADBC" else partial(official.jdbc, drivers.jvm("JDBC"))
