"""Whether cost grows faster than the job: with sessions, and with tables. And whether more cores help."""

import os
import subprocess
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import psutil

import data
from groups.embedded import LOOKUP
from harness import pb
from lab import Lab, Server
from measure import Contender, Row, Sample, cpu_seconds, expect, once

SESSIONS = 100_000
ONE = {"sql": "SELECT 1", "sum": 1}


def cores(lab: Lab) -> Iterator[Row]:
    """A lock that sessions wait for would keep more cores from helping."""
    tables = f"CREATE TABLE small AS FROM '{data.file('small')}'; CREATE TABLE written (n BIGINT)"
    table = {"backends": {"local": {"init_sql": tables}}}
    (_, free), processors = lab.gateway(table), os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(processors)])
    _, confined = lab.gateway(table, "on one core")
    os.sched_setaffinity(0, processors)
    both = lab.loaded([free, confined], "/s", clients=32, sql=LOOKUP)
    yield Row(f"One row of 1,000, on {len(processors)} cores", "/s", both)
    both = lab.loaded([free, confined], "/s", clients=32, sql="INSERT INTO written VALUES ({n}) RETURNING n")
    yield Row(f"One-row commits, on {len(processors)} cores", "/s", both)


def sessions(lab: Lab) -> Iterator[Row]:
    limits = {"limits": {"max_connections": 2 * SESSIONS, "max_user_connections": 2 * SESSIONS}}
    (gateway, many), (_, few) = lab.gateway(limits), lab.gateway(limits, "at 10 sessions")
    process = psutil.Process(gateway.pid)

    def open_sessions(server: Server, count: int) -> None:
        subprocess.run(lab.command("sessions", server, count=count), check=True, timeout=600)

    def memory_each() -> Sample:
        open_sessions(many, 1000)
        before = process.memory_info().rss
        open_sessions(many, SESSIONS - 1000)
        return Sample((SESSIONS - 1000) / (process.memory_info().rss - before), SESSIONS)

    budget = Contender("the budget", lambda: Sample(1 / 8192))
    yield Row(
        "Memory for each of 100,000 idle sessions",
        "KiB",
        [Contender(many.name, memory_each), budget],
        1,
        max_rounds=1,
    )
    if gateway.status()["sessions"] < SESSIONS:
        open_sessions(many, SESSIONS)

    def idle() -> Sample:
        before = cpu_seconds([process])
        time.sleep(5)
        # The system counts in ticks, so this is an upper bound.
        return Sample(1 / (cpu_seconds([process]) - before + 1 / os.sysconf("SC_CLK_TCK")))

    yield Row("Their CPU time in 5 s, at most", "time", [Contender(many.name, idle)], max_rounds=1)
    open_sessions(few, 10)
    yield Row(
        "`SELECT 1` beside them, 32 clients", "/s", lab.loaded([many, few], "/s", clients=32, **ONE), 0.9
    )

    def list_all() -> None:
        expect(gateway.cli("sessions").stdout.count("\n") > SESSIONS, True)

    listing = Contender(many.name, partial(once, list_all), many.pid)
    yield Row(
        "`flightgate sessions` lists them", "time", [listing, Contender("the budget", lambda: Sample(1))], 1
    )

    def kill_all() -> Sample:
        sample = once(partial(gateway.cli, "kill", "--disconnected"))
        expect(gateway.status()["sessions"], 0)
        return sample

    kill = Contender(many.name, kill_all, many.pid)
    yield Row("`flightgate kill` ends them", "time", [kill], max_rounds=1)


def tables(lab: Lab) -> Iterator[Row]:
    def contender(count: int, name: str) -> Contender:
        sql = "".join(
            f"CREATE TABLE t{n} (id BIGINT, name TEXT, price DECIMAL(9, 2), tags TEXT[]);"
            for n in range(count)
        )
        gateway, server = lab.gateway({"backends": {"local": {"path": ":memory:", "init_sql": sql}}}, name)
        client = gateway.flight("ana")

        def get_tables() -> None:
            expect(client.table(pb.CommandGetTables(include_schema=True)).num_rows, count)

        return Contender(server.name, partial(once, get_tables, count), server.pid)

    contenders = [contender(10_000, "Flightgate"), contender(1000, "at 1,000 tables")]
    yield Row("GetTables with schemas, 10,000 tables", " tables/s", contenders, 0.9)


def audit(lab: Lab) -> Iterator[Row]:
    _, audited = lab.gateway({"log": {"audit_file": "audit.jsonl"}})
    both = [audited, replace(lab.gateway()[1], name="without the log")]
    yield Row(
        "`SELECT 1` with the audit log, 32 clients", "/s", lab.loaded(both, "/s", clients=32, **ONE), 0.95
    )
