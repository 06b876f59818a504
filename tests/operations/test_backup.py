"""A backup is the database as of one moment, taken while it serves."""

import fcntl
import re
import resource
import shutil
from pathlib import Path

import psutil
import pytest

from harness import configuration, fails, run
from operations.support import local, meanwhile

SCHEMA = """
    CREATE SEQUENCE ids;
    CREATE TYPE mood AS ENUM ('glad', 'sad');
    CREATE TABLE people (
        id INT PRIMARY KEY DEFAULT nextval('ids'), boss INT REFERENCES people (id), mood mood
    );
    INSERT INTO people (mood) VALUES ('glad');
    INSERT INTO people (boss) VALUES (1);
    CREATE VIEW bosses AS SELECT boss FROM people WHERE boss IS NOT NULL;
    CREATE TABLE debits (amount INT);
    CREATE TABLE credits (amount INT);
"""
TRANSFER = "BEGIN; INSERT INTO debits VALUES (1); INSERT INTO credits VALUES (1); COMMIT"
# Large enough to be written straight to the file, into blocks that the table before it had.
BULK = "CREATE OR REPLACE TABLE bulk AS SELECT hash(i + {0}) AS h, i + {0} AS i FROM range(250000) t(i)"


def back_up(gateway):
    return Path(re.fullmatch(r"Wrote (.+) \(.+\)\.\n", gateway.cli("backup", "local").stdout)[1])


def test_a_backup_taken_under_writes_restores_whole(start, tmp_path):
    gateway = start(local(init_sql="SET GLOBAL checkpoint_threshold = '16KB'"))
    ana, bob, unfinished = (gateway.flight(user) for user in ("ana", "bob", "ana"))
    ana.update(SCHEMA)
    unfinished.update("BEGIN; INSERT INTO debits VALUES (1000)")
    offsets = iter(range(1_000_000))
    with meanwhile(lambda: ana.update(TRANSFER), lambda: bob.update(BULK.format(next(offsets)))) as rounds:
        backups = [(rounds[0], back_up(gateway)) for _ in range(3)]
    assert sorted((gateway.folder / "backups").iterdir()) == [file for _, file in backups]

    for number, (acknowledged, file) in enumerate(backups):
        folder = tmp_path / str(number)
        folder.mkdir()
        shutil.copy(file, folder / "local.duckdb")
        restored = start(folder=folder).flight("ana")
        debits = restored.value("SELECT sum(amount) FROM debits")
        assert restored.value("SELECT sum(amount) FROM credits") == debits >= acknowledged
        assert restored.value("SELECT count(*) FROM bulk WHERE h = hash(i)") == 250_000
        assert restored.rows("FROM bosses") == [(1,)]
        assert restored.value("INSERT INTO people (mood) VALUES ('sad') RETURNING id") == 3
        assert restored.value("SELECT count(*) FROM duckdb_schemas() WHERE schema_name LIKE '%backup%'") == 0


def test_no_session_can_read_a_backup_and_the_database_stays_locked(gateway):
    file = back_up(gateway)
    assert (file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    with gateway.flight("admin") as admin, fails("PERMISSION_DENIED"):
        admin.update(f"ATTACH '{file}' AS copy")
    with (gateway.folder / "local.duckdb").open("r+") as database, pytest.raises(BlockingIOError):
        fcntl.lockf(database, fcntl.LOCK_EX | fcntl.LOCK_NB)
    gateway.config_file.write_text(configuration(local(allowed_paths=["backups"])))
    assert "must not reach" in run("check", folder=gateway.folder, check=False).stderr


def test_a_backup_that_fails_leaves_nothing_behind(gateway):
    with gateway.flight("admin") as admin:
        admin.update(BULK.format(0))
        process = psutil.Process(gateway.pid)
        process.rlimit(resource.RLIMIT_FSIZE, (100_000, resource.RLIM_INFINITY))
        assert "File too large" in gateway.cli("backup", "local", check=False).stderr
        assert list((gateway.folder / "backups").iterdir()) == []
        process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
        admin.update("CHECKPOINT")
    gateway.assert_nothing_held()


def test_a_database_in_memory_has_no_backup(start):
    assert "is in memory" in start(local(path=":memory:")).cli("backup", "local", check=False).stderr
