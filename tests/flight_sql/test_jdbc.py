"""JDBC as pools and database tools use it."""

import datetime as dt
from decimal import Decimal

import pytest

from clients.base import DriverError
from clients.drivers import JDBC_JARS, jdbc_url
from clients.jdbc import Java
from harness import in_background, password

pytestmark = [pytest.mark.parametrize("client", JDBC_JARS), pytest.mark.usefixtures("shop")]

FORWARD_ONLY = 1003
REPEATABLE_READ = 4
ARGUMENTS = {"String": "%", "int": FORWARD_ONLY, "boolean": False}
# What the driver says of a method that it has left out. It makes no call for those.
LEFT_OUT = "todo: implement this method"


def column(records, name):
    return [record[name] for record in records]


def test_every_method_of_database_metadata_answers(drivers, client, connection):
    metadata = connection.java.getMetaData()
    answers, errors = {}, {}
    for name, types in drivers.jvm(client).methods("java.sql.DatabaseMetaData"):
        arguments = [REPEATABLE_READ] if name.endswith("IsolationLevel") else map(ARGUMENTS.get, types)
        try:
            answer = getattr(metadata, name)(*arguments)
            is_result = isinstance(answer, Java) and name != "getConnection"
            answers[name] = answer.records() if is_result else answer
        except DriverError as error:
            errors[name] = str(error)
    assert {name: error for name, error in errors.items() if LEFT_OUT not in error} == {}
    assert len(answers) > 160
    assert "DuckDB" in answers["getDatabaseProductName"]
    assert (answers["getIdentifierQuoteString"], answers["getSearchStringEscape"]) == ('"', "\\")
    assert answers["supportsTransactions"]
    assert not answers["isReadOnly"]
    assert not answers["supportsSavepoints"]
    assert "QUALIFY" in answers["getSQLKeywords"].upper()


def test_hikari_shares_its_sessions_and_replaces_a_killed_one(drivers, client, gateway):
    jvm = drivers.jvm(client)
    jvm.type("java.lang.System").setProperty("com.zaxxer.hikari.aliveBypassWindowMs", "0")
    with jvm.type("com.zaxxer.hikari.HikariDataSource").new() as pool:
        pool.setJdbcUrl(jdbc_url(gateway))
        pool.setUsername("ana")
        pool.setPassword(password("ana"))
        pool.setMaximumPoolSize(2)
        pool.setConnectionTestQuery("SELECT 1")

        def borrow():
            with pool.getConnection() as borrowed, borrowed.createStatement() as statement:
                return statement.executeQuery("SELECT CONNECTION_ID()").rows()[0][0]

        sessions = {each.result() for each in [in_background(borrow) for _ in range(8)]}
        assert len(sessions) <= 2
        with gateway.flight("admin") as admin:
            for session in sessions:
                admin.update(f"KILL {session}")
        assert borrow() not in sessions


def test_browsing_as_dbeaver_does(connection):
    """The calls of DBeaver's generic driver, in its order. It escapes wildcards in a table's name."""
    metadata = connection.java.getMetaData()
    assert "TABLE" in column(metadata.getTableTypes().records(), "TABLE_TYPE")
    assert "local" in column(metadata.getCatalogs().records(), "TABLE_CAT")
    assert "main" in column(metadata.getSchemas("local", "%").records(), "TABLE_SCHEM")
    tables = metadata.getTables("local", "main", "%", None).records()
    assert column(tables, "TABLE_TYPE") == ["TABLE", "TABLE", "TABLE", "VIEW"]

    escaped = "order_line".replace("_", metadata.getSearchStringEscape() + "_")
    columns = metadata.getColumns("local", "main", escaped, "%").records()
    assert column(columns, "COLUMN_NAME") == ["id", "region", "customer", "price", "at_time"]
    assert column(columns, "DATA_TYPE") == [-5, 12, 4, 3, 93]
    assert column(columns, "IS_NULLABLE") == ["NO", "YES", "YES", "YES", "YES"]
    assert (columns[3]["COLUMN_SIZE"], columns[3]["DECIMAL_DIGITS"]) == (9, 2)

    keys = metadata.getPrimaryKeys("local", "main", "customer").records()
    assert {key["KEY_SEQ"]: key["COLUMN_NAME"] for key in keys} == {1: "id", 2: "region"}
    references = metadata.getImportedKeys("local", "main", "order_line").records()
    assert column(references, "FKCOLUMN_NAME") == ["customer", "region"]
    assert metadata.getExportedKeys("local", "main", "customer").records() == references
    # It tries for a whole schema's keys at once, and asks table by table when that gives none.
    assert metadata.getPrimaryKeys("local", "main", "%").records() == []


def test_querying_and_editing_as_dbeaver_does(connection, observer):
    with connection.java.createStatement() as statement:
        statement.setMaxRows(200)
        assert statement.execute('SELECT o.* FROM "local".main.order_line AS o')
        result = statement.getResultSet()
        columns = result.getMetaData()
        assert (columns.getColumnLabel(4), columns.getPrecision(4), columns.getScale(4)) == ("price", 9, 2)
        assert result.rows() == [(10, "north", 1, Decimal("12.50"), dt.datetime(2024, 2, 29, 12))]

    with connection.java.prepareStatement('UPDATE "local".main.order_line SET price=? WHERE id=?') as edit:
        edit.setBigDecimal(1, Decimal("13.25"))
        edit.setLong(2, 10)
        edit.execute()
    assert observer.rows("SELECT price FROM order_line") == [(Decimal("13.25"),)]


def test_the_columns_of_many_tables_all_arrive(connection, observer):
    observer.update(
        "BEGIN;" + "".join(f"CREATE TABLE many_{n} (a INT, b TEXT);" for n in range(300)) + "COMMIT"
    )
    with connection.java.getMetaData().getColumns(None, None, "many%", None) as columns:
        assert columns.drain() == 600


def test_a_timestamp_with_a_zone_is_read_as_its_moment(connection):
    with connection.java.createStatement() as statement:
        result = statement.executeQuery("SELECT TIMESTAMPTZ '2024-01-01 05:30:00+05:30'")
        assert result.next()
        assert result.getTimestamp(1) == dt.datetime(2024, 1, 1)


def test_the_drivers_own_transaction_calls_do_nothing(connection, observer):
    """The fault that the manual warns of. When this fails, the driver has been fixed."""
    connection.java.setAutoCommit(False)
    connection.execute("DELETE FROM order_line")
    connection.java.rollback()
    assert observer.rows("FROM order_line") == []
