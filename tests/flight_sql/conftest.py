"""One gateway and one process of each language serve all of these tests."""

from contextlib import contextmanager, suppress

import pytest

from clients.base import DriverError
from harness import Gateway, relay_to


@contextmanager
def embedded(folders):
    gateway = Gateway(folders.mktemp("embedded"), env={"TZ": "UTC"})
    try:
        yield gateway
    finally:
        gateway.close()


@contextmanager
def relayed(folders):
    with embedded(folders) as upstream:
        gateway = Gateway(folders.mktemp("relay"), relay_to(upstream))
        try:
            yield gateway
            upstream.assert_nothing_held()
        finally:
            gateway.close()


# The gateways under test. Each has DuckDB's dialect, and the harness's users.
SUBJECTS = {"embedded": embedded, "relayed": relayed}

LEFTOVERS = """
    SELECT format('DROP {} "{}"."{}"', kind, schema_name, replace(name, '"', '""')) FROM (
        SELECT 'TABLE', schema_name, table_name, table_oid FROM duckdb_tables()
        UNION ALL SELECT 'VIEW', schema_name, view_name, view_oid FROM duckdb_views() WHERE NOT internal
        UNION ALL SELECT 'SEQUENCE', schema_name, sequence_name, sequence_oid FROM duckdb_sequences()
    ) t(kind, schema_name, name, oid) ORDER BY oid DESC
"""


@pytest.fixture(scope="session", params=SUBJECTS)
def subject(request, tmp_path_factory):
    with SUBJECTS[request.param](tmp_path_factory) as gateway:
        yield gateway
        assert "panicked at" not in gateway.log


@pytest.fixture
def gateway(subject):
    """The gateway under test, with no tables. Afterwards it must hold nothing."""
    yield subject
    with subject.flight("admin") as admin:
        # Most drivers leave their session open.
        own = admin.id()
        for session in set(admin.table("SHOW PROCESSLIST")["Id"].to_pylist()) - {own}:
            with suppress(KeyError):  # It has ended by itself.
                admin.update(f"KILL {session}")
        for (drop,) in admin.rows(LEFTOVERS):
            admin.update(drop)
    subject.assert_nothing_held()


@pytest.fixture
def flight(gateway):
    return gateway.flight("ana")


@pytest.fixture
def observer(gateway):
    """Another user's session, which sees only what is committed."""
    return gateway.flight("bob")


@pytest.fixture
def adbc(gateway):
    with gateway.adbc("ana") as connection:
        yield connection


@pytest.fixture
def connect(drivers, gateway, client):
    """Connects the client that the test is parametrized with."""
    opened = []

    def connect(user="ana"):
        opened.append(drivers.connect(client, gateway, user))
        return opened[-1]

    yield connect
    for connection in opened:
        try:
            connection.close()
        except DriverError as error:
            # That version never frees the parameters that it binds.
            if client != "JDBC 15" or "Memory was leaked" not in str(error):
                raise


@pytest.fixture
def connection(connect):
    return connect()


@pytest.fixture
def shop(observer):
    """Tables with keys of two columns, a view, a comment, and two names that differ only at a wildcard."""
    observer.update("""
        CREATE TABLE customer (region VARCHAR, id INTEGER, name VARCHAR NOT NULL, PRIMARY KEY (id, region));
        CREATE TABLE order_line (
            id BIGINT PRIMARY KEY, region VARCHAR, customer INTEGER, price DECIMAL(9, 2), at_time TIMESTAMP,
            FOREIGN KEY (customer, region) REFERENCES customer (id, region));
        CREATE TABLE "order line" (note UUID, mood ENUM('sad', 'glad'), size UINTEGER);
        CREATE VIEW totals AS SELECT customer, sum(price) AS total FROM order_line GROUP BY ALL;
        COMMENT ON COLUMN order_line.price IS 'in euros';
        INSERT INTO customer VALUES ('north', 1, 'Ada');
        INSERT INTO order_line VALUES (10, 'north', 1, 12.50, '2024-02-29 12:00:00');
    """)
