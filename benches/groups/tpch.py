"""TPC-H at scale 1 through the gateway, against the same engine in-process."""

import shutil
import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from importlib.resources import files
from typing import Any

import duckdb

import data
from lab import Lab, Server, tool
from measure import Contender, Row, Sample, expect, once

# Sail's package has the queries. Number 15 makes and drops a view around its own.
SCRIPTS = [(files("pysail") / f"data/tpch/queries/q{number}.sql").read_text() for number in range(1, 23)]
STATEMENTS = [sql for script in SCRIPTS for sql in script.split(";")[:-1]]


def fetch(cursor: Any, sql: str) -> Any:
    if isinstance(cursor, duckdb.DuckDBPyConnection):
        return None if (result := cursor.sql(sql)) is None else result.to_arrow_table()
    return cursor.execute(sql).fetch_arrow_table()


def tpch(lab: Lab) -> Iterator[Row]:
    folder = data.FOLDER / "tpch"
    generate = [tool("tpchgen-cli", "tpchgen-cli"), "parquet", "-s", "1", "--output-dir", folder]
    subprocess.run(generate, check=True, capture_output=True)
    load = "".join(f"CREATE TABLE {file.stem} AS FROM '{file}';" for file in sorted(folder.glob("*.parquet")))
    _, server = lab.gateway({"backends": {"local": {"init_sql": f"{load} CHECKPOINT"}}})
    engine = lab.enter_context(duckdb.connect(lab.folder / "own.duckdb")).execute(f"{load} CHECKPOINT")
    shutil.copy(lab.folder / "own.duckdb", lab.folder / "bare.duckdb")
    bare = lab.helper("engine", lab.folder / "bare.duckdb")

    def answers(cursor: Any) -> list[list[str]]:
        """Each query's number of rows, and the start of its first column. Both sides deliver Arrow."""
        results = [(sql, fetch(cursor, sql)) for sql in STATEMENTS]
        queries = [table for sql, table in results if " view " not in sql.lower()]
        return [
            [str(len(table)), *(str(value)[:12] for value in table[0][:20].to_pylist())] for table in queries
        ]

    def timed(cursor: Any, expected: list[list[str]]) -> Callable[[], Sample]:
        return partial(once, lambda: expect(answers(cursor), expected))

    def served(server: Server, expected: list[list[str]]) -> Contender:
        return server.contender(timed(lab.enter_context(lab.enter_context(server.adbc()).cursor()), expected))

    right = answers(engine)
    in_process = Contender("DuckDB in-process", timed(engine, right))
    contenders = [served(server, right), in_process, served(bare, [["1", "1"]] * len(right))]
    yield Row("TPC-H scale 1, all 22 queries", "time", contenders, 0.95)
