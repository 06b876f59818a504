"""Sail in cluster mode: a real distributed engine with no sessions, prepared statements or metadata calls."""

import pyarrow as pa
import pytest

from clients.base import DriverError
from clients.drivers import Drivers
from harness import Gateway, fails, pb, rows


@pytest.fixture(scope="module")
def gateway(sail, tmp_path_factory):
    gateway = Gateway(
        tmp_path_factory.mktemp("relay"), {"backends": {"local": sail}, "users": {"rita": None}}
    )
    try:
        with gateway.flight("ana") as ana:
            ana.update(f"""
                CREATE DATABASE shop;
                CREATE TABLE shop.item (id INT, name STRING) USING parquet LOCATION '{gateway.folder}/item';
                CREATE VIEW shop.named AS SELECT name FROM shop.item""")
        yield gateway
        gateway.assert_nothing_held()
    finally:
        gateway.close()


@pytest.fixture
def ana(gateway):
    with gateway.flight("ana") as ana:
        yield ana


def test_a_query_runs_on_the_workers(gateway):
    with gateway.adbc("ana") as adbc:
        groups = rows(adbc, "SELECT id % 2 AS odd, count(*) FROM range(1000001) GROUP BY 1 ORDER BY 1")
        assert groups == [(0, 500001), (1, 500000)]
        assert rows(adbc, "SELECT count(*) >= 2 FROM system.cluster.workers") == [(True,)]


def test_jdbc_prepares_writes_and_browses(gateway):
    with Drivers() as drivers:
        connection = drivers.connect("JDBC", gateway)
        assert connection.execute(r"INSERT INTO shop.item VALUES (1, 'it\'s; one'), (2, 'two')") == 2
        with connection.java.prepareStatement("SELECT id, name FROM shop.item ORDER BY id") as statement:
            assert [statement.executeQuery().rows() for _ in range(2)] == [[(1, "it's; one"), (2, "two")]] * 2
        with pytest.raises(DriverError, match=r"UNIMPLEMENTED.*takes no parameters"):
            connection.query("SELECT ?", ("text",))
        metadata = connection.java.getMetaData()
        assert metadata.getIdentifierQuoteString() == "`"
        columns = metadata.getColumns(None, "shop", "item", None).records()
        assert [column["COLUMN_NAME"] for column in columns] == ["id", "name"]
    gateway.cli("kill", "--user", "ana")


def test_metadata_is_filled_by_sql(ana):
    assert ana.rows(pb.CommandGetCatalogs()) == [("sail",), ("system",)]
    assert ana.rows(pb.CommandGetDbSchemas(catalog="sail")) == [("sail", "default"), ("sail", "shop")]
    tables = ana.rows(pb.CommandGetTables(db_schema_filter_pattern="sh_p", include_schema=True))
    assert [table[:4] for table in tables] == [
        ("sail", "shop", "item", "TABLE"),
        ("sail", "shop", "named", "VIEW"),
    ]
    assert pa.ipc.read_schema(pa.py_buffer(tables[0][4])).types == [pa.int32(), pa.string()]
    assert ana.rows(pb.CommandGetPrimaryKeys(table="item")) == []


def test_state_that_every_client_would_share_is_refused(ana):
    for sql in ("USE DATABASE shop", "CREATE TEMPORARY VIEW mine AS SELECT 1"):
        with fails("UNIMPLEMENTED", "share one session"):
            ana.update(sql)
    with fails("UNIMPLEMENTED", "share one session"):
        ana.set_options(schema="shop")
    with fails("UNIMPLEMENTED", "no transactions"):
        ana.update("BEGIN")
    assert ana.set_options(catalog="sail") == {}
    assert ana.get_options()["schema"] == "default"


def test_passthrough_lets_nobody_in_where_no_password_is_checked(sail, start):
    users = {"ana": {"password_env": None}}
    gateway = start({"backends": {"local": sail | {"passthrough": True}}, "users": users})
    with fails("PERMISSION_DENIED", "checks no password"):
        gateway.flight().login("ana", "anything")
    gateway.assert_nothing_held()
