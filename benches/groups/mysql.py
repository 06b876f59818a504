"""The MySQL door against MariaDB, with MariaDB's own clients."""

import getpass
import subprocess
from collections.abc import Callable, Iterator
from functools import partial

import duckdb

import data
from harness import password
from lab import USER, Lab, free_port, tool
from measure import Contender, Row, Sample, expect, once

ROWS = data.TABLES["narrow"][0]


def client(program: str, port: int, *arguments: str) -> list[str]:
    login = [f"--user={USER}", f"--password={password(USER)}"]
    address = ["--no-defaults", "--host=127.0.0.1", f"--port={port}", "--skip-ssl"]
    return [tool(program, "mariadb-client"), *address, *login, *arguments]


def mariadb(lab: Lab) -> tuple[int, int]:
    """Gives its port and process id. The table is in its fastest engine for a scan."""
    folder, port = lab.scratch(), free_port()
    duckdb.execute(f"COPY (FROM '{data.file('narrow')}') TO '{folder}/narrow.csv' (HEADER false)")
    (folder / "init.sql").write_text(
        f"CREATE USER {USER} IDENTIFIED BY '{password(USER)}'; GRANT ALL ON *.* TO {USER};\n"
        "CREATE DATABASE main;\n"
        "CREATE TABLE main.narrow (id BIGINT, bucket BIGINT, amount DOUBLE, label VARCHAR(16))"
        " ENGINE MEMORY;\n"
        f"LOAD DATA INFILE '{folder}/narrow.csv' INTO TABLE main.narrow FIELDS TERMINATED BY ',';\n".replace(
            "; ", ";\n"
        )
    )
    common = ["--no-defaults", f"--datadir={folder}/data", f"--user={getpass.getuser()}"]
    install = tool("mariadb-install-db", "mariadb-server")
    subprocess.run([install, *common, "--skip-test-db"], check=True, capture_output=True)
    settings = "--bind-address=127.0.0.1 --skip-name-resolve --max-heap-table-size=2G --net-buffer-length=1M"
    own = [f"--port={port}", f"--socket={folder}/socket", f"--init-file={folder}/init.sql"]
    server = lab.spawn([tool("mariadbd", "mariadb-server"), *common, *settings.split(), *own], port)
    subprocess.run(client("mariadb", port, "--execute=DO 1"), check=True)
    return port, server.pid


def mysql(lab: Lab) -> Iterator[Row]:
    gateway, server = lab.gateway({"listen": {"mysql": "127.0.0.1:0"}})
    data.load(server, {"narrow": data.file("narrow")})
    doors = {server.name: (gateway.mysql_port, gateway.pid), "MariaDB": mariadb(lab)}

    def both(run: Callable[[int], Sample]) -> list[Contender]:
        return [Contender(name, partial(run, port), pid) for name, (port, pid) in doors.items()]

    def stream(port: int) -> Sample:
        command = client(
            "mariadb", port, "--quick", "--batch", "--raw", "--execute=SELECT * FROM main.narrow"
        )
        with subprocess.Popen(command, stdout=subprocess.PIPE) as reader:
            count = partial(subprocess.check_output, ["wc", "-l"], stdin=reader.stdout)
            return once(lambda: expect(int(count()), ROWS + 1))

    def slap(port: int, count: int, *options: str) -> Sample:
        work = ["--create-schema=main", "--query=SELECT 1", f"--number-of-queries={count}", *options]
        run = partial(subprocess.run, client("mariadb-slap", port, *work), check=True, capture_output=True)
        return once(lambda: expect(run().stderr, b""), count)

    yield Row("MySQL: stream 10M rows", "time", both(stream), 2, max_rounds=3)
    yield Row("MySQL: `SELECT 1`, 32 clients", "/s", both(lambda port: slap(port, 8000, "--concurrency=32")))
    connects = both(lambda port: slap(port, 1000, "--concurrency=8", "--detach=1"))
    yield Row("MySQL: connect, query, quit; 8 clients", "/s", connects)
