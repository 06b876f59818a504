"""TPC-H at scale 1 on Spark, whose two workers are processes of their own. `make test-cluster` runs it."""

import os
import socket
import subprocess
from contextlib import suppress
from decimal import Decimal
from importlib.resources import files
from pathlib import Path

import psutil
import pytest

from harness import ROOT, Gateway, in_background, wait_until
from harness.errors import status_of

pytestmark = pytest.mark.timeout(900)

# Spark has an environment to itself, because its package and Sail's client would overwrite each other.
TOOLS = Path(os.environ.get("SPARK_VENV", ROOT / "target/spark-venv"))
DATA = ROOT / "target/tpch"
TABLES = ["region", "nation", "supplier", "customer", "part", "partsupp", "orders", "lineitem"]
SETTINGS = {
    "spark.connect.grpc.binding.address": "127.0.0.1",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.memory": "2g",
    "spark.executor.memory": "2g",
    "spark.master.rest.enabled": "false",
    "spark.sql.shuffle.partitions": "4",
    "spark.ui.enabled": "false",
}


def family(spark, attribute):
    """Each of Spark's processes, with that list of its own. Its start-up script leaves a dead one."""
    for member in [spark, *spark.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            yield member, getattr(member, attribute)()


def listeners(spark):
    sockets = [each for _, own in family(spark, "net_connections") for each in own]
    return {
        each.laddr.port: each.laddr.ip.removeprefix("::ffff:") for each in sockets if each.status == "LISTEN"
    }


def workers(spark):
    return [member for member, command in family(spark, "cmdline") if "--executor-id" in command]


@pytest.fixture(scope="module")
def port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@pytest.fixture(scope="module")
def spark(port, tmp_path_factory):
    settings = SETTINGS | {"spark.connect.grpc.binding.port": port}
    command = [TOOLS / "bin/spark-submit", "--master", "local-cluster[2,1,2048]"]
    command += [part for name, value in settings.items() for part in ("--conf", f"{name}={value}")]
    command += ["--class", "org.apache.spark.sql.connect.service.SparkConnectServer"]
    (home,) = TOOLS.glob("lib/*/site-packages/pyspark")
    environment = {"SPARK_HOME": home, "SPARK_LOCAL_IP": "127.0.0.1", "SPARK_SCALA_VERSION": "2.13"}
    process = psutil.Popen(command, cwd=tmp_path_factory.mktemp("spark"), env=os.environ | environment)
    try:
        wait_until(lambda: len(workers(process)) == 2 and port in listeners(process), 300)
        assert set(listeners(process).values()) == {"127.0.0.1"}
        yield process
    finally:
        for member in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()


@pytest.fixture(scope="module")
def gateway(spark, port, tmp_path_factory):
    subprocess.run([TOOLS / "bin/tpchgen-cli", "parquet", "-s", "1", "--output-dir", DATA], check=True)
    (driver,) = TOOLS.glob("lib/*/site-packages/adbc_driver_spark/libadbc_driver_spark.*")
    cluster = {"kind": "adbc", "driver": str(driver), "uri": f"sc://127.0.0.1:{port}", "dialect": "spark"}
    users = {"admin": {"backends": ["local", "spark"]}, "ana": None, "bob": None, "rita": None}
    backends = {"local": {"allowed_paths": [str(DATA)]}, "spark": cluster}
    gateway = Gateway(tmp_path_factory.mktemp("gateway"), {"backends": backends, "users": users})
    try:
        with gateway.flight("admin") as local, gateway.flight("admin", headers={"backend": "spark"}) as far:
            for table in TABLES:
                local.update(f"CREATE VIEW {table} AS FROM '{DATA}/{table}.parquet'")
                far.update(f"CREATE TABLE {table} USING parquet LOCATION '{DATA}/{table}.parquet'")
        yield gateway
        gateway.assert_nothing_held()
    finally:
        gateway.close()


def answer(gateway, backend, number):
    """The rows of that query, which Sail's package has. Query 15 makes and drops a view around its own."""
    script = (files("pysail") / f"data/tpch/queries/q{number}.sql").read_text()
    # Spark refuses that view as a lasting one.
    statements = script.replace("create view", "create temporary view").split(";")[:-1]
    with gateway.flight("admin", headers={"backend": backend}) as session:
        tables = [session.fetch(session.info(sql, 600).endpoints[0].ticket, 600) for sql in statements]
    rows = zip(*(column.to_pylist() for column in tables[len(tables) // 2].columns), strict=True)
    return [[float(value) if isinstance(value, Decimal) else value for value in row] for row in rows]


def assert_same(rows, expected):
    def roughly(value):
        # Spark rounds an average of decimals to six places, where DuckDB gives a double.
        return pytest.approx(value, rel=1e-12, abs=1e-6) if isinstance(value, float) else value

    assert expected
    assert rows == [[roughly(value) for value in row] for row in expected]


@pytest.mark.parametrize("number", range(1, 23))
def test_the_cluster_answers_as_the_embedded_engine_does(gateway, number):
    assert_same(answer(gateway, "spark", number), answer(gateway, "local", number))


def test_a_worker_that_stops_in_mid_query_gives_right_rows_or_an_error(gateway, spark):
    worker = workers(spark)[0]
    wait_until(lambda: worker.cpu_percent(interval=0.5) < 5, 60)
    running = in_background(answer, gateway, "spark", 21)
    wait_until(lambda: worker.cpu_percent(interval=0.5) > 20, 60)
    assert not running.done()
    worker.kill()
    if error := running.exception():
        assert status_of(error) in ("INVALID_ARGUMENT", "UNAVAILABLE", "INTERNAL"), error
    else:
        assert_same(running.result(), answer(gateway, "local", 21))
    print("after the kill:", error or "right rows")
