"""A statement that would use up the machine's memory fails alone, also where DuckDB does not count it."""

from concurrent.futures import ThreadPoolExecutor
from functools import reduce

import pytest

from harness import fails, wait_until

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
    wait_until(lambda: gateway.memory < before + LIMIT / 2)


def test_a_database_spills_before_it_reaches_the_limit(gateway):
    with gateway.flight("ana") as ana:
        assert ana.value("SELECT current_setting('memory_limit')") == "204.7 MiB"
        assert ana.value("SELECT count(DISTINCT x) FROM range(20000000) t(x)") == 20_000_000
