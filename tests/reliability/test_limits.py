"""Past a stated limit there is a quick refusal that names it. Below it, the gateway copes."""

import contextlib
import resource

import psutil
import pyarrow as pa
import pytest

from harness import ENDLESS, fails, pb, wait_until

pytestmark = pytest.mark.timeout(30)
MEMORY_CAP = 1 << 30


@pytest.fixture
def limited(start):
    """Starts a gateway with these limits. It must stay under the cap, and still answer afterwards."""
    gateways = []

    def limited(**limits):
        gateways.append(start({"limits": limits}))
        return gateways[-1]

    yield limited
    for gateway in gateways:
        with gateway.flight("bob") as client:
            assert client.value("SELECT 1") == 1
        assert gateway.peak_memory < MEMORY_CAP
        gateway.cli("kill", "--user", "ana")
        gateway.assert_nothing_held()


def test_sql_length(limited):
    client = limited().flight("ana")
    assert client.value(f"SELECT length('{'x' * 15_000_000}')") == 15_000_000
    for length in (16 << 20, 64 << 20):
        with fails("RESOURCE_EXHAUSTED", "max_sql_size"):
            client.info(f"SELECT '{'x' * length}'")


def test_sql_tokens(limited):
    client = limited().flight("ana")
    client.update("CREATE TABLE t (a INT, b INT, c INT)")
    assert client.update(f"INSERT INTO t VALUES {'(1,2,3),' * 19_999}(1,2,3)") == 20_000
    with fails("RESOURCE_EXHAUSTED", "max_sql_tokens", "ingest"):
        client.update(f"INSERT INTO t VALUES {'(1,2,3),' * 2_000_000}(1,2,3)")


@pytest.mark.parametrize("last", ["SELECT CONNECTION_ID() AS id", "SELECT 1 AS id"])
def test_a_long_script_of_control_statements_takes_time_in_step_with_its_length(limited, last):
    client = limited().flight("ana")
    assert client.table("SHOW PROCESSLIST; SET wait_timeout = 99;" * 100_000 + last).column_names == ["id"]


def test_running_out_of_threads_fails_statements_and_nothing_else(limited):
    gateway = limited()
    process, clients = psutil.Process(gateway.pid), [gateway.flight("ana") for _ in range(40)]
    assert [client.value("SELECT 1") for client in clients] == [1] * 40
    # Root has no limit on threads, but each needs 16 MiB of addresses for its stack.
    process.rlimit(resource.RLIMIT_AS, (process.memory_info().vms + (15 << 20), resource.RLIM_INFINITY))
    for client in clients:
        with contextlib.suppress(pa.ArrowException):
            client.info(ENDLESS, timeout=5)
    assert "cannot start a thread" in gateway.log
    for client in clients:
        client.update(f"KILL QUERY {client.id()}")
    process.rlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    assert [client.value("SELECT 1") for client in clients] == [1] * 40


def test_a_listing_shows_the_start_of_a_long_statement(limited):
    gateway = limited()
    gateway.flight("ana").ticket(f"{ENDLESS} -- {'x' * 5_000_000}")
    (session,) = gateway.sessions()
    assert session["info"] == f"{ENDLESS} -- ".ljust(64 << 10, "x") + "…"


@pytest.mark.parametrize(
    ("opening", "closing"), [("(", ")"), ("abs(", ")"), ("(SELECT ", ")"), ("[", "][1]")]
)
def test_sql_nesting(limited, opening, closing):
    client = limited().flight("ana")
    assert client.value(f"SELECT {opening * 100}1{closing * 100}") == 1
    with fails("RESOURCE_EXHAUSTED", "max_sql_nesting"):
        client.info(f"SELECT {opening * 500_000}1{closing * 500_000}")


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT " + "NOT " * 200_000 + "true",
        "SELECT " + "1 + " * 200_000 + "1",
        "SELECT " + "- " * 200_000 + "1",
        "SELECT 1" + "::INT" * 200_000,
        "SELECT " + "CASE WHEN true THEN " * 50_000 + "1" + " END" * 50_000,
        "SELECT " + "(SELECT " * 990 + "1" + ")" * 990,
        "FROM range(1) t" + ", range(1)" * 50_000,
        "EXPLAIN " * 50_000 + "SELECT 1",
    ],
    ids=lambda sql: sql[:24],
)
def test_depth_without_brackets_is_an_error_and_no_crash(limited, sql):
    with fails(("INVALID_ARGUMENT", "RESOURCE_EXHAUSTED", "UNIMPLEMENTED")):
        limited().flight("ana").table(sql)


def test_parameters(limited):
    client = limited(max_parameters_size="1MB").flight("ana")
    client.update("CREATE TABLE t (i BIGINT)")
    handle = client.prepare("INSERT INTO t VALUES (?)").prepared_statement_handle
    insert = pb.CommandPreparedStatementUpdate(prepared_statement_handle=handle)
    with fails("RESOURCE_EXHAUSTED", "max_parameters_size"):
        client.update(insert, pa.table({"0": range(200_000)}))
    assert client.update(insert, pa.table({"0": range(100_000)})) == 100_000
    assert client.value("SELECT count(*) FROM t") == 100_000


def test_parameters_in_string_views_count_by_their_size(limited):
    client = limited(max_parameters_size="1MB").flight("ana")
    client.update("CREATE TABLE t (s TEXT)")
    handle = client.prepare("INSERT INTO t VALUES (?)").prepared_statement_handle
    insert = pb.CommandPreparedStatementUpdate(prepared_statement_handle=handle)
    views = pa.table({"0": pa.array([f"{n:0100}" for n in range(10_000)], pa.string_view())})
    with fails("RESOURCE_EXHAUSTED", "max_parameters_size"):
        client.update(insert, views)
    assert (
        client.update(insert, pa.table({"0": pa.array(views[0][:5000].to_pylist(), pa.string_view())}))
        == 5000
    )


def test_a_placeholder_with_a_huge_number(limited):
    with fails(("RESOURCE_EXHAUSTED", "INVALID_ARGUMENT")):
        limited().flight("ana").prepare("SELECT $2000000000")


def test_message_size(limited):
    client = limited(max_message_size="1MB").flight("ana")
    create = pb.CommandStatementIngest(
        table="t", table_definition_options={"if_not_exist": 1, "if_exists": 1}
    )
    table = pa.table({"i": range(200_000)})
    with fails("RESOURCE_EXHAUSTED", "max_message_size"):
        client.update(create, table)
    assert client.update(create, pa.Table.from_batches(table.to_batches(100_000))) == 200_000


def test_all_results_in_flight_share_one_budget(limited):
    gateway = limited(max_result_memory="100MB")
    readers = [gateway.flight("ana") for _ in range(60)]
    tickets = [reader.ticket(ENDLESS) for reader in readers]
    wait_until(lambda: gateway.status()["held"]["statements"] <= 10)
    assert gateway.status()["held"]["result_memory"] < 120e6
    with fails("RESOURCE_EXHAUSTED", "max_result_memory"):
        readers[-1].fetch(tickets[-1])
    assert readers[-1].value("SELECT count(*) FROM range(10)") == 10

    gateway.cli("kill", "--user", "ana")
    gateway.assert_nothing_held()
    assert gateway.flight("ana").table("FROM range(3000000)").num_rows == 3_000_000


def test_results_set_aside_share_one_limit_on_disk(limited):
    gateway = limited(max_set_aside_total="30MB")
    first, second = gateway.flight("ana"), gateway.flight("ana")
    # 40 MB each, of which 16 MiB stay in memory.
    kept = first.ticket("FROM range(5000000)")
    assert first.value("SELECT 1") == 1
    stream = second.get(second.ticket("FROM range(9000000)"))
    rows = stream.read_chunk().data.num_rows
    with fails("RESOURCE_EXHAUSTED", "max_set_aside_total"):
        second.info("SELECT 1")
    assert gateway.status()["held"]["result_disk"] < 31e6
    assert rows + sum(chunk.data.num_rows for chunk in stream) == 9_000_000
    assert first.fetch(kept).num_rows == 5_000_000
