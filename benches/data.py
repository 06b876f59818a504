"""The benchmark's tables, made once and kept as Parquet files."""

from pathlib import Path

import duckdb
import pyarrow
import pyarrow.parquet as parquet

from harness import ROOT
from lab import Server

FOLDER = ROOT / "target/bench"

NARROW = "i AS id, i % 1000 AS bucket, i / 7 AS amount, 'row-' || i % 1000 AS label"
WIDE = ", ".join(
    f"i % {n} AS n{n}, i / {n} AS d{n}, i % {n} = 0 AS b{n}, nullif('v' || i % {n}, 'v0') AS s{n}"
    for n in range(2, 27)
)

# Each table's rows and columns. The first column counts from 0, which is how answers are checked.
TABLES = {
    "small": (1000, NARROW),
    "narrow": (10_000_000, NARROW),
    "wide": (400_000, f"i AS id, {WIDE}"),
    "nested": (2_000_000, "i AS id, range(i % 8) AS items, {x: i / 3, tags: ['a' || i % 9, 'b']} AS point"),
    "strings": (500_000, "i AS id, md5(i::TEXT) AS digest, repeat(md5((i * 7)::TEXT), 1 + i % 32) AS body"),
}


def file(table: str) -> Path:
    path: Path = FOLDER / f"{table}.parquet"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        rows, columns = TABLES[table]
        duckdb.execute(f"COPY (SELECT {columns} FROM range({rows}) AS numbers (i)) TO ?", [str(path)])
    return path


def id_sum(rows: int) -> int:
    return rows * (rows - 1) // 2


def load(server: Server, files: dict[str, Path]) -> None:
    """Replaces these tables on a server that can ingest."""
    with server.adbc() as connection, connection.cursor() as cursor:
        for table, path in files.items():
            source = parquet.ParquetFile(path)
            batches = pyarrow.RecordBatchReader.from_batches(source.schema_arrow, source.iter_batches(8192))
            cursor.adbc_ingest(table, batches, mode="replace")
