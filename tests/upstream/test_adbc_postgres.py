"""PostgreSQL behind the gateway, watched from a direct connection."""

import uuid
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from harness import fails, in_background, password, pb, rows, wait_until
from harness.errors import status_of
from harness.postgres import PASSWORDS, Postgres, adbc_driver, execute

SLEEP = "SELECT pg_sleep(600)::text"
ENDLESS = "SELECT generate_series(1, 1000000000000) AS n, repeat('x', 200) AS padding"


@pytest.fixture
def serve(start, postgres):
    """Starts a gateway on the database. Once its clients have left, neither side may hold anything."""
    started = []

    def serve(**changes):
        started.append(start({"backends": {"local": None, "orders": postgres.backend(**changes)}}))
        return started[-1]

    postgres.execute("CREATE TABLE t (id BIGINT)")
    yield serve
    for gateway in started:
        gateway.assert_nothing_held()
    wait_until(lambda: not postgres.sessions())


def test_statements_that_copy_cannot_hold_still_run(serve, postgres):
    with serve().flight("ana") as ana:
        assert ana.value("SHOW server_encoding") == "UTF8"
        ana.rows("DO $$ BEGIN INSERT INTO t VALUES (1); END $$")
        ana.rows("SELECT * INTO copied FROM t")
        ana.rows("EXPLAIN ANALYZE INSERT INTO copied VALUES (2)")
        assert ana.rows("WITH gone AS (DELETE FROM t RETURNING id) SELECT * FROM gone") == [(1,)]
        ana.rows("VACUUM t")
    assert postgres.rows("SELECT * FROM copied") == [(1,), (2,)]


def test_values_arrive_exactly(serve, postgres):
    postgres.execute("CREATE TABLE v (n NUMERIC, u UUID, j JSONB, at TIMESTAMPTZ)")
    values = ("12345678901234567890123456789012345678901.5", str(uuid.uuid4()), '{"a": 1}')
    values += (datetime(2024, 5, 6, 7, 8, 9, 10, UTC),)
    with serve(session_sql="SET TIME ZONE 'Asia/Tokyo'").adbc("ana", autocommit=False) as ana:
        rows(ana, "INSERT INTO v VALUES ($1, $2, $3, $4)", values)
        assert rows(ana, "SELECT n::text, u, j, at FROM v WHERE n = $1 AND at = $2", values[::3]) == [values]
        assert rows(ana, "SELECT extract(hour FROM $1::timestamptz)::int", values[3:]) == [(16,)]
        ana.rollback()
    assert postgres.rows("SELECT * FROM v") == []


def test_jdbc_binds_by_the_declared_types_and_browses(serve, postgres, drivers):
    postgres.execute("CREATE TABLE v (id INT PRIMARY KEY, price NUMERIC(5, 2), name TEXT)")
    gateway = serve()
    jdbc = drivers.connect("JDBC", gateway)
    assert jdbc.executemany("INSERT INTO v VALUES ($1, $2, $3)", [(1, "1.25", "a"), (2, "2.25", "b")]) == 2
    assert jdbc.query("SELECT id, price, name FROM v WHERE price > $1", ("2",)) == [(2, "2.25", "b")]
    columns = jdbc.java.getMetaData().getColumns(None, "public", "v", None).records()
    assert [column["COLUMN_NAME"] for column in columns] == ["id", "price", "name"]
    gateway.cli("kill", "--user", "ana")


def test_ingest_casts_to_the_columns_of_the_table(serve, postgres):
    postgres.execute("CREATE TABLE v (real FLOAT8, small INT2, exact NUMERIC, day DATE)")
    with serve().adbc("ana") as ana, ana.cursor() as cursor:
        large = pa.array([2**64 - 1], pa.uint64())
        cursor.adbc_ingest("v", pa.table({"real": [3], "small": [4], "exact": large}), mode="append")
        cursor.adbc_ingest("v", pa.table({"exact": [Decimal("0.25")]}), mode="append")
        with fails("INVALID_ARGUMENT", "date"):
            cursor.adbc_ingest("v", pa.table({"day": pa.array([1], pa.int32())}), mode="append")
    assert postgres.rows("SELECT real, small, exact::text FROM v") == [
        (3.0, 4, str(2**64 - 1)),
        (None, None, "0.25"),
    ]


@pytest.mark.parametrize("parameters", [None, (1,)])
@pytest.mark.parametrize("autocommit", [True, False])
def test_a_read_streams_and_leaving_it_spares_the_transaction(serve, postgres, parameters, autocommit):
    gateway = serve()
    with gateway.adbc("ana", autocommit=autocommit) as ana:
        rows(ana, "INSERT INTO t VALUES (1)")
        before = gateway.memory
        with ana.cursor() as cursor:
            cursor.execute(ENDLESS + (" WHERE 1 = $1" if parameters else ""), parameters)
            reader, size = cursor.fetch_record_batch(), 0
            while size < 80 << 20:
                size += reader.read_next_batch().nbytes
            assert gateway.memory - before < 64 << 20
        wait_until(lambda: not postgres.running())
        if not autocommit:
            ana.commit()
    assert postgres.rows("SELECT * FROM t") == [(1,)]


@pytest.mark.parametrize("ending", ["cancel", "timeout", "kill"])
@pytest.mark.parametrize("sql", [SLEEP, f"INSERT INTO t SELECT 1 FROM ({SLEEP}) AS slept"])
def test_every_ending_stops_the_query(serve, postgres, ending, sql):
    gateway = serve()
    ana = gateway.flight("ana")
    session = ana.id()
    ana.update(f"SET query_timeout = {1 if ending == 'timeout' else 60}")
    call = in_background(ana.rows, sql)
    wait_until(lambda: any("pg_sleep" in query for query in postgres.running()))
    if ending != "timeout":
        gateway.cli("kill", session, *(["--query"] if ending == "cancel" else []))
    with fails("DEADLINE_EXCEEDED" if ending == "timeout" else ("CANCELLED", "UNAUTHENTICATED")):
        call.result(10)
    wait_until(lambda: not postgres.running())
    if ending != "kill":
        assert ana.rows("SELECT * FROM t") == []
        ana.close()


def test_a_slow_read_is_answered_before_its_first_row_and_stops_at_shutdown(start, postgres):
    gateway = start({"backends": {"local": None, "orders": postgres.backend()}})
    ana = gateway.flight("ana")
    assert ana.info(SLEEP, timeout=10).schema.types == [pa.string()]
    gateway.cli("kill", "--user", "ana")
    gateway.flight("bob").update("BEGIN; CREATE TABLE never (id INT)")
    assert gateway.stop() == 0
    wait_until(lambda: not postgres.sessions())


def test_a_failed_transaction_is_not_committed_but_can_go_back_to_a_savepoint(serve, postgres):
    with serve().flight("ana") as ana:
        for ending in ("COMMIT", "ROLLBACK TO kept; COMMIT"):
            ana.update("BEGIN ISOLATION LEVEL SERIALIZABLE; INSERT INTO t VALUES (1); SAVEPOINT kept")
            assert ana.value("SHOW transaction_isolation") == "serializable"
            with fails("INVALID_ARGUMENT", "division by zero"):
                ana.update("INSERT INTO t VALUES (1 / 0)")
            if ending == "COMMIT":
                with fails("INVALID_ARGUMENT", "not committed"):
                    ana.update(ending)
            else:
                ana.update(ending)
    assert postgres.rows("SELECT * FROM t") == [(1,)]


def test_a_lost_session_is_an_error_and_never_a_short_result_or_a_fresh_start(serve, postgres):
    with serve().flight("ana") as ana:
        stream = ana.get(ana.ticket(ENDLESS))
        stream.read_chunk()
        ended = in_background(postgres.end_sessions)
        with fails("UNAVAILABLE", "orders"):
            for _ in stream:
                pass
        ended.result(10)

        ana.update("BEGIN; INSERT INTO t VALUES (1)")
        postgres.end_sessions()
        for _ in range(2):
            with fails("UNAVAILABLE", "orders"):
                ana.update("INSERT INTO t VALUES (2)")
        ana.update("ROLLBACK")
        assert ana.rows("SELECT * FROM t") == []
        # One that held nothing is replaced unnoticed.
        postgres.end_sessions()
        assert ana.rows("SELECT * FROM t") == []


def test_the_schema_outlasts_a_rollback_and_a_lease(serve, postgres):
    postgres.execute('CREATE SCHEMA "Odd name"; CREATE TABLE "Odd name".t AS SELECT 7 AS id')
    gateway = serve(max_sessions=1)
    with gateway.flight("ana") as ana, gateway.flight("bob") as bob:
        for option in ("schema", "catalog"):
            with fails("INVALID_ARGUMENT", "missing"):
                ana.set_options(**{option: "missing"})
        ana.update("BEGIN; SELECT 1")
        assert ana.set_options(schema="Odd name") == {}
        ana.update("ROLLBACK")
        assert ana.rows("SELECT * FROM t") == [(7,)]
        assert bob.rows("SELECT * FROM t") == []
        assert ana.rows("SELECT * FROM t") == [(7,)]
        assert ana.set_options(catalog=postgres.name) == {}
        assert ana.get_options()["schema"] == "public"


def test_statement_pooling_shares_one_session_and_no_state(serve):
    gateway = serve(pooling="statement", max_sessions=2)
    clients = [gateway.adbc("ana", autocommit=False) for _ in range(5)]
    assert len({rows(client, "SELECT pg_backend_pid()")[0] for client in clients}) == 1
    rows(clients[0], "SELECT set_config('application_name', 'mine', false)")
    clients[0].commit()
    seen = [rows(client, "SELECT current_setting('application_name')")[0][0] for client in clients]
    assert seen == ["mine", "", "", "", ""]
    for client in clients:
        client.close()


def test_foreign_keys_have_their_rules(serve, postgres):
    postgres.execute(
        "CREATE TABLE a (id INT PRIMARY KEY); CREATE TABLE b (id INT REFERENCES a ON DELETE CASCADE)"
    )
    with serve().flight("ana") as ana:
        (key,) = ana.table(pb.CommandGetImportedKeys(table="b")).to_pylist()
    assert (key["pk_key_name"], key["update_rule"], key["delete_rule"]) == ("a_pkey", 3, 0)


def test_passthrough_logs_in_as_the_client_and_never_as_the_uri(serve, postgres):
    execute(postgres.direct, f"DROP ROLE IF EXISTS ana; CREATE ROLE ana LOGIN PASSWORD '{password('ana')}'")
    gateway = serve(passthrough=True, roles=None)
    with gateway.flight("ana") as ana:
        assert ana.value("SELECT current_user") == "ana"
    for user, wrong in [("ana", "wrong"), ("ana", ""), ("bob", PASSWORDS["service"])]:
        with fails("UNAUTHENTICATED"):
            gateway.flight().login(user, wrong)


def test_an_account_that_names_nobody_is_not_the_service_account(serve):
    with serve(roles={"reader": {}}).flight("rita") as rita, fails("UNAVAILABLE", "backends.orders"):
        rita.update("INSERT INTO t VALUES (1)")


@pytest.mark.parametrize("secret", ["wrongSecret", "badly%zzSecret"])
def test_a_failed_login_names_the_setting_and_shows_no_secret(serve, postgres, secret):
    uri = f"postgresql://service:{secret}@127.0.0.1:{postgres.server.port}/{postgres.name}"
    gateway = serve(uri=uri, max_attempts=1)
    with gateway.flight("ana") as ana, fails("UNAVAILABLE", "backends.orders.uri") as caught:
        ana.rows("SELECT 1")
    gateway.wait_for_log("cannot open a session")
    for shown in (str(caught.value), gateway.log):
        assert "Secret" not in shown
        assert postgres.name not in shown


def test_the_gateway_starts_without_the_database_and_serves_it_once_it_is_up(start):
    with Postgres() as server:
        server.stop()
        backend = {
            "kind": "adbc",
            "driver": adbc_driver("postgresql"),
            "uri": server.uri("postgres", "service"),
        }
        gateway = start({"backends": {"local": None, "orders": backend}, "users": {"rita": None}})
        with gateway.flight("ana") as ana:
            with fails("UNAVAILABLE", "orders"):
                ana.value("SELECT 1")
            server.start()
            assert ana.value("SELECT 1") == 1
        gateway.assert_nothing_held()


def test_a_session_that_dies_as_it_opens_is_never_the_clients_fault(serve, postgres):
    gateway, outcomes = serve(max_attempts=1), []

    def log_in_often():
        for _ in range(150):
            with gateway.flight("ana") as ana:
                try:
                    outcomes.append(ana.value("SELECT 1"))
                except pa.ArrowException as error:
                    outcomes.append(status_of(error))

    logins = in_background(log_in_often)
    while not logins.done():
        postgres.end_sessions()
    logins.result()
    assert set(outcomes) - {1} == {"UNAVAILABLE"}


each_path = pytest.mark.parametrize(("where", "parameters"), [("", None), ("WHERE $1 = 1", (1,))])


@each_path
def test_types_that_the_driver_misreads_arrive_right(serve, where, parameters):
    values = {
        "12.5::money": "$12.50",
        "ARRAY[1::money]": "{$1.00}",
        "4000000000::oid": 4000000000,
        "ARRAY[4000000000::oid, NULL]": [4000000000, None],
        "'10.0.0.1/8'::inet": "10.0.0.1/8",
        "NULL::inet": None,
        "'01:02:03+04'::timetz": "01:02:03+04",
        "int4range(1, 3)": "[1,3)",
        "'<a/>'::xml": "<a/>",
        "'a'::bytea": b"a",
        "ROW('abcd'::text)": "(abcd)",
        "ARRAY[ROW(1, 2)]": '{"(1,2)"}',
    }
    columns = ", ".join(f'{sql} AS "Odd {index}"' for index, sql in enumerate(values))
    with serve().adbc("ana") as ana:
        assert rows(ana, f"SELECT {columns} {where}; -- done", parameters) == [tuple(values.values())]
        ordered = f"SELECT i::money FROM generate_series(1, 3) AS i {where} ORDER BY i DESC"
        assert rows(ana, ordered, parameters) == [("$3.00",), ("$2.00",), ("$1.00",)]


@each_path
def test_an_infinite_time_is_an_error_that_names_its_column(serve, where, parameters):
    values = [
        f"'{sign}infinity'::{kind}" for sign in ("", "-") for kind in ("date", "timestamp", "timestamptz")
    ]
    with serve().adbc("ana") as ana:
        for value in [*values, "ARRAY['infinity'::date]", "'294276-12-31'::timestamp"]:
            with fails("INVALID_ARGUMENT", "until", "cast it to text"):
                rows(ana, f"SELECT {value} AS until {where}", parameters)
        with ana.cursor() as cursor:
            cursor.execute(f"SELECT '4714-11-24 BC'::date, '4714-11-24 BC'::timestamp {where}", parameters)
            assert [column[0].value for column in cursor.fetch_arrow_table().columns] == [
                -2440588,
                -2440588 * 86400 * 10**6,
            ]


@each_path
def test_a_write_whose_rows_cannot_be_read_is_undone(serve, postgres, where, parameters):
    with serve().adbc("ana") as ana:
        for value in ("ARRAY[[id], [id]]", "'infinity'::date"):
            with fails("INVALID_ARGUMENT", "odd", "cast it to text"):
                rows(ana, f"INSERT INTO t SELECT 1 {where} RETURNING {value} AS odd", parameters)
        for value in ("ARRAY[id]", "id::money"):
            nested = f"WITH w AS (INSERT INTO t SELECT 1 {where} RETURNING id) SELECT {value} AS odd FROM w"
            with fails("INVALID_ARGUMENT", "odd", "cast it to text"):
                rows(ana, nested, parameters)
    assert postgres.rows("SELECT * FROM t") == []


@each_path
def test_a_write_returns_arrays_and_types_that_the_driver_misreads(serve, postgres, where, parameters):
    with serve().adbc("ana") as ana:
        insert = f"INSERT INTO t SELECT 7 {where} RETURNING ARRAY[id, 8], id::money -- done"
        assert rows(ana, insert, parameters) == [([7, 8], "$7.00")]
        assert rows(ana, f"SELECT ARRAY[id] FROM t {where} FOR UPDATE SKIP LOCKED", parameters) == [([7],)]
        assert rows(ana, "UPDATE t SET id = $1 + $2 RETURNING ARRAY[id]", (4, 5)) == [([9],)]
        assert rows(ana, f"DELETE FROM t {where} RETURNING ARRAY[id]", parameters) == [([9],)]
    assert postgres.rows("SELECT * FROM t") == []


@each_path
def test_a_null_record_hides_none_that_follow(serve, postgres, where, parameters):
    postgres.execute("CREATE TYPE pair AS (x INT, y TEXT)")
    sql = f"SELECT CASE WHEN i <> 2 THEN (i, 'a')::pair END FROM generate_series(1, 3) AS i {where}"
    with serve().adbc("ana") as ana:
        assert rows(ana, sql, parameters) == [("(1,a)",), (None,), ("(3,a)",)]


def test_a_write_returns_an_array_that_was_bound_as_null(serve, postgres):
    postgres.execute("CREATE TABLE w (v TEXT, a INT[])")
    with serve().adbc("ana") as ana:
        assert rows(ana, "INSERT INTO w VALUES ($1, $2) RETURNING *", ("x", None)) == [("x", None)]


@each_path
def test_an_array_of_several_dimensions_is_never_flattened(serve, postgres, where, parameters):
    postgres.execute("CREATE TYPE board AS (cells INT[])")
    late = "CASE i WHEN 50000 THEN '{{1,2},{3,4}}' ELSE ARRAY[i] END"
    with serve().adbc("ana") as ana:
        with fails("INVALID_ARGUMENT", '"grid"', "several dimensions", "cast it to text"):
            sql = f"SELECT ARRAY[i] AS fine, {late} AS grid FROM generate_series(1, 50000) AS i {where}"
            rows(ana, sql, parameters)
        values = "'{{1,2},{3,4}}'::int[]::text, ROW('{{1},{2}}')::board, '{}'::int[], NULL::int[], ARRAY['a']"
        assert rows(ana, f"SELECT {values} {where}", parameters) == [
            ("{{1,2},{3,4}}", '("{{1},{2}}")', [], None, ["a"])
        ]
