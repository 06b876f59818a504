"""Metrics, usage, the audit log and the ordinary log."""

import fcntl
import os
import resource
import subprocess

import psutil
import pytest

from harness import BINARY, ROOT, Flight, basic, configuration, fails, masked, password, wait_until
from harness.gateway import environment
from operations.support import AUDIT, get, meanwhile, metric, records, refused_reload, reload, samples, usage

FORWARDED = {"X-Forwarded-For": "192.0.2.1"}


def login(user):
    return {"Authorization": basic(user, password(user))}


def work(gateway):
    """Does one of each thing that is counted, and returns the session."""
    with fails("UNAUTHENTICATED"):
        gateway.flight().login("a-mistyped-password", "x")
    ana = gateway.flight("ana")
    ana.update("CREATE TABLE t (a TEXT); INSERT INTO t VALUES ('a-secret'), ('b')")
    ana.table("FROM range(1000)")
    with fails("INVALID_ARGUMENT"):
        ana.table("SELECT 'a-secret'::INT")
    gateway.cli("kill", "--user", "ana")
    gateway.assert_nothing_held()
    return ana


def test_metrics_and_usage_count_what_happened(gateway):
    work(gateway)
    assert metric(gateway, "logins_total", protocol="flight") == 1
    assert metric(gateway, "refusals_total", reason="bad_login") == 1
    assert metric(gateway, "session_endings_total", reason="killed") == 1
    assert metric(gateway, "statements_total", backend="local", outcome="ok") == 2
    assert metric(gateway, "statements_total", backend="local", outcome="invalid") == 1
    assert metric(gateway, "statement_duration_seconds_count") == 3
    assert metric(gateway, "rows_total") == 1002
    sent = metric(gateway, "result_bytes_total")
    assert 8000 < sent < 9000
    with gateway.flight("bob"):
        assert metric(gateway, "sessions") == metric(gateway, "user_sessions", user="bob") == 1

    counts = {"statements": 3, "errors": 1, "rows": 1002, "bytes": sent}
    assert gateway.status()["totals"] == counts | {"logins": 2, "refusals": 1}
    ana, bob = usage(gateway)
    assert ana.pop("seconds") == pytest.approx(metric(gateway, "statement_duration_seconds_sum"))
    assert ana == counts | {"user": "ana", "removed": False, "sessions": 1}
    assert (bob["sessions"], bob["statements"]) == (1, 0)
    assert gateway.cli("usage").stdout.splitlines()[1].split()[:5] == ["ana", "1", "3", "1", "1002"]


def test_clients_cannot_add_series_and_the_manual_has_every_metric(start):
    odd = 'a "quoted\\\nname'
    gateway = start({"users": {odd: {"password": "x"}}})
    before = [(sample.name, sample.labels) for sample in samples(gateway)]
    work(gateway)
    assert [(sample.name, sample.labels) for sample in samples(gateway)] == before
    assert metric(gateway, "user_sessions", user=odd) == 0
    manual = (ROOT / "docs/operations.md").read_text()
    names = {name.removeprefix("flightgate_") for name, _ in before if "_duration_seconds_" not in name}
    assert {name for name in names if f"`{name}`" not in manual} == set()


def test_metrics_are_open_on_loopback_and_otherwise_need_a_token_or_an_admin(start):
    gateway = start({"listen": {"metrics_token": "scrape"}})
    token, wrong = {"Authorization": "Bearer scrape"}, {"Authorization": "Bearer scrap"}
    for headers in ({}, FORWARDED | token, FORWARDED | login("admin")):
        assert get(gateway, "/metrics", headers)[0] == 200
    for headers in ({}, wrong, login("ana")):
        assert get(gateway, "/metrics", FORWARDED | headers)[0] == 401
    assert get(gateway, "/", token)[0] == 401
    reload(gateway, {"listen": {"trusted_proxies": ["127.0.0.1"]}})
    assert get(gateway, "/metrics")[0] == get(gateway, "/metrics", token)[0] == 401


def test_a_browser_is_asked_for_a_login(gateway):
    for headers in ({}, login("ana")):
        status, reply, text = get(gateway, "/", headers)
        assert (status, reply["WWW-Authenticate"].split()[0], "admin" in text) == (401, "Basic", True)


def test_the_audit_log_has_one_record_for_each_event_and_no_secret(start):
    gateway = start(AUDIT)
    file, ana = gateway.folder / "audit.jsonl", work(gateway)
    gateway.cli("pause", "nowhere", check=False)
    assert gateway.stop() == 0

    refusal, opened, *statements, ending, kill, pause, drain = records(file)
    assert (refusal["event"], refusal["user"], refusal["kind"]) == ("refusal", None, "bad_login")
    assert (opened["event"], opened["user"], opened["token_id"]) == ("login", "ana", masked(ana.token))
    assert sorted((record["sql"], record["outcome"], record["rows"]) for record in statements) == [
        ("CREATE TABLE t (a TEXT); INSERT INTO t VALUES (?), (?)", "ok", 2),
        ("FROM range(1000)", "ok", 1000),
        ("SELECT ?::INT", "invalid", 0),
    ]
    assert (ending["session"], ending["reason"]) == (opened["session"], "killed by admin")
    actions = [(record["user"], record["action"], record["outcome"]) for record in (kill, pause, drain)]
    assert actions == [
        ("admin", "kill 1 sessions", "ok"),
        ("admin", "pause nowhere", "not_found"),
        (None, "drain", "ok"),
    ]
    for secret in ("a-secret", "a-mistyped-password", ana.token, password("ana"), password("admin")):
        assert secret not in file.read_text()
    assert file.stat().st_mode & 0o777 == 0o600


def test_rotating_the_audit_log_under_load_loses_no_record(start):
    gateway = start(AUDIT)
    ana, file = gateway.flight("ana"), gateway.folder / "audit.jsonl"
    rotated = [file.with_suffix(f".{number}") for number in range(3)]
    with meanwhile(lambda: ana.value("SELECT 1")) as rounds:
        sizes = []
        for old in rotated:
            file.rename(old)
            reload(gateway, AUDIT)
            sizes.append(old.stat().st_size)
        assert "must not reach" in refused_reload(gateway, {"log": {"audit_file": "data/audit"}})
        assert "log.audit_file" in refused_reload(gateway, {"log": {"audit_file": "no/such/folder"}})
    assert gateway.stop() == 0
    assert [old.stat().st_size for old in rotated] == sizes
    events = [record["event"] for part in [*rotated, file] for record in records(part)]
    assert events.count("statement") == rounds[0]


@pytest.mark.parametrize("gets_room", [True, False])
def test_audit_records_outlast_a_full_disk_or_their_loss_is_reported(start, gets_room):
    gateway = start(AUDIT)
    ana, process = gateway.flight("ana"), psutil.Process(gateway.pid)
    process.rlimit(resource.RLIMIT_FSIZE, (5000, resource.RLIM_INFINITY))
    for number in range(100):
        ana.value(f"SELECT {number}")
    wait_until(lambda: "cannot write the audit log" in gateway.log)
    assert metric(gateway, "audit_backlog_bytes") > 5000
    if gets_room:
        process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
        assert gateway.stop() == 0
        kept = {record.get("sql") for record in records(gateway.folder / "audit.jsonl")}
        assert kept == {None} | {f"SELECT {number}" for number in range(100)}
    else:
        assert gateway.stop() == 1
        gateway.wait_for_log("could not be written")


@pytest.mark.parametrize("pipe", ["closed", "blocked"])
def test_a_log_that_nobody_reads_stops_nothing(tmp_path, pipe):
    (tmp_path / "flightgate.toml").write_text(configuration({"log": {"level": "debug"}}))
    reader, writer = os.pipe()
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
    options = {"cwd": tmp_path, "env": environment(None), "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([BINARY, "serve"], stderr=writer, **options) as server, open(reader) as log:
        try:
            os.close(writer)
            if pipe == "closed":
                log.close()
            with Flight(server.stdout.readline().split()[-1]).login("ana", password("ana")) as ana:
                # More than the pipe and the log's own buffer hold.
                for number in range(80):
                    assert ana.value(f"SELECT {number} AS {'a' * 60_000}") == number
            if pipe == "blocked":
                assert any("lines were lost here" in line for line in log)
            server.terminate()
            assert server.wait(timeout=20) == 0
        finally:
            server.kill()
