"""Which credentials and accounts reach an upstream. A second gateway is the upstream."""

import pytest

from harness import basic, fails, in_background, password
from harness.errors import status_of


@pytest.fixture
def upstream(start, issuer):
    return start(issuer.settings())


def relaying(upstream, **settings):
    return {"backends": {"local": None, "far": {"kind": "flight", "urls": [upstream.flight_url], **settings}}}


def account(user):
    return {"username": user, "password": password(user)}


def upstream_user(upstream, flight):
    flight.update("CREATE TEMP TABLE pins_the_lease (i INT)")
    return upstream.sessions()[-1]["user"]


def test_a_jwt_never_gets_the_account_of_the_configured_user_of_that_name(start, upstream, issuer):
    accounts = {"roles": {"reader": account("rita")}, "users": {"ana": account("admin")}}
    gateway = start(relaying(upstream, **account("bob"), **accounts) | issuer.settings())
    assert upstream_user(upstream, gateway.flight("ana")) == "admin"
    assert upstream_user(upstream, gateway.flight().login("ana", issuer.token("ana"))) == "bob"
    assert (
        upstream_user(upstream, gateway.flight().login("ana", issuer.token("ana", groups="analysts")))
        == "rita"
    )


def test_passthrough_checks_a_jwt_here_too_and_keeps_a_key_to_itself(start, upstream, issuer):
    gateway = start(
        relaying(upstream, passthrough=True) | issuer.settings() | {"users": {"ana": {"password_env": None}}}
    )
    assert upstream_user(upstream, gateway.flight().login("ana", issuer.token())) == "oidc:sam"
    assert [session["user"] for session in gateway.sessions()] == ["oidc:sam"]

    key = gateway.cli("user", "key", "add", "ana", "job").stdout.strip()
    for authorization in basic("ana", key), f"Bearer {key}":
        with fails("PERMISSION_DENIED", "never passed on"):
            gateway.flight(authorization=authorization).id()
    assert "refused" not in upstream.log


def test_a_disabled_user_is_barred_where_only_the_upstream_knows_the_password(start, upstream):
    gateway = start(relaying(upstream, passthrough=True) | {"users": {"ana": {"password_env": None}}})
    assert gateway.flight("ana").id()
    gateway.cli("user", "disable", "ana")
    with fails("UNAUTHENTICATED", "is disabled"):
        gateway.flight("ana")
    gateway.assert_nothing_held()
    upstream.assert_nothing_held()


def test_guesses_sent_side_by_side_to_an_upstream_are_throttled(start, upstream):
    users = {"users": {"ana": {"password_env": None}}}
    gateway = start(relaying(upstream, passthrough=True) | users | {"limits": {"max_failed_logins": 1}})
    guesses = [in_background(gateway.flight().login, "ana", "a guess") for _ in range(10)]
    assert [status_of(guess.exception(30)) for guess in guesses].count("RESOURCE_EXHAUSTED") >= 8
