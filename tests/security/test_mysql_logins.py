"""The MySQL door has the same certificates, credentials and bars as the Flight door."""

import pymysql
import pytest

from harness import password, rows, wait_until

MYSQL = {"listen": {"mysql": "127.0.0.1:0"}}


def connect(gateway, user, secret, tls):
    options = {"ssl": tls} if tls else {"ssl_disabled": True}
    return pymysql.connect(host="127.0.0.1", port=gateway.mysql_port, user=user, password=secret, **options)


def test_keys_and_jwts_are_passwords_until_their_user_is_disabled(start, authority, issuer):
    gateway = start(MYSQL | authority.settings() | issuer.settings(), env=authority.environment())
    key = gateway.cli("user", "key", "add", "ana", "job").stdout.strip()
    token = issuer.token(groups=["engineers", *(f"{number:036}" for number in range(200))])
    for secret, user in (key, "ana"), (token, "oidc:sam"):
        connection = connect(gateway, "ana", secret, authority.client_context())
        assert rows(connection, "SELECT 42") == ((42,),)
        assert [row["name"] for row in gateway.status()["users"] if row["sessions"]] == [user]
        gateway.cli("user", "disable", user)
        with pytest.raises(pymysql.OperationalError):
            rows(connection, "SELECT 42")
        with pytest.raises(pymysql.OperationalError, match=r"1045.*is disabled"):
            connect(gateway, "ana", secret, authority.client_context())
    gateway.assert_nothing_held()


def test_a_client_certificate_cannot_be_avoided_by_going_without_tls(start, authority):
    listen = {"listen": MYSQL["listen"] | {"allow_plaintext": True}}
    gateway = start(listen | authority.settings(client_ca=str(authority.ca)))
    with pytest.raises(pymysql.OperationalError, match="3159"):
        connect(gateway, "ana", password("ana"), None)
    context = authority.client_context()
    with pytest.raises(pymysql.OperationalError):
        connect(gateway, "ana", password("ana"), context)
    wait_until(lambda: "TLS handshake failed" in gateway.log)
    context.load_cert_chain(*authority.client)
    with connect(gateway, "ana", password("ana"), context) as connection:
        assert rows(connection, "SELECT 42") == ((42,),)
