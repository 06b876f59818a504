"""Serving the embedded engine, against ROAPI and any peers."""

import itertools
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import duckdb

import data
from harness import BINARY, ROOT, password
from lab import USER, YARDSTICKS, Lab, Server, free_port, is_listening
from measure import Contender, Row, Sample, expect, latency, once

LOOKUP = "SELECT id, label FROM small WHERE id = {n}"


def servers(lab: Lab, *tables: str) -> list[Server]:
    """The gateway, ROAPI, then the peers, each with these tables."""
    files = {table: data.file(table) for table in tables}
    _, gateway = lab.gateway()
    for server in [gateway, *lab.peers]:
        data.load(server, files)
    return [gateway, lab.roapi(files), *lab.peers]


def stream(table: str) -> dict[str, Any]:
    return {"sql": f"SELECT * FROM {table}", "sum": data.id_sum(data.TABLES[table][0])}


def statements(lab: Lab) -> Iterator[Row]:
    gateway, roapi, *peers = everybody = servers(lab, "small")
    one = {"sql": "SELECT 1", "sum": 1}
    with_bare = [*everybody, lab.helper("engine"), replace(lab.helper("upstream"), name="no engine")]
    yield Row("`SELECT 1`, 32 clients", "/s", lab.loaded(with_bare, "/s", clients=32, **one), 3)
    yield Row("One row of 1,000, 32 clients", "/s", lab.loaded(everybody, "/s", clients=32, sql=LOOKUP), 2)
    fresh = lab.loaded(everybody, "/s", clients=32, sql=LOOKUP + " /* {random} */")
    yield Row("The same, in SQL that never repeats", "/s", fresh, 2)
    # ROAPI has neither parameters nor roles.
    bound = lab.loaded([gateway, *peers], "/s", clients=32, sql=LOOKUP.format(n="?"))
    yield Row("The same with a parameter", "/s", bound, 2)
    reader = replace(gateway, login=f"rita:{password('rita')}")
    yield Row(
        "One row of 1,000, as a reader",
        "/s",
        lab.loaded([reader, roapi, *peers], "/s", clients=32, sql=LOOKUP),
        2,
    )
    yield Row("`SELECT 1`, one client, median", "time", lab.loaded(with_bare, "time", **one), 1.5)
    python = [server.contender(partial(new_sql, lab, server)) for server in with_bare]
    yield Row("Python ADBC, new SQL each time, median", "time", python, 2)
    logins = lab.loaded(with_bare, "/s", clients=8, reconnect=True, **one)
    yield Row("Dial, log in, query, close; 8 clients", "/s", logins, 3)


def new_sql(lab: Lab, server: Server) -> Sample:
    numbers = itertools.count(time.time_ns() // 1000 % 10**9)
    with server.adbc() as connection, connection.cursor() as cursor:

        def query(_: int) -> None:
            number = next(numbers)
            cursor.execute(f"SELECT {number}")
            expect(cursor.fetchall(), [(1 if server.is_yardstick else number,)])

        return latency(query, lab.seconds)


def streams(lab: Lab) -> Iterator[Row]:
    everybody = servers(lab, "narrow", "wide", "nested", "strings")
    yield Row("Stream 10M rows", " GB/s", lab.loaded(everybody, " GB/s", **stream("narrow")), 2)
    for table, name in [
        ("wide", "101 columns"),
        ("nested", "lists and structs"),
        ("strings", "long strings"),
    ]:
        yield Row(f"Stream {name}", " GB/s", lab.loaded(everybody, " GB/s", **stream(table)))
    small, large = {"clients": 32, "sql": "SELECT 1", "sum": 1}, {"clients": 2, **stream("narrow")}
    mixed = [server.contender(partial(beside, lab, server, "p99", small, large)) for server in everybody]
    yield Row("p99 of 32 small clients beside two streams", "time", mixed)
    mixed = [server.contender(partial(beside, lab, server, " GB/s", large, small)) for server in everybody]
    yield Row("Those two streams", " GB/s", mixed, max_rounds=3)


def beside(lab: Lab, server: Server, unit: str, timed: dict[str, Any], other: dict[str, Any]) -> Sample:
    """Repeats the other load for as long as the timed one lasts."""
    with ThreadPoolExecutor() as pool:
        sample = pool.submit(lab.statements, server, unit, **timed)
        while not sample.done():
            lab.statements(server, "/s", **other)
    return sample.result()


def tls(lab: Lab) -> Iterator[Row]:
    """The gateway under TLS, against itself without. ROAPI 0.12.7 panics when it is given a certificate."""
    files = lab.certificate()
    table = {"init_sql": f"CREATE TABLE narrow AS FROM '{data.file('narrow')}'"}
    _, plain = lab.gateway({"backends": {"local": table}}, "in plaintext")
    _, secure = lab.gateway(
        {"backends": {"local": table}, "tls": {name: str(file) for name, file in files.items()}}
    )
    both = [replace(secure, certificate=files["certificate"]), plain]
    one = {"sql": "SELECT 1", "sum": 1}
    yield Row("TLS: `SELECT 1`, 32 clients", "/s", lab.loaded(both, "/s", clients=32, **one))
    yield Row(
        "TLS: dial, log in, query, close", "/s", lab.loaded(both, "/s", clients=8, reconnect=True, **one)
    )
    yield Row("TLS: stream 10M rows", " GB/s", lab.loaded(both, " GB/s", **stream("narrow")))


def start(lab: Lab) -> Iterator[Row]:
    tables = {name: lab.folder / f"{name}.parquet" for name in ("airports", "flights")}
    with duckdb.connect() as engine:
        engine.execute((ROOT / "src/config/demo.sql").read_text())
        for name, file in tables.items():
            engine.table(name).write_parquet(str(file))

    def gateway(lab: Lab) -> Server:
        port = free_port()
        settings = [f"FLIGHTGATE_LISTEN__FLIGHT=127.0.0.1:{port}", "FLIGHTGATE_LISTEN__ADMIN=127.0.0.1:0"]
        lab.spawn(["env", *settings, f"FLIGHTGATE_PASSWORD={password(USER)}", BINARY, "serve", "--demo"])
        return Server("", port, None, f"admin:{password(USER)}")

    def first_answer(launch: Any) -> Sample:
        with Lab(lab.programs, [], 0) as own:

            def ask() -> None:
                server = launch(own)
                sql, count = (
                    ("SELECT 1", 1) if server.is_yardstick else ("SELECT count(*) FROM flights", 10000)
                )
                query = own.command("statements", server, seconds=0, sql=sql, sum=count)
                deadline = time.monotonic() + 60
                # ROAPI listens for a moment, and closes the port again, before it serves.
                while not is_listening(server.port) or subprocess.run(query, capture_output=True).returncode:
                    expect(time.monotonic() < deadline, True)
                    time.sleep(0.001)

            return once(ask)

    roapi = partial(Lab.roapi, tables=tables, wait=False)
    bare = partial(Lab.helper, verb="engine", wait=False)
    contenders = [
        Contender("Flightgate", partial(first_answer, gateway)),
        Contender("ROAPI", partial(first_answer, roapi)),
        Contender(YARDSTICKS["engine"], partial(first_answer, bare), is_yardstick=True),
    ]
    yield Row("From start to first answer", "time", contenders, 1)
