"""The archive that `make dist` packs."""

import subprocess

import psutil

import harness.gateway
from harness import BINARY, ROOT, rows


def test_the_archive_serves_from_anywhere_with_its_own_library(tmp_path, start, monkeypatch):
    packed = subprocess.run(
        [ROOT / "deploy/archive.sh", BINARY, tmp_path], check=True, stdout=subprocess.PIPE
    )
    home = tmp_path / "some where"
    home.mkdir()
    subprocess.run(["tar", "-xzf", packed.stdout.strip(), "-C", home, "--strip-components=1"], check=True)
    assert "Apache License" in (home / "LICENSE").read_text()
    assert "DuckDB Foundation" in (home / "LICENSE-DuckDB").read_text()

    # Through a link, as from /usr/local/bin.
    (tmp_path / "flightgate").symlink_to(home / "bin/flightgate")
    monkeypatch.setattr(harness.gateway, "BINARY", tmp_path / "flightgate")
    gateway = start(env={"LD_LIBRARY_PATH": None})
    with gateway.adbc("ana") as connection:
        assert rows(connection, "SELECT 6 * 7") == [(42,)]
    loaded = {part.path for part in psutil.Process(gateway.pid).memory_maps() if "libduckdb" in part.path}
    assert loaded == {str(home / "lib/libduckdb.so")}
    gateway.assert_nothing_held()
