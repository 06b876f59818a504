import threading

import pytest

from harness import fails, in_background, rows

ROOMY = {"max_connections": 50, "flight_max_connections": 40, "max_user_connections": 30}
QUOTAS = list(ROOMY)


def limited(setting, slots):
    limits = ROOMY | {setting: slots}
    limits["flight_max_connections"] = min(limits["flight_max_connections"], limits["max_connections"])
    return limits


def log_in_at_once(gateway, users):
    """Returns the sessions that were admitted."""
    barrier = threading.Barrier(len(users))

    def log_in(user):
        barrier.wait()
        return gateway.flight(user)

    logins = [in_background(log_in, user) for user in users]
    for login in filter(lambda login: login.exception(), logins):
        with fails("RESOURCE_EXHAUSTED", "Reach limit of connections."):
            login.result()
    return [login.result() for login in logins if not login.exception()]


@pytest.mark.parametrize("setting", QUOTAS)
def test_a_session_counts_from_its_handshake_until_it_is_closed(start, connect, setting):
    limits = limited(setting, 1)
    gateway = start({"limits": limits})
    first = connect(gateway, "ana")

    total, user = limits["max_connections"], limits["max_user_connections"]
    with fails("RESOURCE_EXHAUSTED", f"Reach limit of connections. Total: {total}, User: {user}, Current: 1"):
        connect(gateway, "ana")
    assert first.query("SELECT 42") == [(42,)]

    first.close()
    connect(gateway, "ana").close()
    gateway.assert_nothing_held()


def holdings(gateway):
    status = gateway.status()
    return {key: status[key] for key in ("sessions", "flight_sessions", "users", "held")}


@pytest.mark.parametrize("setting", QUOTAS)
def test_a_refusal_names_the_setting_and_leaves_nothing_behind(start, setting):
    gateway = start({"limits": limited(setting, 2)})
    with gateway.flight("ana"), gateway.flight("ana"):
        before = holdings(gateway)
        with fails("RESOURCE_EXHAUSTED", "Current: 2") as refusal:
            gateway.flight("ana")
        assert refusal.match(rf"\b{setting}\b")
        assert holdings(gateway) == before
    gateway.assert_nothing_held()


@pytest.mark.parametrize("setting", ["max_connections", "flight_max_connections"])
def test_shared_quotas_count_every_user(start, setting):
    gateway = start({"limits": limited(setting, 2)})
    with gateway.flight("ana"), gateway.flight("bob"):
        for user in ("rita", "admin"):
            with fails("RESOURCE_EXHAUSTED", setting):
                gateway.flight(user)
    gateway.assert_nothing_held()


def test_a_user_can_have_a_quota_of_their_own(start):
    gateway = start({"limits": {"max_user_connections": 1}, "users": {"ana": {"max_user_connections": 2}}})
    with gateway.flight("ana"), gateway.flight("ana"), gateway.flight("bob"):
        with fails("RESOURCE_EXHAUSTED", "Total: 1024, User: 2, Current: 3"):
            gateway.flight("ana")
        with fails("RESOURCE_EXHAUSTED", "Total: 1024, User: 1, Current: 3"):
            gateway.flight("bob")
    gateway.assert_nothing_held()


@pytest.mark.parametrize("setting", QUOTAS)
def test_a_race_for_five_slots_admits_exactly_five(start, setting):
    gateway = start({"limits": limited(setting, 5)})
    for _ in range(3):
        admitted = log_in_at_once(gateway, ["ana"] * 24)
        assert len(admitted) == 5
        for session in admitted:
            session.close()
    gateway.assert_nothing_held()


def test_a_refused_login_never_causes_another_to_be_refused(start):
    gateway = start({"limits": {"max_connections": 6}, "users": {"ana": {"max_user_connections": 1}}})
    admitted = log_in_at_once(gateway, ["ana", "ana", "ana", "bob"] * 5)
    assert sorted(session["user"] for session in gateway.sessions()) == ["ana"] + ["bob"] * 5
    for session in admitted:
        session.close()
    gateway.assert_nothing_held()


def test_a_wrong_password_says_nothing_about_the_quota(start):
    gateway = start({"limits": {"max_connections": 1}})
    with gateway.flight("ana"), fails("UNAUTHENTICATED"):
        gateway.flight().login("ana", "wrong")
    gateway.assert_nothing_held()


def test_an_operator_can_free_a_full_pool(start):
    gateway = start({"limits": {"max_connections": 1}})
    gateway.flight("ana")
    (session,) = gateway.sessions()
    gateway.cli("kill", session["id"])
    with gateway.adbc("bob") as bob:
        assert rows(bob, "SELECT 1") == [(1,)]
    gateway.assert_nothing_held()


def test_every_counter_equals_a_recount(gateway):
    sessions = [gateway.flight(user) for user in ("ana", "bob", "rita") * 4]
    sessions[0].close()
    sessions[2].disconnect()
    gateway.cli("kill", sessions[3].id())
    gateway.cli("kill", "--user", "bob")
    gateway.flight("bob")

    status, users = gateway.status(), [session["user"] for session in gateway.sessions()]
    assert sorted(users) == ["ana"] * 2 + ["bob"] + ["rita"] * 4
    assert status["sessions"] == status["flight_sessions"] == status["held"]["sessions"] == len(users)
    for user in status["users"]:
        assert user["sessions"] == users.count(user["name"])
        gateway.cli("kill", "--user", user["name"])
    gateway.assert_nothing_held()
