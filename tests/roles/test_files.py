"""No session reaches a file outside allowed_paths."""

import contextlib
from pathlib import Path

import duckdb
import pytest

from harness import configuration, fails, run


@pytest.mark.parametrize("user", ["rita", "ana", "admin"])
def test_files_outside_allowed_paths_cannot_be_read(unchanged, user):
    folder = unchanged.folder
    (folder / "data-private").mkdir(exist_ok=True)
    (folder / "data-private/in.csv").write_text("a\nhush\n")
    with unchanged.flight(user) as session:
        assert session.value("FROM 'data/in.csv'") == session.value(f"FROM '{folder}/data/in.csv'") == 5
        for path in (
            "outside.csv",
            "data/../outside.csv",
            "data-private/in.csv",
            "*.csv",
            "flightgate.toml",
            f"{folder}/outside.csv",
            f"file://{folder}/outside.csv",
        ):
            for function in ("read_csv", "read_text", "glob"):
                with fails("PERMISSION_DENIED"):
                    session.table(f"FROM {function}('{path}')")


def test_a_link_does_not_lead_out_of_allowed_paths(gateway):
    (gateway.folder / "outside.csv").write_text("a\nhush\n")
    (gateway.folder / "data/link.csv").symlink_to("../outside.csv")
    with gateway.flight("rita") as rita, fails("PERMISSION_DENIED"):
        rita.table("FROM 'data/link.csv'")
    gateway.assert_nothing_held()


@pytest.mark.parametrize(
    "sql", ["COPY t TO 'out.csv'", "COPY t TO 'data/../out.csv'", "ATTACH 'out.csv' AS x"]
)
def test_even_an_admin_writes_only_inside_allowed_paths(unchanged, sql):
    with unchanged.flight("admin") as admin, fails("PERMISSION_DENIED"):
        admin.update(sql)


@pytest.mark.parametrize(
    "setting",
    [
        "enable_external_access = true",
        "lock_configuration = false",
        "allowed_directories = ['.']",
        "temp_directory = 'data'",
        "profiling_output = 'data/profile.json'",
        "log_query_path = 'data/queries.log'",
        "memory_limit = '1MB'",
        "default_transaction_invalidation_policy = 'STANDARD_POLICY'",
    ],
)
def test_the_engines_lock_cannot_be_lifted(unchanged, setting):
    for user in ("rita", "ana"):
        for verb in ("SET", "PRAGMA"):
            with unchanged.flight(user) as session, fails(("PERMISSION_DENIED", "INVALID_ARGUMENT")):
                session.update(f"{verb} {setting}")


def test_reading_the_database_file_lets_no_other_process_in(gateway):
    with gateway.flight("rita") as rita:
        with contextlib.suppress(Exception):
            rita.table(f"FROM read_csv('{gateway.folder}/local.duckdb')")
        second = run("serve", folder=gateway.folder, check=False)
        assert second.returncode != 0
        assert "local.duckdb" in second.stderr
        with pytest.raises(duckdb.IOException, match="lock"):
            duckdb.connect(gateway.folder / "local.duckdb")
    gateway.assert_nothing_held()


@pytest.mark.parametrize("plaintext", [False, True])
def test_what_one_session_spills_another_cannot_read(start, plaintext):
    gateway = start(
        {"backends": {"local": {"memory_limit": "24MB", "allow_plaintext_spill": plaintext or None}}}
    )
    ana, rita = gateway.flight("ana"), gateway.flight("rita")
    # Noise, which the engine cannot compress on its way out.
    ana.update("CREATE TEMP TABLE private AS SELECT hash(range) AS noise FROM range(3500000)")
    samples = ana.rows("SELECT noise FROM private WHERE rowid % 100000 = 0")
    files = rita.rows("SELECT file FROM glob(current_setting('temp_directory') || '/*')")
    spilled = b"".join(Path(file).read_bytes() for (file,) in files)
    assert len(spilled) > 1e6
    assert any(int(noise).to_bytes(8, "little") in spilled for (noise,) in samples) == plaintext


def test_lasting_files_are_never_encrypted_with_the_weak_cipher(unchanged):
    with unchanged.flight("admin") as admin, fails("UNIMPLEMENTED", "httpfs"):
        admin.update("ATTACH 'data/secret.duckdb' (ENCRYPTION_KEY 'key')")


def test_the_spill_folder_has_a_name_that_cannot_be_guessed(start):
    def spill_folder(gateway):
        with gateway.flight("admin") as admin:
            return admin.value("SELECT current_setting('temp_directory')")

    first = start()
    before = spill_folder(first)
    first.stop()
    assert spill_folder(start(folder=first.folder)) != before


@pytest.mark.parametrize(
    ("config", "exposed"),
    [
        ({"backends": {"local": {"allowed_paths": ["."]}}}, "flightgate.toml"),
        ({"backends": {"local": {"allowed_paths": ["data/.."]}}}, "flightgate.toml"),
        ({"users": {"ana": {"password_env": None, "password_file": "data/ana.txt"}}}, "ana.txt"),
    ],
)
def test_allowed_paths_may_not_contain_the_configuration_or_a_secret(tmp_path, config, exposed):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/ana.txt").write_text("hush")
    (tmp_path / "flightgate.toml").write_text(configuration(config))
    for command in ("check", "serve"):
        refused = run(command, folder=tmp_path, check=False)
        assert refused.returncode != 0
        assert "allowed_paths" in refused.stderr
        assert exposed in refused.stderr


def test_the_database_is_a_plain_duckdb_file_once_the_gateway_stops(gateway):
    gateway.flight("ana").update("CREATE TABLE t AS SELECT 7 AS a")
    assert gateway.stop() == 0
    with duckdb.connect(gateway.folder / "local.duckdb") as database:
        assert database.sql("FROM t").fetchall() == [(7,)]
