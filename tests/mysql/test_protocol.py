"""Logging in, and packets that no driver sends."""

import socket
import struct

import pytest

from harness import Gateway, wait_until
from mysql.support import Wire, connect, fails, mariadb, rows, value, with_mysql
from security.certificates import Authority

LONGLONG, BLOB = b"\x08\0", b"\xfc\0"


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    limits = {"login_timeout": 2, "max_message_size": "1MiB", "max_parameters_size": "1KiB"}
    limits |= {"max_sql_size": "2KiB", "max_prepared_statements": 2}
    gateway = Gateway(tmp_path_factory.mktemp("strict"), with_mysql({"limits": limits}))
    yield gateway
    gateway.close()
    assert "panicked at" not in gateway.log


@pytest.fixture
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture
def wire(strict):
    with Wire(strict, "ana") as wire:
        yield wire
    strict.assert_nothing_held()


def held(gateway):
    """What the sessions hold."""
    return {name: count for name, count in gateway.status()["held"].items() if count and name != "sessions"}


@pytest.mark.parametrize(("user", "password"), [("ana", "wrong"), ("ana", ""), ("nobody", "wrong")])
def test_a_wrong_login_is_refused_in_the_same_words(gateway, user, password):
    with fails(1045, "wrong user name or password"):
        connect(gateway, user, password=password)


@pytest.mark.parametrize("option", ["--skip-ssl", "--default-auth=mysql_native_password"])
def test_the_prompt_logs_in_with_rsa_or_after_a_change_of_plugin(gateway, option):
    assert mariadb(gateway, "SELECT 1", option).stdout == "1\n"


def test_with_tls_every_client_must_use_it(serve, drivers, authority):
    gateway = serve(authority.settings(), env=authority.environment())
    ana = connect(gateway, ssl=authority.client_context())
    assert len(rows(ana, "SELECT * FROM range(100000)")) == 100_000
    verified = [f"--ssl-ca={authority.ca}", "--ssl-verify-server-cert"]
    assert mariadb(gateway, "SELECT 1", *verified).stdout == "1\n"
    for client, options in [("Connector/J", {"sslMode": "REQUIRED"}), ("Go", {"tls": "skip-verify"})]:
        with drivers.connect(client, gateway, **options) as connection:
            assert connection.query("SELECT 1") == [(1,)]
    with fails(3159, "TLS"):
        connect(gateway)


def test_allow_plaintext_makes_tls_a_choice_unless_clients_need_certificates(serve, authority):
    optional, env = {"listen": {"allow_plaintext": True}}, authority.environment(authority.client)
    assert value(connect(serve(optional | authority.settings(), env=env)), "SELECT 1") == 1
    with fails(3159):
        connect(serve(optional | authority.settings(client_ca=str(authority.ca)), env=env))


@pytest.mark.parametrize("charset", ["gbk", "sjis", "big5", "latin1"])
def test_a_character_set_that_is_not_utf8_is_refused(gateway, charset):
    with fails(1231, "utf8mb4"):
        connect(gateway, charset=charset)


def test_local_files_are_never_offered(wire):
    after_version = wire.greeting.index(b"\0")
    (capabilities,) = struct.unpack_from("<H", wire.greeting, after_version + 14)
    assert capabilities & 0x200
    assert not capabilities & 0x80
    wire.send(b"\x03LOAD DATA LOCAL INFILE 'rows.csv' INTO TABLE t")
    assert wire.error() == 1105


def test_a_peer_that_never_logs_in_is_dropped(strict):
    with Wire(strict) as silent:
        assert silent.read() is None
    wait_until(lambda: "limits.login_timeout" in strict.log)


@pytest.mark.parametrize(
    ("packet", "code"), [((b"short", 1), 1835), ((b"x" * 40, 0), 1156), ((b"", 1, 70_000), 1153)]
)
def test_a_bad_hello_is_refused(strict, packet, code):
    with Wire(strict) as stranger:
        stranger.send(*packet)
        assert (stranger.error(), stranger.read()) == (code, None)


@pytest.mark.parametrize(
    ("packet", "code"),
    [
        pytest.param((b"\x03SELECT 1", 5), 1156, id="out of order"),
        pytest.param((b"\x03" + b" " * 3_000_000,), 1153, id="oversized"),
        pytest.param((b"\x03SELECT", 0, 100), 1158, id="stalled"),
        pytest.param((b"",), 1835, id="empty"),
        pytest.param((b"\x17\x01",), 1835, id="short"),
    ],
)
def test_a_bad_packet_closes_the_connection_and_frees_its_slot(strict, wire, packet, code):
    wire.send(*packet)
    assert (wire.error(), wire.read()) == (code, None)
    assert strict.sessions() == []


def test_a_statement_that_is_cut_short_never_runs(strict, wire):
    wire.send(b"\x03CREATE TABLE half (id INTEGER)", length=100)
    wire.socket.shutdown(socket.SHUT_WR)
    assert (wire.error(), wire.read()) == (1158, None)
    with strict.flight("ana") as ana:
        assert ana.rows("SHOW TABLES") == []


@pytest.mark.parametrize(
    ("packet", "code"),
    [(b"\x08", 1047), (b"\x11", 1047), (b"\x1a\x09\0\0\0", 1243), (b"\x03" + b" " * 3000, 1153)],
    ids=["shutdown", "change user", "unknown statement", "long SQL"],
)
def test_a_command_that_is_refused_keeps_the_connection(wire, packet, code):
    wire.send(packet)
    assert wire.error() == code
    wire.send(b"\x0e")
    assert wire.read()[0] == 0


def test_commands_may_be_sent_ahead(wire):
    for number in b"123":
        wire.send(b"\x03SELECT %c" % number)
    assert [[wire.read() for _ in range(5)][3] for _ in range(3)] == [b"\x011", b"\x012", b"\x013"]


def test_parameters_that_are_cut_short_close_the_connection(wire):
    wire.execute(wire.prepare("SELECT 1 + ?"), b"\0\1" + LONGLONG + b"\1\2")
    assert (wire.error(), wire.read()) == (1835, None)


def test_long_data_is_joined_bounded_and_used_once(wire):
    statement = wire.prepare("SELECT ?::BLOB")

    def run(pieces, parameters):
        for piece in pieces:
            wire.send(b"\x18" + statement + b"\0\0" + piece)
        wire.execute(statement, parameters)

    def only_value():
        return [wire.read() for _ in range(5)][3][3:]

    run([b"\xff", b"\\x41"], b"\0\1" + BLOB)
    assert only_value() == b"\xff\\x41"
    run([b"x" * 600] * 2, b"\0\0")
    assert wire.error() == 1153
    run([], b"\0\0\2ab")
    assert only_value() == b"ab"


def test_prepared_statements_are_bounded_and_a_reset_closes_them(strict, wire):
    first, _ = wire.prepare("SELECT 1"), wire.prepare("SELECT 2")
    wire.send(b"\x16SELECT 3")
    assert wire.error() == 1226
    wire.send(b"\x1f")
    assert wire.read()[0] == 0
    assert held(strict) == {}
    wire.prepare("SELECT 4")
    wire.execute(first)
    assert wire.error() == 1243


def test_each_execution_releases_what_it_opened_even_when_it_fails(strict, wire):
    statement = wire.prepare("SELECT 10 // (range - ?::BIGINT) FROM range(10)")
    for _ in range(3):
        wire.execute(statement, b"\0\1" + LONGLONG + bytes(8))
        assert wire.error() == 1105
    wait_until(lambda: held(strict) == {"prepared_statements": 1})
    wire.send(b"\x19" + statement)
    wait_until(lambda: held(strict) == {})
