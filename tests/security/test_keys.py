"""API keys, and how `flightgate user` puts its edits in force."""

import hashlib
import tomllib
from concurrent.futures import ThreadPoolExecutor

from adbc_driver_flightsql import DatabaseOptions

from harness import basic, configuration, fails, rows, run


def make_key(gateway, user="ana", name="grafana"):
    return gateway.cli("user", "key", "add", user, name).stdout.strip()


def test_a_key_is_shown_once_and_stored_as_a_digest(gateway):
    key = make_key(gateway)
    assert gateway.flight(authorization=f"Bearer {key}").id()
    text, listing = gateway.config_file.read_text(), gateway.cli("user", "list").stdout
    digest = hashlib.sha256(key.encode()).hexdigest()
    assert tomllib.loads(text)["users"]["ana"]["keys"] == [{"name": "grafana", "sha256": digest}]
    assert "grafana" in listing
    assert key not in text + listing + gateway.log


def test_real_drivers_send_a_key_as_a_bearer_token_or_as_the_password(gateway, drivers):
    key = make_key(gateway)
    for options in [
        {DatabaseOptions.AUTHORIZATION_HEADER.value: f"Bearer {key}"},
        {"username": "ana", "password": key},
    ]:
        with gateway.adbc(None, db_kwargs=options) as adbc:
            assert rows(adbc, "SELECT 42") == [(42,)]
    with drivers.go.connect("flightsql", f"flightsql://127.0.0.1:{gateway.flight_port}?token={key}") as go:
        assert go.query("SELECT 42") == [(42,)]
        assert [session["user"] for session in gateway.sessions()] == ["ana"]
    gateway.assert_nothing_held()


def test_a_key_has_its_users_name_and_role(gateway):
    key = make_key(gateway, "rita")
    with fails("UNAUTHENTICATED", "another user's"):
        gateway.flight().login("admin", key)
    with fails("PERMISSION_DENIED"):
        gateway.flight().login("rita", key).update("CREATE TABLE t (i INT)")
    assert (
        "admin role"
        in gateway.cli("status", user="rita", env={"FLIGHTGATE_PASSWORD": key}, check=False).stderr
    )
    gateway.cli("status", env={"FLIGHTGATE_PASSWORD": make_key(gateway, "admin")})


def test_a_revoked_key_fails_its_next_call_and_others_go_on(gateway):
    key, other = make_key(gateway), make_key(gateway, name="nightly")
    revoked = [gateway.flight(authorization=header) for header in (f"Bearer {key}", basic("ana", key))]
    kept = gateway.flight(authorization=f"Bearer {other}")
    sessions = [flight.id() for flight in (*revoked, kept)]
    gateway.cli("user", "key", "revoke", "ana", "grafana")
    for flight in revoked:
        with fails("UNAUTHENTICATED", "revoked"):
            flight.id()
    assert kept.id() == sessions[-1]


def test_a_key_outlives_a_restart(start):
    gateway = start()
    key = make_key(gateway)
    assert gateway.stop() == 0
    assert start(folder=gateway.folder, args=[]).flight(authorization=f"Bearer {key}").id()


def test_keys_die_with_their_user(gateway):
    flight = gateway.flight(authorization=f"Bearer {make_key(gateway)}")
    assert flight.id()
    gateway.cli("user", "remove", "ana")
    gateway.cli("user", "add", "ana", "--password-stdin", stdin="new")
    with fails("UNAUTHENTICATED", "revoked"):
        flight.id()
    assert gateway.flight().login("ana", "new").id()


def test_a_user_may_have_keys_alone_and_lose_the_last(gateway):
    gateway.cli("user", "add", "job", "--no-password")
    flight = gateway.flight(authorization=basic("job", make_key(gateway, "job")))
    assert flight.id()
    gateway.cli("user", "key", "revoke", "job", "grafana")
    with fails("UNAUTHENTICATED", "revoked"):
        flight.id()
    with fails("UNAUTHENTICATED", "wrong user name or password"):
        gateway.flight().login("job", "")


def test_a_mistaken_command_changes_nothing(gateway):
    make_key(gateway)
    before = gateway.config_file.read_text()
    for command, words in [
        ("add ana grafana", "already"),
        ("add nobody grafana", "no user"),
        ("revoke bob grafana", "no key named"),
    ]:
        done = gateway.cli("user", "key", *command.split(), check=False)
        assert (done.returncode, done.stdout) == (1, "")
        assert words in done.stderr
    assert gateway.config_file.read_text() == before


def test_edits_made_side_by_side_are_all_kept(tmp_path):
    file = tmp_path / "flightgate.toml"
    file.write_text(configuration() + f'\n[[users.ana.keys]]\nname = "first"\nsha256 = "{"0" * 64}"\n')
    names = [f"key {number}" for number in range(8)]
    with ThreadPoolExecutor(len(names)) as pool:
        list(pool.map(lambda name: run("user", "key", "add", "ana", name, folder=tmp_path), names))
    keys = tomllib.loads(file.read_text())["users"]["ana"]["keys"]
    assert sorted(key["name"] for key in keys) == ["first", *names]


def test_an_edit_stands_and_says_so_when_the_gateway_cannot_be_told(gateway):
    attempts = {
        "cannot reach a gateway": lambda *args: run(*args, folder=gateway.folder),
        "FLIGHTGATE_PASSWORD is not set": lambda *args: gateway.cli(*args, env={"FLIGHTGATE_PASSWORD": None}),
        "needs the admin role": lambda *args: gateway.cli(*args, user="bob"),
    }
    for cause, attempt in attempts.items():
        done = attempt("user", "key", "add", "ana", cause)
        assert "Not in force" in done.stderr
        assert cause in done.stderr
        flight = gateway.flight(authorization=f"Bearer {done.stdout.strip()}")
        with fails("UNAUTHENTICATED"):
            flight.id()
        gateway.cli("reload")
        assert flight.id()


def test_check_refuses_a_key_that_is_no_digest_or_has_two_owners(complaint):
    def having(digest):
        return {"keys": [{"name": "k", "sha256": digest}]}

    said = complaint({"users": {"ana": having("fgk_pasted")}})
    assert "users.ana.keys[0].sha256" in said
    assert "fgk_pasted" not in said
    assert "listed twice" in complaint({"users": {"ana": having("a" * 64), "bob": having("A" * 64)}})
