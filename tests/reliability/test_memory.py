"""A statement that would use up the machine's memory fails alone, also where DuckDB does not count it."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import reduce
from itertools import count, cycle
from threading import Event

import pyarrow
import pytest

from harness import SLOW, configuration, fails, in_background, run, wait_until
from harness.errors import status_of
from harness.gateway import ROLES

LIMIT = 256 << 20
# The code, the stacks, and what each thread takes before it asks.
UNCOUNTED = 100 << 20


def nested(form, depth, core="x"):
    return f"SELECT {reduce(lambda inner, _: form.format(inner), range(depth), core)} FROM range(3) t(x)"


DOUBLINGS = ", ".join(f"c{i + 1} AS NOT MATERIALIZED (FROM c{i} UNION ALL FROM c{i})" for i in range(40))
HOGS = {
    "the parser's copies": nested("CASE {} WHEN 1 THEN 1 WHEN 2 THEN 2 WHEN 3 THEN 3 END", 40),
    "the binder's copies": nested("({} BETWEEN false AND true)", 40, "x = 1"),
    "macros": nested("nullif({}, 1)", 40),
    "the optimizer's copies": f"WITH c0 AS NOT MATERIALIZED (SELECT 1), {DOUBLINGS} FROM c40",
    "a folded constant": "SELECT len(range(4000000000))",
    "a vector's lists": "SELECT max(list_sum(list_resize([1], 5000000 + x))) FROM range(2048) t(x)",
    "an Arrow batch": "SELECT repeat('x', 200000) FROM range(100000)",
    "a vector's strings": "SELECT max(length(repeat('x', 1000000 + x))) FROM range(2048) t(x)",
    "a statement of several steps": f"PIVOT ({nested('nullif({}, 1)', 40).replace(' FROM', ' n FROM')}) ON n",
}


@pytest.fixture
def gateway(start):
    gateway = start({"limits": {"max_memory": LIMIT}})
    yield gateway
    assert gateway.peak_memory < LIMIT + UNCOUNTED
    gateway.assert_nothing_held()


@pytest.mark.parametrize("sql", HOGS.values(), ids=HOGS)
def test_it_fails_alone(gateway, sql):
    with gateway.flight("ana") as ana, gateway.flight("bob") as bob:
        ana.update("CREATE TEMP TABLE mine AS SELECT 1")
        bob.update("BEGIN; CREATE TABLE t AS SELECT 2")
        with fails("RESOURCE_EXHAUSTED", "limits.max_memory"):
            ana.table(sql)
        bob.update("COMMIT")
        assert ana.rows("FROM mine, t") == [(1, 2)]
        assert ana.value("SELECT count(DISTINCT x) FROM range(2000000) t(x)") == 2_000_000


def test_small_statements_beside_it_are_not_refused_and_the_memory_goes_back(gateway):
    before = gateway.memory
    with gateway.flight("ana") as ana, gateway.flight("bob") as bob, ThreadPoolExecutor() as pool:

        def hog():
            for sql in reversed(HOGS.values()):
                with fails("RESOURCE_EXHAUSTED"):
                    ana.table(sql)

        bob.update("CREATE TABLE t (i INT)")
        hogging, written = pool.submit(hog), 0
        while not hogging.done():
            written += bob.update("INSERT INTO t VALUES (1)")
            assert bob.value("SELECT count(*) FROM t") == written
        hogging.result()
    wait_until(lambda: gateway.memory < before + LIMIT / 2, timeout=20)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT reservoir_quantile(x, 0.5, 200000000) FROM range(1000) t(x)",
        "COPY (SELECT repeat(md5(x::TEXT), 200) FROM range(10000) t(x)) TO 'out/a.parquet'"
        " (COMPRESSION brotli)",
    ],
    ids=["one reservoir", "brotli"],
)
def test_code_that_would_not_survive_a_refusal_gets_none(start, tmp_path, sql):
    backend = {"path": ":memory:", "allowed_paths": [str(tmp_path / "out")]}
    (tmp_path / "out").mkdir()
    gateway = start({"limits": {"max_memory": LIMIT}, "backends": {"local": backend}})
    with gateway.flight("admin") as admin:
        admin.update("CREATE TABLE t AS SELECT 1")
        assert outcome(admin.table, sql.replace("out/", f"{tmp_path}/out/")) in ("OK", "RESOURCE_EXHAUSTED")
        assert admin.value("FROM t") == 1
    gateway.assert_nothing_held()


def test_what_cannot_be_refused_is_interrupted(start):
    gateway = start({"limits": {"max_memory": LIMIT}})
    with gateway.flight("ana") as ana:
        ana.update("CREATE TEMP TABLE mine AS SELECT 1")
        with fails("RESOURCE_EXHAUSTED", "limits.max_memory", "interrupted"):
            ana.table(
                "SELECT x // 100, reservoir_quantile(x, 0.5, 100) FROM range(10000000000) t(x) GROUP BY 1"
            )
        assert ana.value("FROM mine") == 1
    assert gateway.peak_memory < LIMIT + 2 * UNCOUNTED
    gateway.assert_nothing_held()


def outcome(call, sql):
    try:
        call(sql)
    except pyarrow.ArrowException as error:
        return status_of(error)
    return "OK"


class Writers:
    """Sessions that insert numbered batches, beside one that repeats some hogs."""

    def __init__(self, gateway, rows, key=""):
        self.rows = rows
        self.gateway, self.numbers, self.outcomes, self.stop = gateway, count(), {}, Event()
        with gateway.flight("ana") as ana:
            ana.update(f"CREATE TABLE t (i BIGINT {key}, hash TEXT)")

    def write(self):
        with self.gateway.flight("bob") as bob:
            while not self.stop.is_set():
                number = next(self.numbers)
                rows = f"range({number * self.rows}, {(number + 1) * self.rows}) t(i)"
                self.outcomes[number] = outcome(
                    bob.update, f"INSERT INTO t SELECT i, md5(i::TEXT) FROM {rows}"
                )

    def run(self, hogs, until):
        with self.gateway.flight("ana") as ana, ThreadPoolExecutor() as pool:
            writers = [pool.submit(self.write) for _ in range(3)]
            try:
                wait_until(lambda: outcome(ana.table, next(hogs)) and until(), timeout=120)
            finally:
                self.stop.set()
            for writer in writers:
                writer.result()

    def assert_whole(self, gateway):
        """Each batch is there in full, or not at all if its outcome allows that."""
        with gateway.flight("ana") as ana:
            right = "count(*) FILTER (hash = md5(i::TEXT))"
            found = ana.rows(f"SELECT i // {self.rows}, count(*), {right} FROM t GROUP BY 1")
        assert [batch for batch in found if batch[1:] != (self.rows, self.rows)] == []
        certain = {number for number, *_ in found if self.outcomes[number] != "UNAVAILABLE"}
        assert certain == {number for number, status in self.outcomes.items() if status == "OK"}


def test_commits_beside_a_hog_are_never_refused(start):
    gateway = start({"limits": {"max_memory": 2 * LIMIT}})
    writers = Writers(gateway, 20_000, "PRIMARY KEY")
    writers.run(cycle([HOGS["macros"]]), until=lambda: len(writers.outcomes) > 300)
    assert set(writers.outcomes.values()) == {"OK"}
    writers.assert_whole(gateway)
    gateway.assert_nothing_held()


def test_commits_that_run_out_of_the_engines_own_memory_damage_nothing(start, tmp_path):
    database = {"path": str(tmp_path / "starved.duckdb")}
    gateway = start({"backends": {"local": database | {"memory_limit": "25MB"}}})
    writers = Writers(gateway, 20_000)
    lists = (
        f"SELECT len(list(x)) FROM range({rows}) t(x)" for rows in cycle(range(300_000, 3_000_000, 50_000))
    )
    writers.run(lists, until=lambda: gateway.log.count("had a fatal error") >= 20)
    assert set(writers.outcomes.values()) == {"OK", "RESOURCE_EXHAUSTED", "UNAVAILABLE"}
    gateway.close()
    writers.assert_whole(start({"backends": {"local": database}}))


def test_a_write_that_is_refused_memory_has_not_happened(start):
    gateway = start({"backends": {"local": {"memory_limit": "50MB"}}})
    writers = Writers(gateway, 1)
    hog = "SELECT len(list(x)) FROM range(300000000) t(x)"
    writers.run(cycle([hog]), until=lambda: list(writers.outcomes.values()).count("RESOURCE_EXHAUSTED") >= 50)
    wait_until(lambda: gateway.status()["backends"][0]["healthy"])
    writers.assert_whole(gateway)


def test_an_open_write_does_not_lift_the_limit(gateway):
    with gateway.flight("ana") as ana, gateway.flight("bob") as bob:
        writer = bob.id()
        slow = in_background(bob.update, f"CREATE TABLE t AS {SLOW}")
        gateway.wait_until_running(writer)
        with fails("RESOURCE_EXHAUSTED", "limits.max_memory"):
            ana.table(HOGS["a vector's strings"])
        gateway.cli("kill", str(writer), "--query")
        with fails("CANCELLED"):
            slow.result()


def test_a_commit_that_runs_out_of_memory_leaves_no_key_behind(start):
    gateway = start({"backends": {"local": {"memory_limit": "100MB"}}})
    with gateway.flight("ana") as ana:

        def insert(verb, first, step):
            return ana.update(
                f"{verb} INTO t SELECT md5(i::TEXT) FROM range({first}, {first + 100_000}, {step}) t(i)"
            )

        ana.update("CREATE TABLE t (hash TEXT PRIMARY KEY)")
        with fails("UNAVAILABLE", "the commit ran out of memory"):
            for first in range(0, 10_000_000, 100_000):
                insert("INSERT", first, 1)
        gateway.wait_for_log("the database is open again")
        assert insert("INSERT OR IGNORE", first, 1000) == 100
    gateway.assert_nothing_held()


def test_databases_and_results_share_the_limit(start):
    backends = {"other": {"kind": "duckdb", "path": ":memory:"}}
    users = {user: {"backends": ["local"]} for user in ROLES}
    gateway = start({"limits": {"max_memory": LIMIT}, "backends": backends, "users": users})
    with ExitStack() as stack:
        sessions = [stack.enter_context(gateway.flight("ana")) for _ in range(20)]
        assert sessions[0].value("SELECT current_setting('memory_limit')") == "102.3 MiB"
        tickets = [session.ticket("FROM range(1000000000)") for session in sessions]
        wait_until(lambda: gateway.status()["held"]["result_memory"] >= LIMIT / 5)
        with fails("RESOURCE_EXHAUSTED", "max_result_memory"):
            sessions[-1].fetch(tickets[-1])
    gateway.assert_nothing_held()


def test_a_limit_too_small_to_start_is_named(tmp_path):
    (tmp_path / "flightgate.toml").write_text(configuration({"limits": {"max_memory": "8MB"}}))
    assert "limits.max_memory" in run("check", folder=tmp_path, check=False).stderr


def test_a_database_spills_before_it_reaches_the_limit(gateway):
    with gateway.flight("ana") as ana:
        assert ana.value("SELECT current_setting('memory_limit')") == "204.7 MiB"
        assert ana.value("SELECT count(DISTINCT x) FROM range(20000000) t(x)") == 20_000_000
