"""Real drivers through deploy/nginx.conf to two replicas, with TLS on both legs."""

import select
import socket
import subprocess
import threading
from contextlib import ExitStack, closing, suppress

import adbc_driver_flightsql.dbapi
import pyarrow as pa
import pytest

from harness import ROOT, SLOW, Flight, password, require_tool, rows, run, wait_until

MAIN = """daemon off; master_process off; pid nginx.pid; events {{}}
http {{ access_log off; {temporary} include flightgate.conf; }}"""
WHERE = "SELECT name FROM replica"


class Machine:
    """A client's machine: it passes connections on to nginx from an address of its own."""

    def __init__(self, address, nginx_port):
        self.address, self.nginx_port = address, nginx_port
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        self.url = f"grpc+tls://127.0.0.1:{self.port}"
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self.relay, args=self.listener.accept()[:1], daemon=True).start()

    def relay(self, near):
        far = socket.create_connection(("127.0.0.1", self.nginx_port), source_address=(self.address, 0))
        with near, far, suppress(OSError):
            while data := (source := select.select([near, far], [], [])[0][0]).recv(1 << 16):
                (far if source is near else near).sendall(data)

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()


class Cluster(ExitStack):
    def open(self, start, tls, folder):
        self.tls = tls
        self.replicas = {name: self.start_replica(start, name) for name in ("1", "2")}
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.start_nginx(folder)
        # One machine for each replica. The hash decides which, so this tries addresses until both are found.
        self.machines = {}
        for number in range(2, 60):
            machine = self.enter_context(closing(Machine(f"127.0.0.{number}", self.port)))
            with self.flight(machine.url).login("ana", password("ana")) as client:
                self.machines[client.value(WHERE)] = machine
            if len(self.machines) == 2:
                return self
        pytest.fail("every client reached the same replica")

    def start_replica(self, start, name):
        return start(
            {
                "listen": {"trusted_proxies": ["127.0.0.1"]},
                "tls": {"certificate": str(self.tls / "server.pem"), "key": str(self.tls / "server.key")},
                "backends": {"local": {"init_sql": f"CREATE TABLE replica AS SELECT '{name}' AS name"}},
            }
        )

    def start_nginx(self, folder):
        site = (ROOT / "deploy/nginx.conf").read_text().replace("/etc/flightgate/tls", str(self.tls))
        site = site.replace("listen 32010", f"listen 127.0.0.1:{self.port}")
        for name, replica in self.replicas.items():
            site = site.replace(f"flightgate-{name}.example.com:32010", f"127.0.0.1:{replica.flight_port}")
        assert ":32010" not in site
        (folder / "flightgate.conf").write_text(site)
        kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        temporary = " ".join(f"{kind}_temp_path {kind};" for kind in kinds)
        (folder / "nginx.conf").write_text(MAIN.format(temporary=temporary))
        nginx = require_tool("nginx", "apt-get install nginx")
        process = self.enter_context(
            subprocess.Popen([nginx, "-p", folder, "-c", "nginx.conf", "-e", "stderr"])
        )
        self.callback(process.terminate)
        wait_until((folder / "nginx.pid").exists)

    def flight(self, url, authorization=None):
        return Flight(url, authorization, tls_root_certs=(self.tls / "ca.pem").read_bytes())

    def adbc(self, machine):
        login = {"username": "ana", "password": password("ana")}
        trust = {"adbc.flight.sql.client_option.tls_root_certs": (self.tls / "ca.pem").read_text()}
        return adbc_driver_flightsql.dbapi.connect(machine.url, db_kwargs=login | trust, autocommit=True)

    def others(self, name):
        """The sessions of a replica, but for the one that asks."""
        with self.flight(self.replicas[name].flight_url).login("admin", password("admin")) as admin:
            return [row for row in admin.table("SHOW PROCESSLIST").to_pylist() if row["User"] != "admin"]


@pytest.fixture
def cluster(start, tls, tmp_path):
    with Cluster() as cluster:
        yield cluster.open(start, tls, tmp_path)


def test_each_driver_keeps_its_session_on_its_replica_and_shows_its_own_address(cluster, drivers):
    for name, machine in cluster.machines.items():
        address = f"127.0.0.1:{machine.port}"
        url = f"jdbc:arrow-flight-sql://{address}?useSystemTrustStore=false&tlsRootCerts={cluster.tls}/ca.pem"
        jdbc = drivers.jvm("JDBC").connect(url, user="ana", password=password("ana"))
        go = drivers.go.connect("flightsql", f"flightsql://ana:{password('ana')}@{address}?tls=skip-verify")
        with jdbc, go, cluster.adbc(machine) as adbc:
            jdbc.execute("CREATE TEMP TABLE mine AS FROM replica")
            for _ in range(3):
                assert jdbc.query("FROM mine") == go.query(WHERE) == rows(adbc, WHERE) == [(name,)]
            assert {row["Host"].split(":")[0] for row in cluster.others(name)} == {machine.address}


def test_a_new_connection_finds_its_session(cluster):
    for name, machine in cluster.machines.items():
        first = cluster.flight(machine.url).login("ana", password("ana"))
        first.disconnect()
        with cluster.flight(machine.url, first.authorization) as second:
            assert second.value(WHERE) == name
        assert cluster.others(name) == []


def test_large_uploads_large_results_and_cancels_pass(cluster):
    table = pa.table({"n": pa.array(range(1_000_000))})
    with cluster.adbc(cluster.machines["1"]) as adbc, adbc.cursor() as cursor:
        assert cursor.adbc_ingest("big", table) == table.num_rows
        cursor.execute("FROM big ORDER BY n")
        assert cursor.fetch_arrow_table()["n"] == table["n"]
    with cluster.flight(cluster.machines["1"].url).login("ana", password("ana")) as client:
        client.get(client.ticket(SLOW)).cancel()
        cluster.replicas["1"].assert_engine_stops()


def test_a_lost_replica_costs_only_its_own_sessions(cluster):
    with cluster.adbc(cluster.machines["2"]) as survivor:
        assert cluster.replicas["1"].stop() == 0
        with cluster.adbc(cluster.machines["1"]) as moved:
            assert rows(moved, WHERE) == rows(survivor, WHERE) == [("2",)]
    assert cluster.others("2") == []


def test_the_sql_shell_passes(cluster, tmp_path):
    login = {"FLIGHTGATE_PASSWORD": password("admin"), "FLIGHTGATE_TLS_CA": str(cluster.tls / "ca.pem")}
    for name, machine in cluster.machines.items():
        env = login | {"FLIGHTGATE_URL": machine.url}
        assert (
            run("sql", "-c", WHERE, "--format", "csv", folder=tmp_path, env=env).stdout == f"name\n{name}\n"
        )
