"""Transactions, scripts, variables and the catalog, on each kind of backend."""

import pytest
from pyarrow import flight
from pymysql.constants import CLIENT, SERVER_STATUS

from clients.base import DriverError
from mysql.support import CLIENTS, connect, fails, rows, value, with_mysql


def in_transaction(connection):
    connection.ping()
    return bool(connection.server_status & SERVER_STATUS.SERVER_STATUS_IN_TRANS)


def test_with_autocommit_off_only_a_commit_shows_a_write(gateway, backend, table):
    table("id INTEGER")
    ana, bob = connect(gateway, database=backend, autocommit=False), connect(gateway, database=backend)
    assert (ana.get_autocommit(), in_transaction(ana)) == (False, False)
    for id, end in enumerate([ana.commit, ana.rollback, lambda: ana.autocommit(True)]):
        rows(ana, "INSERT INTO t VALUES (%s)", (id,))
        assert in_transaction(ana)
        assert (id,) not in rows(bob, "SELECT id FROM t")
        end()
        assert not in_transaction(ana)
    assert rows(bob, "SELECT id FROM t ORDER BY id") == [(0,), (2,)]


def test_begin_inside_a_transaction_commits_it(gateway, backend, table):
    table("id INTEGER")
    ana = connect(gateway, database=backend)
    for id in (1, 2):
        ana.begin()
        assert in_transaction(ana)
        rows(ana, "INSERT INTO t VALUES (%s)", (id,))
    ana.rollback()
    assert rows(ana, "SELECT id FROM t") == [(1,)]


@pytest.mark.parametrize("backend", ["local", "orders"])
def test_a_commit_that_cannot_be_made_is_an_error(gateway, backend, table):
    table("id INTEGER PRIMARY KEY")
    ana = connect(gateway, database=backend, autocommit=False)
    rows(ana, "INSERT INTO t VALUES (1)")
    with fails(1105):
        rows(ana, "INSERT INTO t VALUES (1)")
    with fails(1105, "rolled back"):
        ana.commit()
    assert rows(ana, "SELECT id FROM t") == []
    ana.rollback()


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("backend", ["local"])
def test_each_driver_counts_commits_and_rolls_back(gateway, drivers, client, table):
    table("id INTEGER")
    with drivers.connect(client, gateway) as ana:
        for id, end in enumerate([ana.commit, ana.rollback]):
            ana.begin()
            assert ana.execute("INSERT INTO t VALUES (?), (?)", (id, id)) == 2
            end()
        with pytest.raises(DriverError, match="missing"):
            ana.query("SELECT missing FROM t WHERE id = ?", (0,))
        assert ana.query("SELECT id FROM t WHERE id < ?", (9,)) == [(0,), (0,)]


@pytest.mark.parametrize("client", ["Connector/J", "Connector/J prepared"])
@pytest.mark.parametrize("backend", ["local"])
def test_connector_j_has_its_own_calls(gateway, drivers, client, table):
    table("id INTEGER")
    with drivers.connect(client, gateway, useCursorFetch=str(client != "Connector/J").lower()) as ana:
        ana.java.setAutoCommit(False)
        assert ana.executemany("INSERT INTO t VALUES (?)", [(1,), (2,), (3,)]) == 3
        ana.java.commit()
        assert (ana.java.isValid(5), ana.java.isReadOnly(), ana.java.getTransactionIsolation()) == (
            True,
            False,
            4,
        )
        with ana.java.prepareStatement("SELECT id FROM t ORDER BY id") as statement:
            statement.setFetchSize(1)
            statement.setMaxRows(2)
            assert statement.executeQuery().rows() == [(1,), (2,)]
        assert ana.count("SELECT id FROM t") == 3


@pytest.mark.parametrize("client", ["Connector/J prepared", "Connector/J 9.4"])
def test_a_driver_that_hopes_for_a_cursor_gets_every_row(gateway, drivers, client):
    with drivers.connect(client, gateway, useCursorFetch="true", defaultFetchSize="10") as ana:
        for count in [0, 1, 0, 25]:
            assert ana.query("SELECT * FROM range(?::INT)", (count,)) == [(i,) for i in range(count)]
        # The door answers these itself, and promises no columns.
        assert ana.query("SHOW VARIABLES LIKE 'missing'") == []
        assert ana.query("SELECT @@autocommit") == [(1,)]


def test_each_statement_of_a_script_has_its_reply_until_one_fails(gateway):
    with connect(gateway, client_flag=CLIENT.MULTI_STATEMENTS).cursor() as cursor:
        cursor.execute("SELECT ';'; USE orders; SELECT '\\\\'; SELECT missing; USE local")
        assert [cursor.fetchall() for _ in range(2) if cursor.rownumber == 0 or cursor.nextset()] == [
            ((";",),),
            [],
        ]
        assert (cursor.nextset(), cursor.fetchall()) == (True, (("\\",),))
        with fails(1105, "missing"):
            cursor.nextset()
        assert value(cursor.connection, "SELECT DATABASE()") == "orders"


def test_a_script_needs_the_drivers_consent(ana):
    with fails(1105, "one statement"):
        rows(ana, "CREATE TABLE never (id INTEGER); SELECT 1")
    assert rows(ana, "SHOW TABLES") == []


def test_a_result_that_is_cut_short_ends_in_an_error(ana):
    with fails(1105, "late"):
        rows(ana, "SELECT if(i < 300000, NULL, error('late')) FROM range(300001) t(i)")
    assert value(ana, "SELECT 1") == 1


def test_variables_are_read_as_clients_spell_them(ana):
    with ana.cursor() as cursor:
        cursor.execute("/* hello */ select @@SESSION.autocommit, @@version_comment AS `c`, user() limit 1")
        assert [column[0] for column in cursor.description] == ["@@SESSION.autocommit", "c", "user()"]
        assert cursor.fetchall() == ((1, "Flightgate", "ana@127.0.0.1"),)
    assert rows(ana, "SHOW VARIABLES LIKE 'time\\_%'") == [("time_zone", "+00:00")]
    assert len(rows(ana, "SHOW VARIABLES")) > 30
    assert ana.show_warnings() == ()
    with fails(1193, "nonsense"):
        rows(ana, "SELECT @@nonsense")


@pytest.mark.parametrize(
    "setting",
    [
        "sql_mode = 'NO_BACKSLASH_ESCAPES'",
        "@@session.character_set_client = gbk",
        "NAMES 'latin1'",
        "time_zone = '+02:00'",
        "sql_safe_updates = ON",
        "autocommit = 2",
        "GLOBAL autocommit = 0",
        "SESSION TRANSACTION READ ONLY",
        "TRANSACTION ISOLATION LEVEL SERIALIZABLE",
    ],
)
def test_a_setting_that_cannot_be_honoured_is_an_error(ana, setting):
    before = rows(ana, "SHOW VARIABLES")
    with fails(1231):
        rows(ana, f"SET {setting}")
    assert rows(ana, "SHOW VARIABLES") == before


def test_settings_that_change_nothing_are_taken_and_the_backends_own_reach_it(ana):
    rows(ana, "SET NAMES utf8mb4 COLLATE utf8mb4_bin, time_zone = '+00:00', character_set_results = NULL")
    rows(ana, "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
    rows(ana, "SET VARIABLE answer = 42")
    assert value(ana, "SELECT getvariable('answer')") == 42


def test_double_quotes_make_a_string_until_ansi_quotes_is_set(ana):
    sql = 'SELECT "a b" FROM (SELECT 1 AS `a b`) t'
    assert value(ana, sql) == "a b"
    rows(ana, "SET sql_mode = 'ansi_quotes'")
    assert value(ana, sql) == 1


def test_the_catalog_is_shown_as_mysql_shows_it(gateway, backend, table):
    table("id INTEGER NOT NULL PRIMARY KEY, `a b` TEXT")
    ana = connect(gateway, database=backend)
    assert {("local",), ("orders",), ("public" if backend == "orders" else "main",)} <= set(
        rows(ana, "SHOW DATABASES")
    )
    assert rows(ana, "SHOW FULL TABLES") == [("t", "BASE TABLE")]
    assert rows(ana, "SHOW TABLES LIKE 'x%'") == []
    described = rows(ana, "DESCRIBE `t`")
    assert [(name, key) for name, _, _, key, _, _ in described] == [("id", "PRI"), ("a b", "")]
    assert "int" in described[0][1].lower()
    assert rows(ana, "SHOW COLUMNS FROM t") == described
    assert [name for name, *_ in rows(ana, "DESC T")] == ["id", "a b"]
    with fails(1105, "missing"):
        rows(ana, "DESCRIBE missing")


@pytest.mark.parametrize("backend", ["local", "orders", "relay"])
def test_a_database_is_a_backend_or_one_of_its_schemas(gateway, backend):
    ana = connect(gateway, database=backend)
    rows(ana, "CREATE SCHEMA sales")
    rows(ana, "CREATE TABLE sales.deal (id INTEGER NOT NULL)")
    assert (rows(ana, "SHOW TABLES"), rows(ana, "SHOW TABLES FROM sales")) == ([], [("deal",)])
    # PostgreSQL's driver does not report NOT NULL.
    assert rows(ana, "DESCRIBE sales.deal")[0][2] == ("YES" if backend == "orders" else "NO")
    ana.select_db("sales")
    with fails(1049, "nowhere"):
        rows(ana, "USE nowhere")
    assert (value(ana, "SELECT DATABASE()"), value(ana, "SELECT count(*) FROM deal")) == ("sales", 0)
    rows(ana, f"USE {backend}")
    assert rows(ana, "SHOW TABLES") == []
    rows(ana, "DROP SCHEMA sales CASCADE")


def test_a_schema_that_was_named_is_kept_when_the_default_changes(serve):
    def starting_in(schema):
        tables = "".join(f"CREATE SCHEMA {name}; CREATE TABLE {name}.t AS SELECT '{name}';" for name in "ab")
        return {"backends": {"local": {"init_sql": tables, "session_sql": f"USE {schema}"}}}

    gateway = serve(starting_in("a"))
    named, unnamed = connect(gateway, database="a"), connect(gateway)
    gateway.rewrite(with_mysql(starting_in("b")))
    gateway.cli("reload")
    assert [value(connection, "FROM t") for connection in (named, unnamed)] == ["a", "b"]


def test_a_connection_attribute_picks_the_backend(gateway, drivers):
    with drivers.connect("Go", gateway, database="public", connectionAttributes="backend:orders"):
        (session,) = gateway.sessions()
        assert session["backend"] == "orders"
    with fails(1049, "public"):
        connect(gateway, database="public")


def test_changing_the_backend_never_loses_a_transaction(ana):
    ana.begin()
    rows(ana, "SELECT 1")
    with fails(1105, "transaction"):
        ana.select_db("orders")
    assert in_transaction(ana)


def test_a_backend_without_transactions_or_catalog_calls(serve, sail):
    gateway = serve({"backends": {"local": sail}, "users": {"rita": None}})
    with fails(1235, "no transactions"):
        connect(gateway, autocommit=False)
    ana = connect(gateway)
    rows(ana, "CREATE DATABASE fleet")
    rows(ana, "CREATE VIEW fleet.plane AS SELECT 1 AS id")
    assert ("fleet",) in rows(ana, "SHOW DATABASES")
    assert rows(ana, "SHOW FULL TABLES FROM fleet") == [("plane", "VIEW")]
    assert rows(ana, "DESCRIBE fleet.plane")[0][:2] == ("id", "INTEGER")
    rows(ana, "DROP DATABASE fleet CASCADE")


def test_a_backend_whose_dialect_is_unknown_is_refused(serve):
    with flight.FlightServerBase("grpc://127.0.0.1:0") as stranger:
        backend = {"kind": "flight", "urls": [f"grpc://127.0.0.1:{stranger.port}"]}
        users = {
            "ana": {"backends": ["local", "other"]},
            "admin": {"backends": ["local"]},
            "bob": None,
            "rita": None,
        }
        gateway = serve({"backends": {"other": backend}, "users": users})
        with fails(1235, "backends.other.dialect"):
            connect(gateway, database="other")
        ana = connect(gateway)
        ana.select_db("other")
        with fails(1235, "backends.other.dialect"):
            rows(ana, "SELECT 1")
        assert len(rows(ana, "SHOW PROCESSLIST")) == 1


def test_a_backslash_escapes_in_a_like_pattern(gateway, backend):
    ana = connect(gateway, database=backend)
    for condition, expected in [
        (r"'a_b' LIKE 'a\_b'", 1),
        (r"'axb' LIKE 'a\_b'", 0),
        (r"('a%' NOT LIKE 'a\%') OR 1 = 0", 0),
        (r"'a\\b' LIKE 'a\\\\b'", 1),
        (r"'a\\x' LIKE 'a\_' ESCAPE '!'", 1),
    ]:
        assert value(ana, f"SELECT {condition}") == expected, condition
    # PostgreSQL refuses a pattern that ends in its escape.
    if backend != "orders":
        assert value(ana, r"SELECT 'a\\' LIKE 'a\\'") == 1
