import hmac
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from adbc_driver_flightsql import DatabaseOptions

from clients.drivers import jdbc_url
from harness import fails, rows, wait_until
from security.issuer import Issuer, Key, encode

# The gateway allows for this much difference between clocks.
LEEWAY = 60


@pytest.fixture
def gateway(start, issuer):
    return start(issuer.settings())


def bearer(gateway, token):
    return gateway.flight(authorization=f"Bearer {token}")


def log_in(gateway, token, name="anybody"):
    return gateway.flight().login(name, token)


def users(gateway):
    return [session["user"] for session in gateway.sessions()]


def test_real_drivers_log_in_with_a_jwt(gateway, issuer, drivers):
    token = issuer.token()
    for options in [
        {DatabaseOptions.AUTHORIZATION_HEADER.value: f"Bearer {token}"},
        {"username": "anybody", "password": token},
    ]:
        with gateway.adbc(None, db_kwargs=options) as adbc:
            assert rows(adbc, "SELECT 42") == [(42,)]
            assert users(gateway) == ["oidc:sam"]
    for connect in [
        lambda: drivers.jvm("JDBC").connect(jdbc_url(gateway), token=token),
        lambda: drivers.go.connect("flightsql", f"flightsql://127.0.0.1:{gateway.flight_port}?token={token}"),
    ]:
        with connect() as connection:
            assert [connection.query("SELECT 42") for _ in range(3)] == [[(42,)]] * 3
            assert users(gateway) == ["oidc:sam"]
        gateway.assert_nothing_held()
    assert token.split(".")[2] not in gateway.log


def test_rsa_ecdsa_and_eddsa_keys_work_beside_keys_that_do_not(gateway, issuer):
    issuer.keys = [Key("RS256"), Key("ES256"), Key("EdDSA")]
    issuer.other_jwks = [{"kty": "AKP", "alg": "ML-DSA-44", "pub": "AA"}, {"kty": "RSA"}]
    for key in issuer.keys:
        for header in {}, {"kid": None}:
            assert bearer(gateway, issuer.token(key=key, header=header, aud=["other", "flightgate"])).id()
    assert len(issuer.requests) == 2


def test_a_bad_token_is_refused_with_the_cause(gateway, issuer):
    now = int(time.time())
    claims = issuer.token().split(".")[1]
    issuer.other_jwks = [{"kty": "oct", "kid": "shared", "k": encode(b"published" * 4)}]
    shared = f"{encode({'alg': 'HS256', 'kid': 'shared'})}.{claims}"
    header, _, signature = issuer.token(groups=["analysts"]).split(".")
    bad = [
        (issuer.token(exp=now - 2 * LEEWAY), "has expired"),
        (issuer.token(nbf=now + 2 * LEEWAY), "not valid yet"),
        (issuer.token(aud="another"), "its audience"),
        (issuer.token(iss=f"{issuer.url}2"), "its issuer"),
        *(
            (issuer.token(**{claim: None}), f"no valid {claim} claim")
            for claim in ("exp", "aud", "iss", "sub")
        ),
        (f"{encode({'alg': 'none'})}.{claims}.", "algorithm"),
        (f"{shared}.{encode(hmac.digest(b'published' * 4, shared.encode(), 'sha256'))}", "algorithm"),
        (issuer.token(key=Key()), "has signed it"),
        (issuer.token(key=Key(kid=issuer.keys[0].kid)), "has signed it"),
        (f"{header}.{claims}.{signature}", "has signed it"),
    ]

    def refuse(token, cause, as_password):
        with fails("UNAUTHENTICATED", cause):
            log_in(gateway, token) if as_password else bearer(gateway, token).id()

    cases = [(*case, as_password) for case in bad for as_password in (False, True)]
    with ThreadPoolExecutor(len(cases)) as pool:
        list(pool.map(lambda case: refuse(*case), cases))
    assert not [token for token, _ in bad if token.split(".")[1] in gateway.log]
    gateway.assert_nothing_held()


def test_expiry_fails_the_next_call_that_sends_it_and_ends_no_session(gateway, issuer):
    assert log_in(gateway, issuer.token()).id()
    expires = int(time.time()) + 2
    token = issuer.token(exp=expires - LEEWAY)
    with_own_token, on_every_call = log_in(gateway, token), bearer(gateway, token)
    assert on_every_call.id()
    wait_until(lambda: time.time() > expires + 1)
    with fails("UNAUTHENTICATED", "has expired"):
        on_every_call.id()
    assert with_own_token.value("SELECT 42") == 42


def test_a_new_key_works_at_once_and_a_withdrawn_one_stops(gateway, issuer):
    old = bearer(gateway, issuer.token())
    assert old.id()
    issuer.keys = [Key()]
    options = {DatabaseOptions.AUTHORIZATION_HEADER.value: f"Bearer {issuer.token()}"}
    with gateway.adbc(None, db_kwargs=options) as adbc:
        assert rows(adbc, "SELECT 42") == [(42,)]
    with fails("UNAUTHENTICATED", "has signed it"):
        old.id()


def test_keys_are_fetched_again_after_their_lifetime(start, issuer):
    flight = bearer(start(issuer.settings(keys_lifetime="1ms")), issuer.token())
    assert flight.ticket("SELECT 1")
    issuer.keys = [Key()]
    with fails("UNAUTHENTICATED", "has signed it"):
        flight.id()


def test_tokens_of_unknown_keys_share_their_fetches(gateway, issuer):
    def refuse(_):
        with fails("UNAUTHENTICATED"):
            bearer(gateway, issuer.token(key=Key())).id()

    began = time.monotonic()
    with ThreadPoolExecutor(30) as pool:
        list(pool.map(refuse, range(30)))
    assert issuer.requests.count("/realm/keys") <= time.monotonic() - began + 1


def test_the_gateway_starts_while_the_issuer_is_down(start, issuer):
    issuer.is_down = True
    gateway = start(issuer.settings())
    assert gateway.flight("ana").id()
    assert issuer.requests == []
    with fails("UNAVAILABLE", "oidc.issuer"):
        log_in(gateway, issuer.token())
    assert len(issuer.requests) == 3
    wait_until(lambda: "503" in gateway.log)
    issuer.is_down = False
    assert log_in(gateway, issuer.token()).id()


def test_known_keys_serve_through_an_outage_and_a_reload(start, issuer):
    gateway = start(issuer.settings(keys_lifetime="1ms"))
    assert log_in(gateway, issuer.token()).id()
    issuer.is_down = True
    issuer.requests.clear()
    gateway.cli("reload")
    for _ in range(5):
        assert log_in(gateway, issuer.token()).id()
    assert len(issuer.requests) == 3


def test_discovery_must_name_the_same_issuer(gateway, issuer):
    issuer.discovery["issuer"] += "/"
    with fails("UNAVAILABLE"):
        log_in(gateway, issuer.token())
    wait_until(lambda: "must be exactly that" in gateway.log)


def test_an_https_issuer_must_have_a_trusted_certificate(start, authority, other_authority):
    with Issuer(authority.server_context()) as issuer:
        gateway = start(issuer.settings(ca=str(other_authority.ca)))
        with fails("UNAVAILABLE"):
            log_in(gateway, issuer.token())
        wait_until(lambda: "invalid peer certificate" in gateway.log)
        gateway.rewrite(issuer.settings(ca=str(authority.ca)))
        gateway.cli("reload")
        assert log_in(gateway, issuer.token()).id()


def test_groups_give_the_highest_role_on_each_backend(start, issuer):
    groups = {
        "*": {"backends": ["local"]},
        "lab": {"role": "writer", "backends": ["lab", "local"], "roles": {"local": "reader"}},
        "writers": {"role": "writer", "backends": ["local"]},
    }
    gateway = start(
        issuer.settings(groups=groups, groups_claim="/realm_access/roles")
        | {"backends": {"lab": {"kind": "duckdb", "path": ":memory:"}}}
        | {"users": {user: {"backends": ["local"]} for user in ("admin", "ana", "bob", "rita")}}
    )

    def create(roles, backend):
        token = issuer.token(realm_access={"roles": roles})
        gateway.flight(headers={"backend": backend}).login("", token).update(
            "CREATE OR REPLACE TABLE t (i INT)"
        )

    create(["lab"], "lab")
    create(["lab", "writers"], "local")
    create("writers", "local")
    for roles, backend in [([], "local"), (["lab"], "local"), (["writers"], "lab")]:
        with fails("PERMISSION_DENIED"):
            create(roles, backend)


def test_the_admin_address_takes_a_jwt_of_an_admin_group(gateway, issuer):
    def status(*groups):
        return gateway.cli("status", env={"FLIGHTGATE_PASSWORD": issuer.token(groups=groups)}, check=False)

    assert status("analysts", "operators").returncode == 0
    assert "needs the admin role" in status("engineers").stderr
    assert "oidc:sam is in none of oidc.groups" in status("strangers").stderr


def test_a_subject_is_never_the_configured_user_of_that_name(start, issuer):
    gateway = start(issuer.settings() | {"limits": {"max_user_connections": 1}})
    configured, signed = gateway.flight("admin"), log_in(gateway, issuer.token("admin"), name="admin")
    assert users(gateway) == ["admin", "oidc:admin"]
    with fails("PERMISSION_DENIED"):
        signed.update(f"KILL {configured.id()}")
    with fails(("PERMISSION_DENIED", "NOT_FOUND")):
        signed.fetch(configured.ticket("SELECT 1"))
    gateway.cli("kill", "--user", "admin")
    assert users(gateway) == ["oidc:admin"]
    gateway.cli("kill", "--user", "oidc:admin")
    gateway.assert_nothing_held()


def test_a_quota_belongs_to_the_subject_and_not_to_its_name(start, issuer):
    gateway = start(issuer.settings(name_claim="email") | {"limits": {"max_user_connections": 1}})
    log_in(gateway, issuer.token("1", email="sam@example.com"))
    log_in(gateway, issuer.token("2", email="sam@example.com"))
    log_in(gateway, issuer.token("3"))
    assert users(gateway) == ["oidc:sam@example.com", "oidc:sam@example.com", "oidc:3"]
    with fails("RESOURCE_EXHAUSTED", "max_user_connections"):
        log_in(gateway, issuer.token("1", email="renamed@example.com"))


def test_a_reload_maps_open_sessions_again(gateway, issuer):
    engineer, analyst = (
        log_in(gateway, issuer.token()),
        log_in(gateway, issuer.token("al", groups="analysts")),
    )
    engineer.update("CREATE TABLE t (i INT); BEGIN; INSERT INTO t VALUES (1)")
    gateway.cli("reload")
    engineer.update("COMMIT")

    gateway.rewrite(issuer.settings(groups={"engineers": {"role": "reader"}}))
    gateway.cli("reload")
    with fails("PERMISSION_DENIED"):
        engineer.update("DELETE FROM t")
    assert engineer.value("SELECT count(*) FROM t") == 1
    with fails("UNAUTHENTICATED", "its user was removed"):
        analyst.id()

    gateway.rewrite(issuer.settings(issuer=f"{issuer.url}2"))
    gateway.cli("reload")
    with fails("UNAUTHENTICATED", "its user was removed"):
        engineer.id()
    gateway.assert_nothing_held()


def test_check_refuses_settings_that_are_unsafe_or_let_nobody_in(complaint, issuer):
    assert "oidc.issuer" in complaint(issuer.settings(issuer="http://login.example.com"))
    assert "oidc.audience" in complaint(issuer.settings(audience=""))
    assert "oidc.groups: there is none" in complaint(issuer.settings(groups={}))
    assert "oidc.groups.x.backends" in complaint(issuer.settings(groups={"x": {"backends": ["nowhere"]}}))
