"""Mistakes in a backend's settings are found, or pointed out, before they cost anybody anything."""

import stat

import pytest

from harness import configuration, run
from harness.gateway import NOBODY_LISTENS
from operations.support import local, refused_reload, reload


def with_upstream(name, **settings):
    upstream = {"kind": "flight", "urls": [f"grpc://127.0.0.1:{NOBODY_LISTENS.getsockname()[1]}"]}
    grants = {user: {"backends": ["main"]} for user in ("admin", "ana", "bob", "rita")}
    main = {"kind": "duckdb", "path": "shop.duckdb"} | settings
    return {"backends": {"local": None, "main": main, name: upstream}, "users": grants}


@pytest.mark.parametrize(
    ("upstream", "settings", "words"),
    [
        ("far", {"memory_limit": "lots"}, "backends.main.memory_limit"),
        ("far", {"init_sql": "SELECT 1; selec"}, "backends.main.init_sql"),
        ("far", {"session_sql": "selec"}, "backends.main.session_sql"),
        ("far", {"session_sql": "-- nothing"}, "backends.main.session_sql"),
        ("Shop", {"threads": 1}, "a catalog of that name"),
        ("far", {"init_sql": "ATTACH ':memory:' AS far"}, "a catalog of that name"),
    ],
)
def test_check_and_reload_refuse_alike_and_a_transaction_goes_on(start, upstream, settings, words):
    gateway = start(with_upstream("far"))
    with gateway.flight("ana") as ana:
        ana.update("BEGIN; CREATE TABLE t AS SELECT 1")
        assert words in refused_reload(gateway, with_upstream(upstream, **settings))
        assert words in gateway.cli("check", check=False).stderr
        ana.update("COMMIT")
        assert ana.value("FROM t") == 1
    gateway.assert_nothing_held()


def test_a_clash_with_a_catalog_attached_since_the_start_disturbs_nobody(start):
    gateway = start(with_upstream("far"))
    with gateway.flight("admin") as admin:
        admin.update("ATTACH ':memory:' AS lake; BEGIN; CREATE TABLE t AS SELECT 1")
        assert "a catalog of that name" in refused_reload(gateway, with_upstream("lake", threads=1))
        admin.update("COMMIT")
    gateway.assert_nothing_held()


def test_check_runs_none_of_the_sql_and_needs_none_of_its_tables(tmp_path):
    sql = "COPY (SELECT 1) TO 'data.csv'; USE lake; PRAGMA table_info('t'); PIVOT t ON a USING sum(b)"
    (tmp_path / "flightgate.toml").write_text(configuration(local(init_sql=sql, session_sql=sql)))
    run("check", folder=tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["flightgate.toml"]


def test_a_new_database_file_is_private_and_announced(gateway):
    typo = gateway.folder / "locl.duckdb"
    assert f"Created a new, empty database: {typo}" in reload(gateway, local(path=typo.name))
    assert str(typo) in gateway.wait_for_log("created a new, empty database", 2)
    with gateway.flight("ana") as ana:
        ana.update("CREATE TABLE recent AS SELECT 1")
    files = [typo, typo.with_suffix(".duckdb.wal")]
    assert [stat.S_IMODE(file.stat().st_mode) for file in files] == [0o600, 0o600]
    assert "Created" not in reload(gateway)
