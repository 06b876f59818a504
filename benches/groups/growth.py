"""Each feature through each interface, at a usual size and at ten times that.

A ratio of 1 or more says that time grows no faster than the job. Each size shows the gateway's peak memory.
"""

import json
import subprocess
import urllib.request
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow
import pymysql

from clients.drivers import Drivers
from harness import basic, password
from harness.gateway import ROLES, relay_to
from lab import USER, Lab
from measure import Contender, Row, Sample, expect, once

# Sets up one size, and returns what is timed.
Make = Callable[[int], Callable[[], object]]

ROUNDS = 5
CLIENTS = ["ADBC", "JDBC", "Go", "MySQL"]
CASTS = "n::UBIGINT, n::HUGEINT, uuid(), ['a', 'b'][1 + n % 2]::ENUM('a', 'b')"


def sized(unit: str, size: int, make: Make, gateway: Any) -> Contender:
    return Contender(f"{size:,} {unit}", partial(once, make(size), size), gateway.pid)


def growth(name: str, unit: str, usual: int, make: Make, gateways: dict[int, Any]) -> Row:
    sizes = [sized(unit, size, make, gateways[size]) for size in (10 * usual, usual)]
    return Row(name, f" {unit}/s", sizes, max_rounds=ROUNDS)


class Mysql:
    """PyMySQL, as `clients` shows the other drivers."""

    def __init__(self, gateway: Any, user: str = USER) -> None:
        login = {"user": user, "password": password(user), "autocommit": True}
        self.connection = pymysql.connect(host="127.0.0.1", port=gateway.mysql_port, **login)
        self.close = self.connection.close

    def query(self, sql: str, parameters: tuple[int, ...] = ()) -> Any:
        with self.connection.cursor() as cursor:
            cursor.execute(sql.replace("?", "%s"), parameters or None)
            return cursor.fetchall()

    def execute(self, sql: str) -> int:
        with self.connection.cursor() as cursor:
            return int(cursor.execute(sql))

    def executemany(self, sql: str, rows: list[tuple[int, str]]) -> int:
        with self.connection.cursor() as cursor:
            return int(cursor.executemany(sql.replace("?", "%s"), rows))


@dataclass
class Work:
    name: str
    unit: str
    usual: int
    make: Make
    gateway: Any


def interfaces(lab: Lab) -> Iterator[Row]:
    # Each size has gateways of its own, so that the smaller does not inherit the larger's memory.
    drivers = lab.enter_context(Drivers())
    for large, small in zip(works(lab, drivers), works(lab, drivers), strict=True):
        sizes = [
            sized(large.unit, 10 * large.usual, large.make, large.gateway),
            sized(small.unit, small.usual, small.make, small.gateway),
        ]
        yield Row(large.name, f" {large.unit}/s", sizes, max_rounds=ROUNDS)


def works(lab: Lab, drivers: Any) -> Iterator[Work]:
    numbers = {
        "init_sql": "CREATE TABLE numbers AS FROM range(100000) t(n); CREATE TABLE written (n BIGINT, t TEXT)"
    }
    upstream, _ = lab.gateway({"backends": {"local": numbers}})
    far = relay_to(upstream, pooling="statement")["backends"]["local"]
    listen = {"listen": {"mysql": "127.0.0.1:0"}}
    users = {user: {"backends": ["local", "far"]} for user in ROLES}
    # JDBC and Go leave their sessions open.
    limits = {"limits": {"max_user_connections": 1000}}
    gateway, _ = lab.gateway(listen | limits | {"backends": {"local": numbers, "far": far}, "users": users})
    pooled, _ = lab.gateway(listen | {"backends": {"local": far}})
    for client in CLIENTS:
        connect = Mysql if client == "MySQL" else partial(drivers.connect, client)
        yield from statements(client, connect, gateway, pooled)

    def shell(size: int) -> Callable[[], None]:
        command = ["sql", "--format", "csv", "--command", f"SELECT {CASTS} FROM numbers WHERE n < {size}"]
        return lambda: expect(gateway.cli(*command).stdout.count("\n"), size + 1)

    def ingest(size: int) -> Callable[[], None]:
        cursor = lab.enter_context(gateway.adbc(USER).cursor())
        table = pyarrow.Table.from_batches(pyarrow.table({"n": range(size)}).to_batches(65536))
        return lambda: expect(cursor.adbc_ingest("loaded", table, mode="replace", temporary=True), size)

    # Unlike PyMySQL, Go's driver prepares on the server.
    prepared = drivers.go.connect("mysql", f"{USER}:{password(USER)}@tcp(127.0.0.1:{gateway.mysql_port})/")
    yield Work("MySQL: prepared parameters", "parameters", 100, partial(bind, prepared), gateway)
    yield Work("`flightgate sql`", "rows", 10_000, shell, gateway)
    yield Work("ADBC: ingest", "rows", 200_000, ingest, gateway)


def bind(connection: Any, size: int) -> Callable[[], None]:
    sql = f"FROM numbers WHERE n IN ({', '.join(['?::BIGINT'] * size)})"
    return lambda: expect(len(connection.query(sql, tuple(range(size)))), size)


def statements(client: str, connect: Callable[[Any], Any], gateway: Any, pooled: Any) -> Iterator[Work]:
    direct, shared = connect(gateway), connect(pooled)

    def query(sql: str, rows: int) -> Callable[[], None]:
        return lambda: expect(len(direct.query(sql)), rows)

    def select_one(connection: Any) -> None:
        expect(len(connection.query("SELECT 1")), 1)

    def log_in() -> None:
        connection = connect(gateway)
        select_one(connection)
        connection.close()

    def repeat(action: Callable[[], object]) -> Make:
        return lambda size: lambda: [action() for _ in range(size)]

    def read(columns: str, table: str) -> Make:
        return lambda size: query(f"SELECT {columns} FROM {table} WHERE n < {size}", size)

    def columns(size: int) -> Callable[[], None]:
        return query(f"SELECT {', '.join(f'{n} AS c{n}' for n in range(size))}", 1)

    def insert(size: int) -> Callable[[], None]:
        rows = [(n, f"row {n}") for n in range(size)]
        # Go has no batches.
        if client == "Go":
            sql = f"INSERT INTO written VALUES {', '.join(map(str, rows))}"
            return lambda: expect(direct.execute(sql), size)
        return lambda: expect(direct.executemany("INSERT INTO written VALUES (?, ?)", rows), size)

    yield Work(f"{client}: log in", "logins", 2, repeat(log_in), gateway)
    yield Work(f"{client}: parameters", "parameters", 100, partial(bind, direct), gateway)
    yield Work(f"{client}: inserts", "rows", 1000, insert, gateway)
    yield Work(f"{client}: a wide result", "columns", 100, columns, gateway)
    yield Work(f"{client}: portable casts", "rows", 2000, read(CASTS, "numbers"), gateway)
    yield Work(f"{client}: a remote table", "rows", 2000, read("n", "far.main.numbers"), gateway)
    yield Work(f"{client}: statement pooling", "statements", 10, repeat(partial(select_one, shared)), pooled)
    direct.close()
    shared.close()


def catalog(lab: Lab) -> Iterator[Row]:
    drivers = lab.enter_context(Drivers())

    def gateway(tables: int) -> Any:
        sql = "".join(f"CREATE TABLE t{n} (id BIGINT PRIMARY KEY, name TEXT);" for n in range(tables))
        backend = {"path": ":memory:", "init_sql": sql}
        return lab.gateway({"listen": {"mysql": "127.0.0.1:0"}, "backends": {"local": backend}})[0]

    gateways = {size: gateway(size) for size in (200, 2000)}

    def objects(size: int) -> Callable[[], object]:
        connection = gateways[size].adbc(USER)

        def count() -> int:
            schemas = (
                connection.adbc_get_objects().read_all()["catalog_db_schemas"].combine_chunks().flatten()
            )
            return len(schemas.field("db_schema_tables").flatten())

        return lambda: expect(count(), size)

    def tables(size: int) -> Callable[[], None]:
        connection = Mysql(gateways[size])
        return lambda: expect(len(connection.query("SHOW TABLES")), size)

    def columns(size: int) -> Callable[[], None]:
        metadata = drivers.connect("JDBC", gateways[size]).java.getMetaData()
        return lambda: expect(metadata.getColumns(None, None, "%", "%").drain(), 2 * size)

    yield growth("ADBC: GetObjects", "tables", 200, objects, gateways)
    yield growth("JDBC: getColumns", "tables", 200, columns, gateways)
    yield growth("MySQL: SHOW TABLES", "tables", 200, tables, gateways)


def post(gateway: Any, action: str, **message: str) -> Any:
    """Calls the console as its page does."""
    headers = {"Authorization": basic("admin", password("admin")), "Content-Type": "application/json"}
    request = urllib.request.Request(
        f"{gateway.admin_url}/console/{action}", json.dumps(message).encode(), headers
    )
    return json.load(urllib.request.urlopen(request))


def kills(lab: Lab) -> Iterator[Row]:
    limits = {"max_connections": 20_000, "max_user_connections": 20_000}
    gateway, server = lab.gateway({"limits": limits, "listen": {"mysql": "127.0.0.1:0"}})
    drivers = lab.enter_context(Drivers())

    def row(name: str, usual: int, kill: Callable[[list[int]], object]) -> Row:
        def victims() -> list[int]:
            return [session["id"] for session in gateway.sessions() if session["user"] == USER]

        def run(size: int) -> Sample:
            subprocess.run(lab.command("sessions", server, count=size), check=True, timeout=600)
            expect(len(ids := victims()), size)
            sample = once(partial(kill, ids), size)
            expect(victims(), [])
            return sample

        sizes = [Contender(f"{size:,} sessions", partial(run, size)) for size in (10 * usual, usual)]
        return Row(name, " sessions/s", sizes, max_rounds=ROUNDS)

    def one_by_one(connection: Any, ids: list[int]) -> None:
        for number in ids:
            connection.execute(f"KILL {number}")

    yield row("`flightgate kill --user`", 1000, lambda _: gateway.cli("kill", "--user", USER))
    yield row("The console's kill", 1000, lambda _: post(gateway, "kill", user=USER))
    for client in CLIENTS:
        connection = (
            Mysql(gateway, "admin") if client == "MySQL" else drivers.connect(client, gateway, "admin")
        )
        yield row(f"{client}: KILL", 20, partial(one_by_one, connection))
        connection.close()


def operators(lab: Lab) -> Iterator[Row]:
    def gateway(size: int) -> Any:
        users = {f"user{n}": {"password": "x"} for n in range(size)}
        limits = {"max_connections": 2 * size, "max_user_connections": 2 * size}
        gateway, server = lab.gateway({"limits": limits, "users": users})
        subprocess.run(lab.command("sessions", server, count=size), check=True, timeout=600)
        return gateway

    gateways = {size: gateway(size) for size in (1000, 10_000)}

    def console(size: int) -> Callable[[], object]:
        return lambda: expect(int(post(gateways[size], "overview")["status"]["sessions"]), size)

    def command(*arguments: str) -> Make:
        return lambda size: partial(gateways[size].cli, *arguments)

    for arguments in (["sessions"], ["status"], ["usage"], ["reload"]):
        yield growth(
            f"`flightgate {' '.join(arguments)}`", "users and sessions", 1000, command(*arguments), gateways
        )
    yield growth("The console's refresh", "users and sessions", 1000, console, gateways)
