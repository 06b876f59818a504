"""The embedded engine closes: for new settings, when it is removed, and after a fatal error."""

import resource

import psutil
import pytest

from harness import ENDLESS, SLOW, fails, in_background, wait_until
from harness.errors import status_of
from operations.support import backend, local, meanwhile, open_files, refused_reload, reload, with_backend

MEMORY_LIMIT = "SELECT current_setting('memory_limit')"
SCRATCH = {"path": ":memory:"}


class Crowd:
    """Sessions in every state that a reopening can find them in."""

    def __init__(self, gateway):
        self.gateway = gateway
        self.all = [gateway.flight("ana") for _ in range(5)]
        self.plain, self.temporary, self.transaction, self.running, self.reading = self.all
        self.plain.update("CREATE TABLE t AS SELECT 1 AS a")
        self.plain.update("CREATE MACRO twice(a) AS 2 * a; SELECT twice(i) FROM range(3) r(i)")
        self.prepared = self.plain.prepared("FROM t")
        self.temporary.update("CREATE TEMP TABLE mine (a INT)")
        self.transaction.update("BEGIN; INSERT INTO t VALUES (2)")
        self.stream = self.reading.get(self.reading.ticket(ENDLESS))
        self.stream.read_chunk()
        running_id = self.running.id()
        self.slow = in_background(self.running.table, SLOW)
        gateway.wait_until_running(running_id)

    def assert_only_losers_were_told(self, cause):
        assert self.plain.rows(self.prepared) == [(1,)]
        with fails("UNAVAILABLE", "local", cause):
            self.slow.result(timeout=10)
        with fails("UNAVAILABLE", cause):
            list(self.stream)
        with fails("UNAVAILABLE", "temporary tables"):
            self.temporary.value("SELECT 1")
        with fails("INVALID_ARGUMENT", "not committed"):
            self.transaction.update("COMMIT")
        for session in self.all:
            assert session.rows("FROM t") == [(1,)]
            session.close()
        self.gateway.assert_nothing_held()


def test_new_settings_reopen_the_database_and_tell_only_those_who_lost_something(gateway):
    crowd = Crowd(gateway)
    file = gateway.folder / "data" / "one.csv"
    file.write_text("a\n1\n")
    reload(gateway, local(memory_limit="123MiB", allowed_paths=[]))
    assert crowd.plain.value(MEMORY_LIMIT) == "123.0 MiB"
    with fails("PERMISSION_DENIED", "allowed_paths"):
        crowd.plain.table(f"FROM '{file}'")
    crowd.assert_only_losers_were_told("new settings")


def test_reopening_under_load_loses_no_acknowledged_write_and_reports_none_as_failed(gateway):
    ana, bob, rita = (gateway.flight(user) for user in ("ana", "bob", "rita"))
    ana.update("CREATE TABLE t (a INT)")
    written, failures = [], []

    def trying(call):
        def step():
            try:
                call()
            except Exception as error:
                failures.append(status_of(error))

        return step

    writes = [
        trying(lambda own=own: written.append(own.update("INSERT INTO t VALUES (1)"))) for own in (ana, bob)
    ]
    with meanwhile(*writes, trying(lambda: rita.table("FROM range(300000)"))):
        for number in range(10):
            reload(gateway, local(memory_limit=f"{200 + number}MiB"))
    assert set(failures) <= {"UNAVAILABLE"}
    assert rita.value("SELECT count(*) FROM t") == len(written)
    for session in (ana, bob, rita):
        session.close()
    gateway.assert_nothing_held()


def test_a_bad_setting_disturbs_nobody_and_leaves_nothing_open(gateway):
    with gateway.flight("ana") as ana:
        ana.update("CREATE TEMP TABLE mine AS SELECT 1")
        changes = with_backend("lake")
        changes["backends"]["local"] = {"memory_limit": "plenty"}
        assert "backends.local.memory_limit" in refused_reload(gateway, changes)
        assert open_files(gateway, "lake") == []
        assert "same file" in refused_reload(gateway, with_backend("lake", path="./local.duckdb"))
        assert ana.value("FROM mine") == 1
    reload(gateway, with_backend("lake"))
    assert open_files(gateway, "lake") != []


def test_if_one_database_fails_to_reopen_all_go_back_to_their_old_settings(start):
    gateway = start(with_backend("lake", memory_limit="100MiB"))
    changes = with_backend("lake", memory_limit="200MiB")
    changes["backends"]["local"] = {"init_sql": "FROM missing"}
    with gateway.flight("ana", headers={"backend": "lake"}) as lake, gateway.flight("ana") as ana:
        ana.update("CREATE TABLE t AS SELECT 1")
        assert "backends.local.init_sql" in refused_reload(gateway, changes)
        assert (lake.value(MEMORY_LIMIT), ana.value("FROM t")) == ("100.0 MiB", 1)
    gateway.assert_nothing_held()


def test_a_replaced_database_is_free_for_another_process_when_the_reload_returns(start):
    gateway = start()
    crowd = Crowd(gateway)
    reload(gateway, local(path="next.duckdb"))
    assert open_files(gateway, "local.duckdb") == []
    assert crowd.plain.rows("SHOW TABLES") == []
    other = start(local(path=str(gateway.folder / "local.duckdb")))
    assert other.flight("ana").rows("FROM t") == [(1,)]
    assert "is locked" in refused_reload(gateway, None)


def test_a_database_can_change_its_name_in_one_reload(gateway):
    old = gateway.flight("ana")
    old.update("CREATE TABLE t AS SELECT 1")
    reload(gateway, {"backends": {"local": None, "main": {"kind": "duckdb", "path": "local.duckdb"}}})
    with fails("UNAUTHENTICATED", "its backend was removed"):
        old.value("FROM t")
    with gateway.flight("ana") as ana:
        assert ana.value("FROM t") == 1
    gateway.assert_nothing_held()


def test_no_reload_empties_a_database_in_memory(start):
    gateway = start(with_backend("scratch", **SCRATCH))
    ana = gateway.flight("ana", headers={"backend": "scratch"})
    ana.update("CREATE TABLE t AS SELECT 1")
    changed, moved = with_backend("scratch", **SCRATCH, threads=1), with_backend("scratch")
    for changes in (changed, moved, None):
        assert "in-memory database" in refused_reload(gateway, changes)
    reload(gateway, with_backend("scratch", **SCRATCH, max_running=2, session_sql="SET pivot_limit = 5"))
    assert ana.value("FROM t") == 1
    ana.update("DROP TABLE t")
    reload(gateway)
    gateway.assert_nothing_held()


def test_after_a_fatal_error_the_backend_reopens_and_the_others_never_notice(start):
    changes = with_backend("lake")
    changes["backends"]["local"] = {"init_sql": "SET GLOBAL debug_checkpoint_abort = 'before_header'"}
    gateway = start(changes)
    with gateway.flight("ana", headers={"backend": "lake"}) as lake:
        lake.update("CREATE TEMP TABLE mine AS SELECT 1")
        crowd = Crowd(gateway)
        with gateway.flight("admin") as admin, fails("UNAVAILABLE", "fatal error", "Checkpoint aborted"):
            admin.update("CHECKPOINT")
        wait_until(lambda: "open again" in gateway.log)
        assert lake.value("FROM mine") == 1
    crowd.assert_only_losers_were_told("fatal error")


def test_a_backend_that_cannot_reopen_is_down_and_keeps_trying(start, tmp_path):
    needed = tmp_path / "needed.csv"
    needed.write_text("a\n1\n")
    setup = f"FROM '{needed}'; SET GLOBAL debug_checkpoint_abort = 'before_header'"
    gateway = start(local(init_sql=setup))
    with gateway.flight("admin") as admin:
        admin.update("CREATE TABLE t AS SELECT 1")
        needed.unlink()
        with fails("UNAVAILABLE", "fatal error"):
            admin.update("CHECKPOINT")
        with fails("UNAVAILABLE", "local is closed"):
            admin.value("FROM t")
        assert not backend(gateway)["healthy"]
        needed.write_text("a\n1\n")
        wait_until(lambda: backend(gateway)["healthy"])
        assert admin.value("FROM t") == 1
    gateway.assert_nothing_held()


def test_a_statement_that_runs_out_of_memory_fails_alone(start):
    gateway = start(local(memory_limit="64MiB"))
    with gateway.flight("ana") as ana, gateway.flight("bob") as bob:
        ana.update("CREATE TEMP TABLE mine AS SELECT 1")
        bob.update("BEGIN; CREATE TABLE t AS SELECT 2")
        with fails("RESOURCE_EXHAUSTED", "Out of Memory"):
            ana.table("SELECT list(i) FROM range(100000000) t(i)")
        bob.update("COMMIT")
        assert ana.rows("FROM mine, t") == [(1, 2)]
    gateway.assert_nothing_held()


@pytest.mark.parametrize("rows", [100_000, 1_000_000], ids=["through the log", "straight to the file"])
def test_a_full_disk_fails_writes_whole_and_they_work_again_once_there_is_room(start, rows):
    gateway = start()
    process, write = psutil.Process(gateway.pid), f"INSERT INTO t SELECT hash(i) FROM range({rows}) t(i)"
    with gateway.flight("admin") as admin:
        admin.update("CREATE TABLE t AS SELECT 1::UBIGINT AS a")
        process.rlimit(resource.RLIMIT_FSIZE, (100_000, resource.RLIM_INFINITY))
        for sql in (write, "CHECKPOINT"):
            with fails(("RESOURCE_EXHAUSTED", "UNAVAILABLE"), "File too large"):
                admin.update(sql)
            assert admin.value("SELECT count(*) FROM t") == 1
        process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
        admin.update(write)
    gateway.assert_nothing_held()
    gateway.close()
    assert start(folder=gateway.folder).flight("ana").value("SELECT count(*) FROM t") == rows + 1
