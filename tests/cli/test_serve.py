import re
import socket
import stat
import subprocess
import sys
import tomllib

import pytest

from harness import BINARY, configuration, run

FREE_PORTS = {"FLIGHTGATE_LISTEN__FLIGHT": "127.0.0.1:0", "FLIGHTGATE_LISTEN__ADMIN": "127.0.0.1:0"}


def printed_password(gateway):
    return re.search(r"FLIGHTGATE_PASSWORD=(\S+)", gateway.stdout)[1]


def test_the_binary_needs_no_environment_variable():
    assert subprocess.check_output([BINARY, "--version"], env={}, text=True).startswith("flightgate ")


def test_a_first_start_writes_a_private_file_and_prints_its_password_once(start):
    gateway = start(args=[], env=FREE_PORTS)
    secret, text = printed_password(gateway), gateway.config_file.read_text()
    assert stat.S_IMODE(gateway.config_file.stat().st_mode) == 0o600
    assert list(tomllib.loads(text)["users"]) == ["admin"]
    assert text.startswith("#")
    assert len(secret) >= 16
    assert secret not in text + gateway.log
    gateway.flight().login("admin", secret).update("CREATE TABLE t AS SELECT 7 AS a")
    assert gateway.stop() == 0

    again = start(folder=gateway.folder, args=[], env=FREE_PORTS | {"FLIGHTGATE_PASSWORD": secret})
    assert secret not in again.stdout
    assert again.config_file.read_text() == text
    with again.flight().login("admin", secret) as admin:
        assert admin.value("FROM t") == 7
    again.assert_nothing_held()


@pytest.mark.parametrize("args", [[], ["--demo"]])
def test_the_password_is_the_given_one_or_new_each_time(start, args):
    assert len({printed_password(start(args=args, env=FREE_PORTS)) for _ in range(2)}) == 2

    gateway = start(args=args, env=FREE_PORTS | {"FLIGHTGATE_PASSWORD": "chosen \"' secret"})
    assert "chosen" not in gateway.stdout + gateway.log
    gateway.flight().login("admin", "chosen \"' secret").close()
    gateway.assert_nothing_held()


@pytest.mark.parametrize("args", [[], ["--demo"]])
def test_the_printed_python_line_gives_rows(start, args):
    gateway = start(args=args, env=FREE_PORTS)
    (line,) = [line.strip() for line in gateway.stdout.splitlines() if "adbc_driver_flightsql" in line]
    pasted = subprocess.run([sys.executable, "-c", line], capture_output=True, text=True, timeout=60)
    assert pasted.returncode == 0, pasted.stderr
    assert pasted.stdout.strip()


def test_the_printed_jdbc_url_gives_rows_and_the_demo_writes_nothing(start, drivers):
    gateway = start(args=["--demo"], env=FREE_PORTS)
    connection = drivers.jvm("JDBC").connect(re.search(r"jdbc:\S+", gateway.stdout)[0])
    assert connection.query("SELECT count(*) FROM flights JOIN airports ON origin = code") == [(10_000,)]
    assert gateway.stop() == 0
    assert list(gateway.folder.iterdir()) == []


def test_a_first_start_writes_the_file_where_config_says(start, tmp_path):
    gateway = start(args=["--config", tmp_path / "other.toml"], env=FREE_PORTS)
    assert {"other.toml", "flightgate.duckdb"} <= {file.name for file in tmp_path.iterdir()}
    assert list(gateway.folder.iterdir()) == []


@pytest.mark.parametrize("door", ["flight", "admin"])
def test_a_port_in_use_is_named(tmp_path, door):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        (tmp_path / "flightgate.toml").write_text(configuration({"listen": {door: address}}))
        refused = run("serve", folder=tmp_path, check=False)
    assert refused.returncode != 0
    assert "Ready." not in refused.stdout
    for words in (f"listen.{door}", address, "in use"):
        assert words in refused.stderr


def test_a_locked_database_is_named_and_its_owner_goes_on(gateway):
    with gateway.flight("ana") as ana:
        ana.update("CREATE TABLE t AS SELECT 7 AS a")
        refused = run("serve", folder=gateway.folder, check=False)
        assert refused.returncode != 0
        assert re.search(r"local\.duckdb.*(lock|in use)", refused.stderr)
        gateway.cli("check")
        assert ana.value("FROM t") == 7
    gateway.assert_nothing_held()


def test_a_file_that_is_no_database_is_named_and_left_alone(tmp_path):
    (tmp_path / "flightgate.toml").write_text(configuration())
    (tmp_path / "local.duckdb").write_text("precious notes\n" * 1000)
    refused = run("serve", folder=tmp_path, check=False)
    assert refused.returncode != 0
    assert "local.duckdb" in refused.stderr
    assert (tmp_path / "local.duckdb").read_text() == "precious notes\n" * 1000
