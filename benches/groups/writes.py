"""Ingest and batched inserts, to a database on disk."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import duckdb
import pyarrow
import pyarrow.parquet as parquet

import data
from lab import Lab
from measure import Contender, Row, Sample, expect, once

INGESTED, BATCHED = 2_000_000, 100_000
# The engine's row group. Other sizes can halve its speed in-process.
BATCH_ROWS = 122_880
# The engine's own `executemany` takes the same time for each row, and minutes for them all.
BATCHED_IN_PROCESS = 3000
CREATE = "CREATE OR REPLACE TABLE batched (id BIGINT, bucket BIGINT, amount DOUBLE, label TEXT)"


def writes(lab: Lab) -> Iterator[Row]:
    _, gateway = lab.gateway()
    engine = lab.enter_context(duckdb.connect(lab.folder / "own.duckdb"))
    table = parquet.read_table(data.file("narrow")).slice(0, INGESTED).combine_chunks()
    table = pyarrow.Table.from_batches(table.to_batches(BATCH_ROWS))
    servers = [gateway, *lab.peers]
    cursors = [lab.enter_context(lab.enter_context(server.adbc()).cursor()) for server in servers]

    def ingest(cursor: Any, load: Any) -> Sample:
        cursor.execute("DROP TABLE IF EXISTS ingested").fetchall()
        sample = once(load)
        expect(cursor.execute("SELECT sum(id) FROM ingested").fetchall(), [(data.id_sum(INGESTED),)])
        return sample

    ours, *peers = [
        Contender(
            server.name, partial(ingest, cursor, partial(cursor.adbc_ingest, "ingested", table)), server.pid
        )
        for server, cursor in zip(servers, cursors, strict=True)
    ]
    nowhere = lab.enter_context(lab.enter_context(lab.helper("upstream").adbc()).cursor())
    uploader = lab.enter_context(ThreadPoolExecutor())

    def in_process() -> None:
        engine.from_arrow(table).create("ingested")

    def beside_an_upload() -> None:
        """The two things that any server must wait for, with nothing between them."""
        upload = uploader.submit(nowhere.adbc_ingest, "ingested", table)
        in_process()
        upload.result()

    least = Contender("DuckDB beside an upload", partial(ingest, engine, beside_an_upload), is_yardstick=True)
    if peers:
        yield Row("ADBC ingest of 2M rows", "time", [ours, *peers, least], 2)
    alone = Contender("DuckDB in-process", partial(ingest, engine, in_process))
    yield Row("Ingest, against the engine alone", "time", [ours, alone, least], 0.83)

    def by_rows(cursor: Any, rows: list[tuple[Any, ...]]) -> None:
        cursor.executemany("INSERT INTO batched VALUES (?, ?, ?, ?)", rows)

    def as_arrow(cursor: Any, rows: list[tuple[Any, ...]]) -> None:
        columns = list(zip(*rows, strict=True))
        cursor.from_arrow(pyarrow.table(columns, table.column_names)).insert_into("batched")

    def insert(cursor: Any, count: int, send: Any = by_rows) -> Sample:
        rows = [tuple(row.values()) for row in table.slice(0, count).to_pylist()]
        cursor.execute(CREATE).fetchall()
        cursor.execute("BEGIN").fetchall()
        sample = once(lambda: (send(cursor, rows), cursor.execute("COMMIT")), count)
        expect(cursor.execute("SELECT sum(id) FROM batched").fetchall(), [(data.id_sum(count),)])
        return sample

    contenders = [
        Contender(gateway.name, partial(insert, cursors[0], BATCHED), gateway.pid),
        Contender("DuckDB in-process", partial(insert, engine, BATCHED_IN_PROCESS)),
        Contender("the same, given Arrow", partial(insert, engine, BATCHED, as_arrow), is_yardstick=True),
    ]
    yield Row("`executemany` of 100,000 rows", " rows/s", contenders, 10)
