"""Apache Doris and StarRocks, through a double of each."""

import threading

import pyarrow as pa
import pytest
import trustme

from harness import fails, in_background, pb, rows, wait_until
from harness.gateway import NOBODY_LISTENS
from upstream.warehouse import INTERNAL_ADDRESS, LOGIN, PATIENCE, Warehouse, meeting

NUMBERS = "SELECT i FROM range(90000) t(i) ORDER BY i"
ALL = [(i,) for i in range(90000)]
NOBODY = f"grpc+tcp://127.0.0.1:{NOBODY_LISTENS.getsockname()[1]}"
each_engine = pytest.mark.parametrize("name", ["DorisFE", "StarRocks"])


@pytest.fixture
def name():
    return "DorisFE"


@pytest.fixture
def warehouse(name):
    with Warehouse(name) as warehouse:
        yield warehouse


@pytest.fixture
def settings():
    return {}


@pytest.fixture
def gateway(warehouse, start, settings):
    gateway = start(warehouse.config(**settings))
    yield gateway
    for user in ("ana", "bob"):
        gateway.cli("kill", "--user", user, check=False)
    gateway.assert_nothing_held()
    wait_until(lambda: not warehouse.sessions)


@pytest.fixture
def ana(gateway):
    return gateway.flight("ana")


def assert_no_secret(text, warehouse):
    assert warehouse.tokens
    for secret in [*warehouse.tokens, *warehouse.queries, INTERNAL_ADDRESS, LOGIN["password"]]:
        assert secret not in text


def test_endpoints_on_other_hosts_are_fetched_at_once_as_one_stream(warehouse, ana):
    warehouse.before_part = meeting(3)
    info = ana.info(NUMBERS)
    assert [endpoint.locations for endpoint in info.endpoints] == [[]]
    assert_no_secret(repr(info.serialize()), warehouse)
    assert sorted(ana.fetch(info.endpoints[0].ticket)["i"].to_pylist()) == list(range(90000))


def test_ordered_endpoints_keep_their_order_though_the_last_is_ready_first(warehouse, ana):
    warehouse.is_ordered = True
    warehouse.before_part = lambda query, part: part > 0 or wait_until(lambda: query.done == {1, 2})
    assert ana.rows(NUMBERS) == ALL


@pytest.mark.parametrize("is_ordered", [True, False])
def test_many_more_endpoints_than_are_fetched_at_once_lose_no_row(start, is_ordered):
    with Warehouse("DorisFE", workers=1) as warehouse:
        warehouse.workers *= 40
        warehouse.is_ordered = is_ordered
        with start(warehouse.config()).flight("ana") as ana:
            assert (list if is_ordered else sorted)(ana.rows(NUMBERS)) == ALL


def test_other_hosts_get_no_credentials_and_their_token_is_not_taken_up(warehouse, ana):
    assert [ana.value(f"SELECT {number}") for number in range(3)] == [0, 1, 2]
    assert [worker.authorizations for worker in warehouse.workers] == [[], [], []]
    assert len(warehouse.tokens) == 1


def test_a_host_that_needs_the_token_is_an_error_that_names_the_setting(warehouse, ana):
    warehouse.results_need_token = True
    with fails("UNAVAILABLE", "backends.local.trusted_endpoint_hosts") as caught:
        ana.rows(NUMBERS)
    assert str(warehouse.workers[0].port) not in str(caught.value)


@pytest.mark.parametrize("settings", [{"trusted_endpoint_hosts": ["127.0.0.*"]}])
def test_a_trusted_host_gets_the_token(warehouse, ana):
    warehouse.results_need_token = True
    assert sorted(ana.rows(NUMBERS)) == ALL


@pytest.mark.parametrize("locations", [[], ["arrow-flight-reuse-connection://?"], [NOBODY, "worker"]])
def test_an_endpoint_is_read_from_whichever_of_its_locations_answers(warehouse, ana, locations):
    warehouse.locate = lambda part: [
        warehouse.worker_of(part)[0] if at == "worker" else at for at in locations
    ]
    assert sorted(ana.rows(NUMBERS)) == ALL


def test_an_unreachable_endpoint_is_an_error_that_keeps_the_sessions_state(warehouse, gateway, ana):
    ana.update("CREATE TEMP TABLE mine AS SELECT 7")
    warehouse.locate = lambda part: [NOBODY] if part == 2 else warehouse.worker_of(part)
    with fails("UNAVAILABLE", "the backend local") as caught:
        ana.rows(NUMBERS)
    assert NOBODY.rpartition(":")[2] not in str(caught.value)
    gateway.wait_for_log(NOBODY.rpartition(":")[2])
    warehouse.locate = warehouse.worker_of
    assert ana.value("SELECT * FROM mine") == 7


def test_a_part_that_fails_is_an_error_without_its_ticket(warehouse, ana):
    warehouse.before_part = lambda query, part: part == 1 and query.done.add(1)
    with fails("INVALID_ARGUMENT", "is gone") as caught:
        ana.rows(NUMBERS)
    assert_no_secret(str(caught.value), warehouse)


@each_engine
def test_an_sql_error_has_no_secret_and_says_nothing_about_health(warehouse, gateway, ana):
    with fails("INVALID_ARGUMENT", "nowhere") as caught:
        ana.rows("SELECT * FROM nowhere")
    assert_no_secret(str(caught.value) + gateway.log, warehouse)
    assert gateway.status()["backends"][0]["healthy"]
    assert ana.value("SELECT 1") == 1
    assert len(warehouse.tokens) == 1


@pytest.mark.parametrize("name", ["DorisFE", "StarRocks", "Unheard-of"])
def test_a_write_runs_exactly_once_by_every_path(warehouse, gateway, ana):
    ana.update("CREATE TABLE t (i INTEGER)")
    ana.update("INSERT INTO t VALUES (1)")
    ana.info("INSERT INTO t VALUES (2)")
    handle = ana.prepare("INSERT INTO t VALUES (3)").prepared_statement_handle
    ana.update(pb.CommandPreparedStatementUpdate(prepared_statement_handle=handle))
    with gateway.adbc("ana") as adbc, adbc.cursor() as cursor:
        cursor.execute("INSERT INTO t VALUES (4)")
        with fails("UNIMPLEMENTED", "the backend local"):
            cursor.executemany("INSERT INTO t VALUES (?)", [(5,)])
    assert sorted(ana.rows("SELECT i FROM t")) == [(1,), (2,), (3,), (4,)]


@each_engine
def test_preparing_runs_nothing_and_reports_no_made_up_schema(warehouse, ana):
    prepared = ana.prepare("SELECT 1 AS one")
    assert pa.ipc.read_schema(pa.py_buffer(prepared.dataset_schema)).names == ["unknown"]
    assert warehouse.ran == []


def test_a_result_stays_whole_though_the_next_statement_would_drop_it(ana):
    large = "SELECT i FROM range(3000000) t(i)"
    ticket = ana.ticket(large)
    assert ana.value("SELECT 1") == 1
    assert ana.fetch(ticket).num_rows == 3000000


def test_leaving_a_result_early_cancels_its_query(warehouse, ana):
    reader = ana.get(ana.ticket("SELECT i FROM range(9000000) t(i)"))
    reader.read_chunk()
    reader.cancel()
    (query,) = warehouse.queries.values()
    wait_until(lambda: query.is_cancelled)
    assert ana.value("SELECT 1") == 1


@each_engine
def test_a_lost_session_without_state_is_replaced_unnoticed(warehouse, ana):
    ana.update("CREATE TABLE t (i INTEGER)")
    warehouse.forget(warehouse.tokens[-1])
    ana.update("INSERT INTO t VALUES (1)")
    assert ana.rows("SELECT i FROM t") == [(1,)]


@each_engine
def test_a_lost_session_with_state_is_reported_once(warehouse, ana):
    ana.update("CREATE TEMP TABLE mine AS SELECT 7")
    warehouse.forget(warehouse.tokens[-1])
    with fails("UNAVAILABLE", "was lost", "temporary tables") as caught:
        ana.value("SELECT 1")
    assert_no_secret(str(caught.value), warehouse)
    assert ana.value("SELECT 1") == 1


@each_engine
def test_sql_transactions_pass_through_but_drivers_are_offered_none(warehouse, gateway, ana):
    ana.update("CREATE TABLE t (i INTEGER); BEGIN; INSERT INTO t VALUES (1); ROLLBACK")
    ana.update("BEGIN; INSERT INTO t VALUES (2); COMMIT")
    assert ana.rows("SELECT i FROM t") == [(2,)]
    with fails("UNIMPLEMENTED", "no transactions"):
        ana.begin()


@each_engine
def test_metadata_that_fails_only_at_the_fetch_is_filled_by_sql(name, ana):
    ana.update("CREATE TABLE t (i INTEGER); CREATE VIEW v AS SELECT 1")
    assert ana.rows(pb.CommandGetTables()) == [
        ("memory", "main", "t", "TABLE"),
        ("memory", "main", "v", "VIEW"),
    ]
    assert ana.rows(pb.CommandGetTableTypes()) == [("TABLE",), ("VIEW",)]
    assert dict(ana.rows(pb.CommandGetSqlInfo(info=[0, 8, 500, 504]))) == {0: name, 8: 0, 500: True, 504: "`"}
    with fails("UNIMPLEMENTED", "GetPrimaryKeys"):
        ana.rows(pb.CommandGetPrimaryKeys(table="t"))


def test_the_schema_is_set_by_sql_and_again_on_a_new_lease(warehouse, ana):
    ana.update("CREATE SCHEMA `odd name`")
    assert ana.set_options(schema="odd name") == {}
    warehouse.forget(warehouse.tokens[-1])
    assert ana.value("SELECT current_schema()") == "odd name"


def test_rows_are_cast_to_the_schema_that_was_announced(warehouse, gateway, ana):
    warehouse.announce = lambda _: pa.schema([("i", pa.int16())])
    with gateway.adbc("ana") as adbc:
        assert rows(adbc, "SELECT 5::BIGINT AS i") == [(5,)]
    with fails("INVALID_ARGUMENT", "70000"):
        ana.rows("SELECT 70000::BIGINT AS i")
    warehouse.announce = lambda _: pa.schema([])
    assert ana.table("SELECT 'a' AS e").to_pylist() == [{"e": "a"}]


def test_a_kill_closes_the_upstream_session_while_its_result_is_awaited(warehouse, gateway, ana):
    reached = threading.Event()
    warehouse.before_part = lambda query, _: (reached.set(), wait_until(lambda: query.is_cancelled))
    session = ana.id()
    reading = in_background(ana.rows, NUMBERS)
    assert reached.wait(PATIENCE)
    gateway.cli("kill", session)
    with fails(("CANCELLED", "UNAUTHENTICATED"), "killed"):
        reading.result()
    wait_until(lambda: not warehouse.sessions)


@pytest.mark.parametrize(
    ("certified", "is_signed", "cause"),
    [("127.0.0.1", True, None), ("127.0.0.1", False, "certificate"), ("other.test", True, "not valid for")],
)
def test_tls_to_the_upstream_is_verified(start, tmp_path, certified, is_signed, cause):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    issued = (authority if is_signed else trustme.CA()).issue_cert(certified)
    pair = (issued.cert_chain_pems[0].bytes(), issued.private_key_pem.bytes())
    with Warehouse("DorisFE", tls_certificates=[pair]) as warehouse:
        settings = {"tls_ca": str(tmp_path / "ca.pem"), "trusted_endpoint_hosts": ["*"], "max_attempts": 1}
        gateway = start(warehouse.config(**settings))
        if cause is None:
            assert sorted(gateway.flight("ana").rows(NUMBERS)) == ALL
            # Its workers have no TLS, so even trust does not get them the token.
            assert [worker.authorizations for worker in warehouse.workers] == [[], [], []]
            return
        with fails("UNAVAILABLE", "the backend local"):
            gateway.flight("ana").rows(NUMBERS)
        gateway.wait_for_log(cause)
        assert warehouse.tokens == []
