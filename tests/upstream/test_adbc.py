"""What holds for every ADBC backend, shown on PostgreSQL and SQLite."""

import pyarrow as pa
import pytest

from harness import configuration, fails, pb, rows, run
from harness.postgres import adbc_driver


def sqlite(folder):
    uri = f"file:{folder}/orders.db"
    reader = {"uri": f"{uri}?mode=ro"}
    return {"kind": "adbc", "driver": adbc_driver("sqlite"), "uri": uri, "roles": {"reader": reader}}


def serving(backend):
    return {"backends": {"local": None, "orders": backend}}


@pytest.fixture(params=["postgresql", "sqlite"])
def orders(request, start, tmp_path):
    backend = sqlite(tmp_path) if request.param == "sqlite" else request.getfixturevalue("postgres").backend()
    gateway = start(serving(backend))
    with gateway.flight("ana") as ana:
        ana.update("CREATE TABLE t (id BIGINT PRIMARY KEY, name TEXT)")
    yield gateway
    gateway.assert_nothing_held()


def ids(gateway):
    with gateway.flight("bob") as bob:
        return [id for (id,) in bob.rows("SELECT id FROM t ORDER BY id")]


def test_statements_give_rows_counts_and_errors(orders):
    with orders.flight("ana") as ana:
        assert ana.update("INSERT INTO t VALUES (1, 'a'), (2, 'b')") == 2
        assert ana.update("CREATE INDEX by_name ON t (name)") == 0
        assert ana.rows("SELECT * FROM t ORDER BY id -- a comment") == [(1, "a"), (2, "b")]
        assert ana.table("SELECT name FROM t WHERE id = 0").column_names == ["name"]
        assert ana.rows("EXPLAIN SELECT * FROM t")
        with fails("INVALID_ARGUMENT", "missing"):
            ana.rows("SELECT * FROM missing")
        assert ana.value("SELECT count(*) FROM t") == 2


def test_a_write_happens_once_whether_or_not_it_is_fetched_and_never_when_prepared(orders):
    sql = "INSERT INTO t SELECT count(*) + 1, 'a' FROM t RETURNING id"
    with orders.flight("ana") as ana:
        prepared = ana.prepared(sql)
        assert ids(orders) == []
        ana.info(prepared)
        assert ids(orders) == [1]
        assert ana.rows(sql) == [(2,)]
    assert ids(orders) == [1, 2]


def test_parameters_are_bound_and_a_batch_is_atomic(orders):
    insert = "INSERT INTO t VALUES ($1, $2)"
    with orders.adbc("ana") as ana, ana.cursor() as cursor:
        cursor.executemany(insert, [(1, "it's"), (2, None)])
        with fails("INVALID_ARGUMENT"):
            cursor.executemany(insert, [(3, "c"), (1, "again"), (4, "d")])
        assert rows(ana, "SELECT id FROM t WHERE name = $1", ("it's",)) == [(1,)]
        assert rows(ana, "SELECT id FROM t WHERE name = $1", (None,)) == []
        assert rows(ana, "SELECT $1 + $2", (1, 2)) == [(3,)]
        cursor.execute("SELECT id FROM t WHERE id = $1", pa.record_batch({"0": [2, 9, 1]}))
        assert cursor.fetchall() == [(2,), (1,)]
    assert ids(orders) == [1, 2]


def test_a_transaction_commits_rolls_back_and_ends_with_its_session(orders):
    with orders.adbc("ana", autocommit=False) as ana:
        rows(ana, "INSERT INTO t VALUES (1, 'a')")
        assert ids(orders) == []
        ana.commit()
        rows(ana, "INSERT INTO t VALUES (2, 'b')")
        ana.rollback()
        rows(ana, "INSERT INTO t VALUES (3, 'c')")
        assert rows(ana, "SELECT id FROM t ORDER BY id") == [(1,), (3,)]
    with orders.flight("bob") as bob:
        bob.update("INSERT INTO t VALUES (3, 'no lock is left')")
    assert ids(orders) == [1, 3]


def test_a_commit_that_fails_leaves_no_transaction_open(orders):
    with orders.flight("ana") as ana:
        if "SQLite" in str(ana.rows(pb.CommandGetSqlInfo(info=[0]))):
            ana.update("PRAGMA foreign_keys = ON")
        ana.update("CREATE TABLE child (id BIGINT REFERENCES t DEFERRABLE INITIALLY DEFERRED)")
        with fails("INVALID_ARGUMENT"):
            ana.rows("INSERT INTO child VALUES (7) RETURNING id")
        ana.update("BEGIN; INSERT INTO child VALUES (7)")
        with fails("INVALID_ARGUMENT"):
            ana.update("COMMIT")
        ana.update("INSERT INTO t VALUES (1, 'a')")
        assert ana.rows("SELECT * FROM child") == []
        assert ids(orders) == [1]


def test_ingest_has_every_mode(orders):
    table = pa.table({"n": [1, 2], 'odd "name': ["a", None]})
    with orders.adbc("ana") as ana, ana.cursor() as cursor:
        with fails("NOT_FOUND", "loaded"):
            cursor.adbc_ingest("loaded", table, mode="append")
        assert cursor.adbc_ingest("loaded", table, mode="create_append") == 2
        with fails("ALREADY_EXISTS", "loaded"):
            cursor.adbc_ingest("loaded", table, mode="create")
        cursor.adbc_ingest("loaded", table.select([1, 0]), mode="append")
        assert rows(ana, "SELECT * FROM loaded") == [(1, "a"), (2, None)] * 2
        cursor.adbc_ingest("loaded", pa.table({"other": [5]}), mode="replace")
        cursor.adbc_ingest("loaded", pa.table({"mine": [6]}), temporary=True)
        cursor.adbc_ingest("loaded", pa.table({"other": [7]}), mode="append")
        assert rows(ana, "SELECT * FROM loaded") == [(6,)]
        with orders.flight("bob") as bob:
            assert bob.rows("SELECT * FROM loaded") == [(5,), (7,)]


@pytest.mark.parametrize("autocommit", [True, False])
def test_an_ingest_that_fails_leaves_nothing(orders, autocommit):
    repeated = pa.Table.from_batches([pa.record_batch({"id": [n]}) for n in (2, 3, 1)])
    unwritable = pa.table({"id": [{"a": 1}]})
    with orders.adbc("ana", autocommit=autocommit) as ana, ana.cursor() as cursor:
        rows(ana, "INSERT INTO t VALUES (1, 'a')")
        with fails("INVALID_ARGUMENT"):
            cursor.adbc_ingest("t", repeated, mode="append")
        with fails(("INVALID_ARGUMENT", "UNIMPLEMENTED")):
            cursor.adbc_ingest("t", unwritable, mode="replace")
        if not autocommit:
            ana.commit()
    assert ids(orders) == [1]


def test_the_catalog_lists_tables_and_their_columns(orders):
    with orders.flight("ana") as ana:
        ana.update(
            "CREATE TABLE a_b (x DOUBLE PRECISION); CREATE TABLE axb (x TEXT); CREATE VIEW v AS SELECT 1 AS x"
        )

        def names(**filters):
            return ana.table(pb.CommandGetTables(**filters))["table_name"].to_pylist()

        assert names(catalog="%") == ["a_b", "axb", "t", "v"]
        assert names(table_name_filter_pattern="a_b") == ["a_b", "axb"]
        assert names(table_name_filter_pattern=r"a\_b") == ["a_b"]
        assert names(table_types=["VIEW"]) == ["v"]
        assert names(catalog="elsewhere") == []
        assert {("TABLE",), ("VIEW",)} <= set(ana.rows(pb.CommandGetTableTypes()))
        assert ana.rows(pb.CommandGetXdbcTypeInfo())
        ((catalog, schema, *_, columns),) = ana.rows(
            pb.CommandGetTables(table_name_filter_pattern="t", include_schema=True)
        )
        columns = pa.ipc.read_schema(pa.py_buffer(columns))
        assert (columns.names, columns.types) == (["id", "name"], [pa.int64(), pa.string()])
        assert (catalog,) in ana.rows(pb.CommandGetCatalogs())
        assert ana.rows(pb.CommandGetDbSchemas(catalog=catalog)) == [(catalog, schema)]


def test_keys_keep_the_order_and_pairing_of_their_columns(orders):
    with orders.flight("ana") as ana:
        ana.update("CREATE TABLE parent (a INT, b INT, PRIMARY KEY (b, a))")
        ana.update(
            "CREATE TABLE child (x INT, y INT, z BIGINT REFERENCES t,"
            " FOREIGN KEY (x, y) REFERENCES parent (b, a))"
        )

        def pairs(command):
            columns = ["pk_table_name", "pk_column_name", "fk_column_name", "key_sequence"]
            return [tuple(row.values()) for row in ana.table(command).select(columns).to_pylist()]

        assert ana.table(pb.CommandGetPrimaryKeys(table="parent"))["column_name"].to_pylist() == ["b", "a"]
        assert ana.rows(pb.CommandGetPrimaryKeys(table="child")) == []
        to_parent, to_t = [("parent", "b", "x", 1), ("parent", "a", "y", 2)], [("t", "id", "z", 1)]
        assert pairs(pb.CommandGetImportedKeys(table="child")) == to_parent + to_t
        assert pairs(pb.CommandGetExportedKeys(table="parent")) == to_parent
        assert pairs(pb.CommandGetCrossReference(pk_table="t", fk_table="child")) == to_t


def test_a_reader_is_held_by_its_own_account(orders):
    with orders.flight("rita") as rita:
        assert rita.rows("SELECT * FROM t") == []
        with fails("PERMISSION_DENIED"):
            rita.update("INSERT INTO t VALUES (1, 'a')")
    assert ids(orders) == []


def test_sqlite_does_not_go_on_after_it_has_rolled_back_by_itself(start, tmp_path):
    gateway = start(serving(sqlite(tmp_path)))
    with gateway.flight("ana") as ana:
        ana.update("CREATE TABLE t (id INT PRIMARY KEY); BEGIN IMMEDIATE; INSERT INTO t VALUES (1)")
        with fails("INVALID_ARGUMENT", "UNIQUE"):
            ana.update("INSERT OR ROLLBACK INTO t VALUES (1)")
        with fails("INVALID_ARGUMENT", "aborted"):
            ana.update("INSERT INTO t VALUES (2)")
        with fails("INVALID_ARGUMENT", "not committed"):
            ana.update("COMMIT")
    assert ids(gateway) == []
    gateway.assert_nothing_held()


def test_a_write_that_sqlite_cannot_cancel_is_undone(start, tmp_path):
    gateway = start(serving(sqlite(tmp_path)))
    numbers = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 3000000)"
    with gateway.flight("ana") as ana:
        ana.update("CREATE TABLE t (id INT); SET query_timeout = 0.05")
        with fails("DEADLINE_EXCEEDED"):
            ana.update(f"INSERT INTO t {numbers} SELECT max(i) FROM n")
    gateway.assert_engine_stops(timeout=30)
    assert ids(gateway) == []
    gateway.assert_nothing_held()


def test_only_an_admin_reaches_other_files_through_sqlite(start, tmp_path):
    gateway = start(serving(sqlite(tmp_path)))
    statements = [f"VACUUM INTO '{tmp_path}/copy.db'", f"ATTACH '{tmp_path}/copy.db' AS other"]
    with gateway.flight("ana") as ana, gateway.flight("admin") as admin:
        for sql in [*statements, "EXPLAIN PRAGMA main.'hard_heap_limit' = 1"]:
            with fails("PERMISSION_DENIED", "admin"):
                ana.update(sql)
        assert not (tmp_path / "copy.db").exists()
        for sql in statements:
            admin.update(sql)
        assert (tmp_path / "copy.db").exists()
    gateway.assert_nothing_held()


def test_a_value_that_sqlite_did_not_foresee_is_an_error_not_a_short_result(start, tmp_path):
    numbers = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 20000)"
    with start(serving(sqlite(tmp_path))).flight("ana") as ana:
        assert ana.table(f"{numbers} SELECT iif(i > 5000, 'late', NULL) FROM n")[0][-1].as_py() == "late"
        with fails("INVALID_ARGUMENT", "Type mismatch"):
            ana.table(f"{numbers} SELECT iif(i < 20000, i, 'late') FROM n")


def test_a_driver_is_found_by_its_manifest(start, tmp_path):
    (tmp_path / "lite.toml").write_text(f"[Driver]\nshared = '{adbc_driver('sqlite')}'\n")
    gateway = start(serving(sqlite(tmp_path) | {"driver": "lite"}), env={"ADBC_DRIVER_PATH": str(tmp_path)})
    with gateway.flight("ana") as ana:
        assert ana.value("SELECT 7") == 7


@pytest.mark.parametrize(("key", "value"), [("driver", "drivers/missing.so"), ("uri", None), ("token", "t")])
def test_a_bad_setting_is_named_at_start(tmp_path, key, value):
    (tmp_path / "flightgate.toml").write_text(configuration(serving(sqlite(tmp_path) | {key: value})))
    done = run("serve", folder=tmp_path, check=False)
    assert done.returncode != 0
    assert f"backends.orders.{key}" in done.stderr


def test_any_other_driver_works_through_the_standard_calls(start):
    upstream = start()
    login = {"username": "ana", "password_env": "ANA_PASSWORD"}
    backend = {"kind": "adbc", "driver": adbc_driver("flightsql"), "uri": upstream.flight_url}
    options = {"adbc.flight.sql.rpc.call_header.backend": "local"}
    gateway = start(serving(backend | login | {"options": options, "roles": {"reader": login}}))
    with gateway.adbc("bob", autocommit=False) as bob, bob.cursor() as cursor:
        cursor.adbc_ingest("t", pa.table({"id": [1, 2]}))
        bob.commit()
        rows(bob, "DELETE FROM t WHERE id = ?", (1,))
        assert rows(bob, "SELECT id FROM t") == [(2,)]
        bob.rollback()
        assert bob.adbc_get_table_schema("t").names == ["id"]
    assert ids(gateway) == [1, 2]
    gateway.assert_nothing_held()
    upstream.assert_nothing_held()
