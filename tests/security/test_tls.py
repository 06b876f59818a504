import shutil
import socket
import ssl
from contextlib import closing

import pytest
from adbc_driver_flightsql import DatabaseOptions

from clients.base import DriverError
from clients.golang import Go
from harness import Flight, basic, configuration, fails, password, rows, run, wait_until

# Many TLS records, and more than any buffer on the way.
LARGE = "SELECT i, repeat('x', 100) FROM range(200000) t(i)"


@pytest.fixture
def mutual(start, authority):
    return start(authority.settings(client_ca=str(authority.ca)), env=authority.environment(authority.client))


def handshake(port, authority, version=ssl.TLSVersion.MAXIMUM_SUPPORTED):
    context = authority.client_context()
    context.maximum_version = version
    context.set_alpn_protocols(["h2"])
    with context.wrap_socket(
        socket.create_connection(("127.0.0.1", port)), server_hostname="localhost"
    ) as tls:
        return tls.version(), tls.selected_alpn_protocol()


def test_every_listener_speaks_tls_and_nothing_else(start, authority):
    gateway = start(authority.settings(), env=authority.environment())
    assert gateway.flight_url.startswith("grpc+tls://")
    assert gateway.admin_url.startswith("https://")
    for port in gateway.flight_port, gateway.admin_port:
        assert handshake(port, authority) == ("TLSv1.3", "h2")
        assert handshake(port, authority, ssl.TLSVersion.TLSv1_2) == ("TLSv1.2", "h2")
    with gateway.flight("ana", **authority.pyarrow()) as flight:
        assert flight.table(LARGE)["i"].to_pylist() == list(range(200000))
    with fails("UNAVAILABLE"):
        Flight(f"grpc://127.0.0.1:{gateway.flight_port}", basic("ana", password("ana"))).id()
    wait_until(lambda: "TLS handshake failed" in gateway.log)
    gateway.assert_nothing_held()


def test_adbc_presents_a_client_certificate(mutual, authority):
    files = {
        DatabaseOptions.TLS_ROOT_CERTS: authority.ca,
        DatabaseOptions.MTLS_CERT_CHAIN: authority.client[0],
        DatabaseOptions.MTLS_PRIVATE_KEY: authority.client[1],
    }
    with mutual.adbc(
        "ana", db_kwargs={option.value: file.read_text() for option, file in files.items()}
    ) as adbc:
        assert rows(adbc, "SELECT 42") == [(42,)]
    mutual.assert_nothing_held()


def test_jdbc_presents_a_client_certificate(mutual, authority, drivers):
    url = f"jdbc:arrow-flight-sql://localhost:{mutual.flight_port}"
    login = {"user": "ana", "password": password("ana"), "tlsRootCerts": str(authority.ca)}
    identity = {"clientCertificate": str(authority.client[0]), "clientKey": str(authority.client[1])}
    with drivers.jvm("JDBC").connect(url, **login, **identity) as connection:
        assert connection.count(LARGE) == 200000
    with pytest.raises(DriverError, match="UNAVAILABLE"):
        drivers.jvm("JDBC").connect(url, **login)


def test_go_connects_over_tls(start, authority, monkeypatch):
    gateway = start(authority.settings(), env=authority.environment())
    monkeypatch.setenv("SSL_CERT_FILE", str(authority.ca))
    dsn = f"flightsql://ana:{password('ana')}@127.0.0.1:{gateway.flight_port}?tls=enabled"
    with closing(Go()) as go, go.connect("flightsql", dsn) as connection:
        assert connection.query("SELECT 42") == [(42,)]
    gateway.assert_nothing_held()


def test_a_missing_or_foreign_client_certificate_is_refused_everywhere(mutual, authority, other_authority):
    for identity in None, other_authority.client:
        with fails("UNAVAILABLE"):
            mutual.flight(authorization=basic("ana", password("ana")), **authority.pyarrow(identity)).id()
        unset = {"FLIGHTGATE_TLS_CERTIFICATE": None, "FLIGHTGATE_TLS_KEY": None}
        done = mutual.cli("status", env=unset | authority.environment(identity), check=False)
        assert done.returncode == 1
        assert "certificate" in done.stderr.lower()
    mutual.assert_nothing_held()


def test_a_client_certificate_is_no_login(mutual, authority):
    with fails("UNAUTHENTICATED"):
        mutual.flight(**authority.pyarrow(authority.client)).value("SELECT 1")


def test_commands_trust_the_authority_that_they_are_given(mutual, other_authority):
    bare = {"FLIGHTGATE_ADMIN": f"localhost:{mutual.admin_port}"}
    assert "0 of 1024 sessions" in mutual.cli("status", env=bare).stdout
    assert "4242" in mutual.cli("sql", "-c", "SELECT 4200 + 42").stdout
    for changes, words in [
        ({"FLIGHTGATE_TLS_CA": str(other_authority.ca)}, "invalid peer certificate"),
        ({"FLIGHTGATE_TLS_CA": "missing.pem"}, "FLIGHTGATE_TLS_CA: cannot read missing.pem"),
        ({"FLIGHTGATE_TLS_KEY": None}, "set both"),
        ({"FLIGHTGATE_ADMIN": f"http://127.0.0.1:{mutual.admin_port}"}, "needs https"),
    ]:
        assert words in mutual.cli("status", env=changes, check=False).stderr


def test_a_reload_swaps_the_certificate_whole_and_keeps_sessions(start, authority, other_authority):
    gateway = start(authority.settings(), env=authority.environment())
    flight = gateway.flight("ana", **authority.pyarrow())
    session = flight.id()

    shutil.copy(other_authority.server[0], authority.server[0])
    assert "tls.key" in gateway.cli("reload", check=False).stderr
    assert handshake(gateway.flight_port, authority)

    shutil.copy(other_authority.server[1], authority.server[1])
    gateway.cli("reload")
    for port in gateway.flight_port, gateway.admin_port:
        assert handshake(port, other_authority)
    assert flight.id() == session


def test_a_reload_cannot_turn_tls_off(start, authority):
    gateway = start(authority.settings(), env=authority.environment())
    gateway.rewrite({})
    assert "needs a restart" in gateway.cli("reload", check=False).stderr
    assert handshake(gateway.flight_port, authority)


def test_pem_files_may_have_a_byte_order_mark_and_crlf(start, authority):
    for file in authority.server:
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    assert handshake(start(authority.settings()).flight_port, authority)


def test_check_names_the_file_that_is_wrong(complaint, authority):
    certificate, key = map(str, authority.server)
    assert "tls.certificate: cannot read" in complaint(authority.settings(certificate="missing.pem"))
    assert "not a file of PEM certificates" in complaint(authority.settings(certificate=key))
    assert "holds no unencrypted PEM key" in complaint(authority.settings(key=certificate))
    assert "tls.key: it cannot be used" in complaint(authority.settings(key=str(authority.client[1])))
    assert "tls.client_ca" in complaint(authority.settings(client_ca=key))


def test_sessions_cannot_be_allowed_to_read_the_key(complaint, authority):
    allowed = {"backends": {"local": {"allowed_paths": [str(authority.ca.parent)]}}}
    assert "server.key, which sessions must not reach" in complaint(authority.settings() | allowed)


def test_an_address_beyond_loopback_needs_tls(complaint, authority, tmp_path):
    public = {"listen": {"flight": "0.0.0.0:32010"}}
    assert "needs [tls] or listen.allow_plaintext" in complaint(public)
    (tmp_path / "flightgate.toml").write_text(configuration(public | authority.settings()))
    assert "is valid" in run("check", folder=tmp_path).stdout
