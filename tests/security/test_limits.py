"""What a client can cost the gateway before, and while, it logs in."""

import http.client
import math
import os
import resource
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import psutil
import pytest

from harness import SLOW, basic, fails, in_background, password, wait_until
from harness.errors import status_of

MYSQL = {"listen": {"mysql": "127.0.0.1:0"}}
HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])
START_OF_A_TLS_RECORD = bytes([22, 3, 1, 2, 0])


@pytest.fixture
def dial():
    with ExitStack() as sockets:
        yield lambda port: sockets.enter_context(socket.create_connection(("127.0.0.1", port)))


def is_closed(connection):
    try:
        while connection.recv(4096, socket.MSG_DONTWAIT):
            pass
    except BlockingIOError:
        return False
    except ConnectionResetError:
        pass
    return True


def ports(gateway):
    return [gateway.flight_port, gateway.admin_port, gateway.mysql_port]


@pytest.mark.parametrize("has_tls", [False, True])
def test_a_connection_must_log_in_in_time(start, authority, dial, has_tls):
    gateway = start(MYSQL | {"limits": {"login_timeout": "1s"}} | (authority.settings() if has_tls else {}))
    trust = authority.pyarrow() if has_tls else {}
    # Its session would end with its connection.
    known = gateway.flight(authorization=basic("ana", password("ana")), **trust)
    session = known.id()
    late = gateway.flight(**trust)
    with fails("UNAUTHENTICATED"):
        late.id()

    strangers = []
    for port in ports(gateway):
        for opening in b"", START_OF_A_TLS_RECORD if has_tls else HTTP2_PREFACE:
            strangers.append(dial(port))
            strangers[-1].sendall(opening)
    wait_until(lambda: all(map(is_closed, strangers)))
    wait_until(lambda: "limits.login_timeout" in gateway.log)
    assert known.id() == session
    assert late.login("ana", password("ana")).id()


def test_an_admins_connection_has_no_deadline(start, dial):
    gateway = start({"limits": {"login_timeout": "1s"}})
    with closing(http.client.HTTPConnection("127.0.0.1", gateway.admin_port)) as admin:
        admin.request("GET", "/", headers={"authorization": basic("admin", password("admin"))})
        admin.getresponse().read()
        witness = dial(gateway.flight_port)
        wait_until(lambda: is_closed(witness))
        assert not is_closed(admin.sock)


def test_idle_strangers_are_bounded_and_lock_nobody_out(start, dial):
    gateway = start(MYSQL | {"limits": {"max_pending_logins": 3}})
    known = gateway.flight(authorization=basic("ana", password("ana")))
    session = known.id()
    for port in ports(gateway):
        strangers = [dial(port) for _ in range(10)]
        wait_until(lambda: list(map(is_closed, strangers)) == [True] * 7 + [False] * 3)  # noqa: B023 (called at once)
    wait_until(lambda: "limits.max_pending_logins" in gateway.log)
    assert gateway.flight("bob").id()
    assert gateway.status()["sessions"] == 2
    assert known.id() == session


def test_guesses_sent_side_by_side_are_throttled_for_one_name(start):
    gateway = start({"limits": {"max_failed_logins": 1}})
    gateway.cli("user", "add", "hashed", "--password-stdin", stdin="never used yet")
    open_before = gateway.flight("ana")
    # That many hashes run at once, and each may have begun before the first one failed.
    side_by_side = math.ceil(os.cpu_count() / 2)

    def guess(name):
        with fails(("UNAUTHENTICATED", "RESOURCE_EXHAUSTED")) as caught:
            gateway.flight().login(name, "a guess")
        return status_of(caught.value)

    for name in "ana", "hashed", "nobody":
        with ThreadPoolExecutor(side_by_side + 20) as pool:
            assert list(pool.map(guess, [name] * (side_by_side + 20))).count("RESOURCE_EXHAUSTED") >= 20
    assert gateway.flight("bob").id()
    assert open_before.id()


def test_the_throttle_covers_the_right_password_and_the_admin_address(start):
    gateway = start({"limits": {"max_failed_logins": 1}})
    assert (
        "wrong user name" in gateway.cli("status", env={"FLIGHTGATE_PASSWORD": "a guess"}, check=False).stderr
    )
    assert "limits.max_failed_logins" in gateway.cli("status", check=False).stderr
    with fails("RESOURCE_EXHAUSTED", "limits.max_failed_logins"):
        gateway.flight("admin")


def test_large_headers_fail_their_call_alone(start):
    gateway = start({"limits": {"max_header_size": "4KiB"}})
    flight = gateway.flight("ana")
    session = flight.id()
    flight.headers = [(b"padding", b"x" * 5000)]
    with pytest.raises(Exception, match="431"):
        flight.id()
    flight.headers = [(b"padding", b"x" * 3000)]
    assert flight.id() == session


def test_the_admin_address_bounds_headers_too(start):
    gateway = start({"limits": {"max_header_size": "8KiB"}})
    for size, status in (7000, 200), (9000, 431):
        with closing(http.client.HTTPConnection("127.0.0.1", gateway.admin_port)) as connection:
            connection.request("GET", "/healthz", headers={"padding": "x" * size})
            assert connection.getresponse().status == status


def test_a_jwt_with_many_groups_fits_the_default_header_size(start, issuer):
    gateway = start(issuer.settings())
    token = issuer.token(groups=["operators", *(f"{number:036}" for number in range(500))])
    assert gateway.flight().login("", token).id()
    gateway.cli("status", env={"FLIGHTGATE_PASSWORD": token})


def test_a_call_past_the_streams_of_a_connection_waits_for_one(start):
    gateway = start({"limits": {"max_streams": 2}})
    with gateway.flight("ana") as first, gateway.flight("ana") as second:
        streams = [first.get(ticket) for ticket in [flight.ticket(SLOW) for flight in (first, second)]]
        with fails("DEADLINE_EXCEEDED"):
            first.info("SELECT CONNECTION_ID()", timeout=0.3)
        assert second.id()
        waiting = in_background(first.id)
        # The client counts a cancelled call until it is dropped.
        streams.pop().cancel()
        assert waiting.result(10)
        streams.pop().cancel()
    gateway.assert_nothing_held()


def test_the_descriptor_limit_is_raised_at_start(start):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard))
    try:
        gateway = start()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    assert psutil.Process(gateway.pid).rlimit(resource.RLIMIT_NOFILE) == (hard, hard)
    wait_until(lambda: "serving" in gateway.log)
    assert "does not fit" not in gateway.log
    crowded = start({"limits": {"max_connections": hard}})
    wait_until(lambda: f"does not fit in {hard} file descriptors" in crowded.log)


def limit_descriptors(gateway, spare):
    process = psutil.Process(gateway.pid)
    process.rlimit(resource.RLIMIT_NOFILE, (process.num_fds() + spare,) * 2)


def test_strangers_give_way_when_descriptors_run_out(gateway, dial):
    limit_descriptors(gateway, 10)
    for _ in range(12):
        dial(gateway.flight_port)
    wait_until(lambda: "Too many open files" in gateway.log)
    assert gateway.status()["sessions"] == 0
    assert gateway.flight("ana").id()


def test_logins_resume_when_descriptors_come_back(gateway):
    flights = [gateway.flight("ana") for _ in range(3)]
    limit_descriptors(gateway, 0)
    waiting = in_background(gateway.flight, "bob")
    wait_until(lambda: "Too many open files" in gateway.log)
    assert flights[0].value("SELECT 42") == 42
    for flight in flights:
        flight.close()
    waiting.result(10).close()
    assert gateway.log.count(f"a connection address=127.0.0.1:{gateway.flight_port}") == 1
    gateway.assert_nothing_held()
