import threading
from contextlib import suppress

from pyarrow.flight import FlightUnauthenticatedError

from harness import SLOW, basic, fails, in_background, password, run, wait_until


def assert_barred(gateway, user):
    with fails("UNAUTHENTICATED", f"the user {user} is disabled"):
        gateway.flight(user)


def restart(start, gateway):
    gateway.close()
    return start(folder=gateway.folder, args=[])


def test_disabling_ends_sessions_and_bars_every_credential(gateway):
    key = gateway.cli("user", "key", "add", "ana", "job").stdout.strip()
    busy, bystander = gateway.flight("ana"), gateway.flight("bob")
    on_every_call = [
        gateway.flight(authorization=sent) for sent in (basic("ana", password("ana")), f"Bearer {key}")
    ]
    session, *_ = [flight.id() for flight in (busy, *on_every_call)]
    running = in_background(busy.value, SLOW)
    gateway.wait_until_running(session)
    before = gateway.config_file.read_text()

    assert "Sessions ended: 3" in gateway.cli("user", "disable", "ana").stdout
    with fails("CANCELLED", "its user was disabled by admin"):
        running.result(10)
    assert_barred(gateway, "ana")
    for flight in on_every_call:
        with fails("UNAUTHENTICATED", "is disabled"):
            flight.id()
    with fails("UNAUTHENTICATED", "wrong user name or password"):
        gateway.flight().login("ana", "a guess")
    assert [user["name"] for user in gateway.status()["users"] if user["disabled"]] == ["ana"]
    assert gateway.config_file.read_text() == before
    bystander.close()
    gateway.assert_nothing_held()

    gateway.cli("user", "enable", "ana")
    assert gateway.flight("ana").id()
    with fails("UNAUTHENTICATED", "its user was disabled by admin"):
        busy.id()


def test_no_login_slips_past_a_disable(start):
    gateway = start({"limits": {"max_connections": 100000, "max_user_connections": 100000}})
    stop = threading.Event()

    def log_in_again_and_again():
        flight = gateway.flight()
        while not stop.is_set():
            with suppress(FlightUnauthenticatedError):
                flight.login("ana", password("ana"))

    loops = [in_background(log_in_again_and_again) for _ in range(4)]
    try:
        for _ in range(5):
            gateway.cli("user", "enable", "ana")
            wait_until(lambda: gateway.status()["sessions"])
            gateway.cli("user", "disable", "ana")
            assert gateway.sessions() == []
    finally:
        stop.set()
    for loop in loops:
        loop.result(10)
    gateway.assert_nothing_held()


def test_a_bar_and_its_lifting_outlast_reloads_and_crashes(start):
    gateway = start()
    gateway.cli("user", "disable", "ana")
    gateway.rewrite({"state_directory": "state/here", "users": {"ana": {"role": "reader"}}})
    gateway.cli("reload")
    assert_barred(gateway, "ana")
    gateway = restart(start, gateway)
    assert_barred(gateway, "ana")
    gateway.cli("user", "enable", "ana")
    assert restart(start, gateway).flight("ana").id()


def test_a_user_who_is_removed_and_added_again_starts_enabled(start):
    gateway = start()
    for user in "ana", "bob", "rita":
        gateway.cli("user", "disable", user)
    for changes in {"users": {"ana": None}}, {}:
        gateway.rewrite(changes)
        gateway.cli("reload")
    assert gateway.flight("ana").id()

    # The gateway never sees this removal.
    run("user", "remove", "bob", folder=gateway.folder)
    run("user", "add", "bob", "--password-stdin", folder=gateway.folder, stdin=password("bob"))
    gateway = restart(start, gateway)
    assert gateway.flight("ana").id()
    assert gateway.flight("bob").id()
    assert_barred(gateway, "rita")


def test_a_jwt_user_is_disabled_apart_from_the_configured_one(start, issuer):
    gateway = start(issuer.settings())
    signed, configured = gateway.flight().login("", issuer.token("ana")), gateway.flight("ana")
    gateway.cli("user", "disable", "oidc:ana")
    with fails("UNAUTHENTICATED", "its user was disabled"):
        signed.id()
    assert configured.id()
    gateway = restart(start, gateway)
    assert [user["name"] for user in gateway.status()["users"] if user["disabled"]] == ["oidc:ana"]
    with fails("UNAUTHENTICATED", "is disabled"):
        gateway.flight().login("", issuer.token("ana"))


def test_only_an_enabled_admin_disables_and_never_itself(start):
    gateway = start({"users": {"bob": {"role": "admin"}}})
    gateway.cli("user", "disable", "bob")
    for by, user, words in [
        ("ana", "rita", "needs the admin role"),
        ("bob", "rita", "is disabled"),
        ("admin", "admin", "yourself"),
        ("admin", "nobody", "no user"),
    ]:
        assert words in gateway.cli("user", "disable", user, user=by, check=False).stderr
    assert gateway.flight("rita").id()


def test_a_bar_that_cannot_be_recorded_holds_and_says_so(start):
    gateway = start({"state_directory": "state"})
    (gateway.folder / "state").write_text("a file, where the folder should be")
    done = gateway.cli("user", "disable", "ana", check=False)
    assert done.returncode == 1
    assert "only until the gateway stops" in done.stderr
    assert_barred(gateway, "ana")


def test_a_damaged_state_file_stops_the_start(gateway):
    gateway.close()
    (gateway.folder / "disabled-users.json").write_text('{"ana":')
    assert "disabled-users.json" in run("serve", folder=gateway.folder, check=False).stderr


def test_sessions_cannot_be_allowed_to_reach_the_state(complaint):
    assert "sessions must not reach" in complaint({"state_directory": "data/state"})
