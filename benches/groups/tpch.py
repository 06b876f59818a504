"""TPC-H at scale 1 through the gateway, against the same engine in-process."""

import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from importlib.resources import files
from typing import Any

import duckdb

import data
from lab import Lab, tool
from measure import Contender, Row, Sample, expect, once

# Sail's package has the queries. Number 15 makes and drops a view around its own.
SCRIPTS = [(files("pysail") / f"data/tpch/queries/q{number}.sql").read_text() for number in range(1, 23)]
STATEMENTS = [sql for script in SCRIPTS for sql in script.split(";")[:-1]]


def fetch(cursor: Any, sql: str) -> Any:
    if isinstance(cursor, duckdb.DuckDBPyConnection):
        return None if (result := cursor.sql(sql)) is None else result.to_arrow_table()
    return cursor.execute(sql).fetch_arrow_table()


def fetch_after_calls(idle: Any, engine: Any, sql: str) -> Any:
    """The least that any server could cost: the driver's calls, answered at once, and the engine's work."""
    fetch(idle, sql)
    return fetch(engine, sql)


def tpch(lab: Lab) -> Iterator[Row]:
    folder = data.FOLDER / "tpch"
    generate = [tool("tpchgen-cli", "tpchgen-cli"), "parquet", "-s", "1", "--output-dir", folder]
    subprocess.run(generate, check=True, capture_output=True)
    load = "".join(f"CREATE TABLE {file.stem} AS FROM '{file}';" for file in sorted(folder.glob("*.parquet")))
    _, server = lab.gateway({"backends": {"local": {"init_sql": f"{load} CHECKPOINT"}}})
    engine = lab.enter_context(duckdb.connect(lab.folder / "own.duckdb")).execute(f"{load} CHECKPOINT")
    cursor = lab.enter_context(lab.enter_context(server.adbc()).cursor())

    idle = lab.enter_context(lab.enter_context(lab.helper("upstream").adbc()).cursor())

    def answers(run: Callable[[str], Any]) -> list[list[str]]:
        """Each query's number of rows, and the start of its first column. Both sides deliver Arrow."""
        results = [(sql, run(sql)) for sql in STATEMENTS]
        queries = [table for sql, table in results if " view " not in sql.lower()]
        return [
            [str(len(table)), *(str(value)[:12] for value in table[0][:20].to_pylist())] for table in queries
        ]

    expected = answers(partial(fetch, engine))

    def timed(run: Callable[[str], Any]) -> Callable[[], Sample]:
        return partial(once, lambda: expect(answers(run), expected))

    floor = timed(partial(fetch_after_calls, idle, engine))
    contenders = [
        server.contender(timed(partial(fetch, cursor))),
        Contender("DuckDB in-process", timed(partial(fetch, engine))),
        Contender("the same, and the driver's calls to no engine", floor, is_yardstick=True),
    ]
    yield Row("TPC-H scale 1, all 22 queries", "time", contenders, 0.95)
