import pytest

from harness import Gateway, relay_to
from harness.postgres import Database, adbc_driver
from mysql.support import MysqlDrivers, connect, with_mysql

# No test may depend on the gateway's own time zone.
ENVIRONMENT = {"TZ": "Asia/Kolkata"}


@pytest.fixture(scope="session")
def drivers():
    with MysqlDrivers() as drivers:
        yield drivers


@pytest.fixture
def serve(start):
    """Starts a gateway with a MySQL door. Once its clients have left, it may hold nothing."""
    started = []

    def serve(changes=None, **options):
        started.append(start(with_mysql(changes), **{"env": ENVIRONMENT} | options))
        return started[-1]

    yield serve
    for gateway in started:
        release(gateway)


def release(gateway):
    while gateway.clients:
        client = gateway.clients.pop()
        if getattr(client, "open", True):
            client.close()
    gateway.assert_nothing_held()
    assert "panicked at" not in gateway.log


@pytest.fixture(scope="session")
def served(tmp_path_factory, postgres_server):
    """One gateway with a backend of each kind. `local` is the default."""
    upstream = Gateway(tmp_path_factory.mktemp("upstream"), env={"TZ": "UTC"})
    with Database(postgres_server) as database:
        orders = database.backend(session_sql="SET TIME ZONE 'Asia/Tokyo'")
    backends = {
        "orders": orders,
        "relay": relay_to(upstream)["backends"]["local"],
        "notes": {"kind": "adbc", "driver": adbc_driver("sqlite"), "uri": str(upstream.folder / "notes.db")},
    }
    users = {user: {"backends": ["local", *backends]} for user in ("admin", "ana", "bob")}
    users["rita"] = {"backends": ["local"]}
    config = with_mysql({"backends": backends, "users": users})
    gateway = Gateway(tmp_path_factory.mktemp("mysql"), config, env=ENVIRONMENT)
    yield gateway
    gateway.close()
    upstream.close()


@pytest.fixture
def gateway(served):
    yield served
    release(served)


@pytest.fixture
def ana(gateway):
    return connect(gateway)


@pytest.fixture(params=["local", "orders", "relay", "notes"])
def backend(request):
    return request.param


@pytest.fixture
def table(gateway, backend):
    """Makes the table `t` of these columns on the backend, and drops it afterwards."""
    with connect(gateway, "bob", database=backend) as bob, bob.cursor() as cursor:
        yield lambda columns: cursor.execute(f"CREATE TABLE t ({columns})")
        cursor.execute("DROP TABLE IF EXISTS t")
