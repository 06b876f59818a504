"""What the gateway adds to reading another database, as a backend and as a remote table."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow.compute

import data
from harness.gateway import relay_to
from harness.postgres import Database, Postgres
from lab import Lab
from measure import Contender, Row, expect, once

POSTGRES_ROWS = 2_000_000


def read(connection: Any, sql: str, total: int, options: dict[str, str] | None = None) -> None:
    """Reads every batch, and checks the sum of the first column."""
    with connection.cursor(adbc_stmt_kwargs=options) as cursor:
        batches = cursor.execute(sql).fetch_record_batch()
        expect(sum(pyarrow.compute.sum(batch[0]).as_py() or 0 for batch in batches), total)


def reader(name: str, connection: Any, sql: str, total: int, pid: int | None = None) -> Contender:
    return Contender(name, partial(once, partial(read, connection, sql, total)), pid)


def postgres(lab: Lab) -> Iterator[Row]:
    database = lab.enter_context(Database(lab.enter_context(Postgres())))
    numbers = f"generate_series(0::BIGINT, {POSTGRES_ROWS - 1}) AS i"
    database.execute(
        f"CREATE TABLE narrow AS SELECT {data.NARROW.replace('/ 7', '/ 7::FLOAT')} FROM {numbers}"
    )
    _, server = lab.front(**database.backend())
    query = ("SELECT * FROM narrow", data.id_sum(POSTGRES_ROWS))
    ours = reader(server.name, lab.enter_context(server.adbc()), *query, server.pid)
    # The size of batch that the gateway asks this driver for.
    direct = partial(read, database.direct, *query, {"adbc.postgresql.batch_size_hint_bytes": str(1 << 20)})
    yield Row(
        "Read 2M rows of PostgreSQL",
        "time",
        [ours, Contender("its ADBC driver", partial(once, direct))],
        0.87,
    )


def remote(lab: Lab) -> Iterator[Row]:
    upstream, far = lab.gateway(name="the upstream itself")
    data.load(far, {"narrow": data.file("narrow")})
    users = {user: {"backends": ["local", "far"]} for user in ("admin", "ana", "bob", "rita")}
    _, near = lab.gateway({"backends": {"far": relay_to(upstream)["backends"]["local"]}, "users": users})
    through, direct = lab.enter_context(near.adbc()), lab.enter_context(far.adbc())

    def both(sql: str, total: int) -> list[Contender]:
        ours = reader(near.name, through, sql.format("far.main.narrow"), total, near.pid)
        return [ours, reader(far.name, direct, sql.format("narrow"), total)]

    def sent() -> int:
        return int(upstream.status()["totals"]["bytes"])

    copy, whole = lab.helper("copy", far.port), data.id_sum(10**7)
    copied = copy.contender(
        partial(once, partial(read, lab.enter_context(copy.adbc()), "FROM narrow", whole))
    )
    yield Row("Scan a remote table of 10M rows", "time", [*both("SELECT * FROM {}", whole), copied], 0.83)
    computed = both("SELECT * REPLACE (id + 1 AS id) FROM {}", whole + 10**7)
    yield Row("The same with an expression, so through the engine", "time", computed)
    few, before = both("SELECT * FROM {} WHERE id < 100", data.id_sum(100)), sent()
    few[0].run()
    expect(sent() - before < 10_000, True)
    yield Row("Filter it to 100 rows, which are all that move", "time", few)
