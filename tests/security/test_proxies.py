"""Each connection here stands for a proxy's: it names a client in `x-forwarded-for`."""

import pytest
from pyarrow import flight as pyarrow_flight

from harness import basic, fails, password, pb, wait_until

TRUSTING = {"listen": {"trusted_proxies": ["127.0.0.1", "10.0.0.0/8"]}}
CREDENTIAL = basic("ana", password("ana"))


@pytest.fixture
def gateway(start):
    return start(TRUSTING)


class Offers(pyarrow_flight.ClientMiddlewareFactory, pyarrow_flight.ClientMiddleware):
    """Keeps the tokens that replies offer."""

    def __init__(self):
        self.tokens = []

    def start_call(self, _):
        return self

    def received_headers(self, headers):
        self.tokens += headers.get("authorization", [])


def forwarding(gateway, hops, **options):
    return gateway.flight(headers={"x-forwarded-for": hops}, **options)


def test_the_client_is_the_last_hop_that_is_not_trusted(gateway):
    hosts = {
        "192.0.2.7": "192.0.2.7:0",
        "198.51.100.1, 192.0.2.7,10.1.2.3": "192.0.2.7:0",
        "10.9.9.9, 192.0.2.7:4711": "192.0.2.7:4711",
        "2001:db8::7, ::ffff:10.1.2.3": "[2001:db8::7]:0",
        "192.0.2.7, unknown, 10.1.2.3": "10.1.2.3:0",
    }
    for hops in hosts:
        forwarding(gateway, hops, user="ana")
    two_lines = forwarding(gateway, "198.51.100.1")
    two_lines.headers.append((b"x-forwarded-for", b"192.0.2.8"))
    two_lines.login("ana", password("ana"))
    assert [session["host"] for session in gateway.sessions()] == [*hosts.values(), "192.0.2.8:0"]


def test_the_header_means_nothing_from_anybody_else(start):
    gateway = start({"listen": {"trusted_proxies": ["10.0.0.0/8"]}})
    assert gateway.session(forwarding(gateway, "192.0.2.7", user="ana").id())["host"].startswith("127.0.0.1:")


def test_the_client_is_throttled_and_not_the_proxy(start):
    gateway = start(TRUSTING | {"limits": {"max_failed_logins": 1}})
    with fails("UNAUTHENTICATED"):
        forwarding(gateway, "192.0.2.7").login("ana", "a guess")
    with fails("RESOURCE_EXHAUSTED", "from 192.0.2.7"):
        forwarding(gateway, "198.51.100.1, 192.0.2.7", user="ana")
    assert forwarding(gateway, "192.0.2.8", user="ana").id()


def test_a_proxys_closed_connection_disconnects_nobody(start):
    gateway = start(TRUSTING | {"limits": {"disconnected_timeout": "1ms"}})
    flight = forwarding(gateway, "192.0.2.7", user="ana")
    token, session = flight.authorization, flight.id()
    # This second session ends with the connection, which shows when the gateway has seen it close.
    flight.authorization = CREDENTIAL
    witness = flight.id()
    flight.disconnect()
    wait_until(lambda: not gateway.session(witness))
    assert gateway.session(session)["connected"]
    with forwarding(gateway, "192.0.2.7", authorization=token) as again:
        assert again.id() == session
    gateway.assert_nothing_held()


def test_clients_at_two_addresses_have_a_session_each(gateway):
    connection = gateway.flight(authorization=CREDENTIAL)

    def session_of(address):
        connection.headers = [(b"x-forwarded-for", address)]
        return connection.id()

    assert session_of(b"192.0.2.7") != session_of(b"192.0.2.8")
    assert session_of(b"192.0.2.7") == session_of(b"192.0.2.7")


def test_a_session_whose_token_is_taken_up_is_shared_no_more(gateway):
    offers = Offers()
    connection = forwarding(gateway, "192.0.2.7", authorization=CREDENTIAL, middleware=[offers])
    first = connection.id()
    assert connection.id() == first
    (connection.authorization,) = offers.tokens
    connection.update("CREATE TEMP TABLE mine (i INT)")

    connection.authorization = CREDENTIAL
    assert connection.id() != first
    with fails("INVALID_ARGUMENT", "mine"):
        connection.value("SELECT count(*) FROM mine")
    assert len(set(offers.tokens)) == 2


def test_taking_up_a_token_does_not_inherit_another_clients_transaction(gateway):
    offers = Offers()
    connection = forwarding(gateway, "192.0.2.7", authorization=CREDENTIAL, middleware=[offers])
    connection.update("CREATE TABLE t (i INT)")
    transaction = connection.begin()

    (connection.authorization,) = offers.tokens
    with fails("PERMISSION_DENIED", "without the id of the open transaction"):
        connection.update("INSERT INTO t VALUES (1)")

    connection.authorization = CREDENTIAL
    connection.update(pb.CommandStatementUpdate(query="INSERT INTO t VALUES (2)", transaction_id=transaction))
    connection.end(transaction, "COMMIT")
    assert connection.rows("FROM t") == [(2,)]


def test_check_refuses_a_proxy_that_is_no_address(complaint):
    assert "listen.trusted_proxies[0]" in complaint({"listen": {"trusted_proxies": ["balancer"]}})
