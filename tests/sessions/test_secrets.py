import base64
import json

import pyarrow as pa
import pytest
from pyarrow import flight

from harness import SLOW, basic, fails, in_background, masked, password, pb


def events(gateway, message):
    lines = [line for line in gateway.wait_for_log(message).splitlines() if f'"{message}"' in line]
    return [json.dumps(json.loads(line)) for line in lines]


def test_the_log_has_one_line_for_each_opening_refusal_and_ending(start):
    gateway = start({"limits": {"max_user_connections": 1}, "log": {"format": "json"}})
    session = gateway.flight("ana")
    with fails("RESOURCE_EXHAUSTED"):
        gateway.flight("ana")
    with fails("UNAUTHENTICATED"):
        gateway.flight().login("bob", "wrong")
    gateway.cli("kill", session.id())
    gateway.assert_nothing_held()

    (opened,), (ended,) = events(gateway, "session opened"), events(gateway, "session ended")
    over_quota, wrong_password = events(gateway, "session refused")
    assert '"ana"' in opened
    assert masked(session.token) in opened
    assert "killed by admin" in ended
    assert "max_user_connections" in over_quota
    assert "password" in wrong_password


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_no_secret_reaches_a_log_a_listing_a_ticket_or_a_handle(start, log_format):
    gateway = start({"log": {"format": log_format}}, env={"RUST_LOG": "flightgate=trace"})
    with fails("UNAUTHENTICATED"):
        gateway.flight().login("ana", "hush-mistyped")
    with gateway.flight("ana") as ana:
        ana.table("SELECT 'hush-literal', $$hush-dollar$$, E'hush-\\'escaped'")
        prepared = ana.prepared("SELECT ?::VARCHAR")
        ana.put(prepared, pa.table({"0": ["hush-parameter"]}))
        assert ana.value(prepared) == "hush-parameter"
        with fails("INVALID_ARGUMENT", "hush-engine-error"):
            ana.table("SELECT ('hush-' || 'engine-error')::INT")
        with fails("INVALID_ARGUMENT"):
            ana.table("SELECT 'hush-unterminated")
        opaque = ana.ticket("SELECT 'hush-ticket'").ticket + prepared.prepared_statement_handle
        listings = gateway.cli("sessions").stdout + json.dumps([gateway.sessions(), gateway.status()])
    gateway.assert_nothing_held()

    assert "hush" not in gateway.log
    assert not [part for part in (b"hush", b"SELECT", ana.token.encode()) if part in opaque]
    assert base64.b32decode(ana.token + "======", casefold=True)[:8] not in opaque
    for secret in (ana.token, password("ana"), password("admin"), basic("ana", password("ana")).split()[1]):
        assert secret not in gateway.log + gateway.stdout + listings


def test_a_user_name_cannot_forge_a_log_line(gateway):
    with fails("UNAUTHENTICATED"):
        gateway.flight().login("eve\nINFO forged\x1b[2J", "wrong")
    gateway.wait_for_log("session refused")
    assert "\nINFO forged" not in gateway.log
    assert "\x1b[2J" not in gateway.log


@pytest.mark.parametrize(
    ("statement", "shown"),
    [
        ("SELECT 'plain', ({slow})", "SELECT 'plain', ("),
        ("INSERT INTO t SELECT 'plain', ({slow})", "INSERT INTO t SELECT 'plain', ("),
        ("SET VARIABLE v = 'hush' || ({slow})", "SET VARIABLE v = ? || ("),
    ],
)
def test_listings_show_literals_only_in_queries_and_data_changes(gateway, statement, shown):
    with gateway.flight("admin") as admin:
        admin.update("CREATE TABLE t (a VARCHAR, b HUGEINT)")
        session_id = admin.id()
        running = in_background(admin.table, statement.format(slow=SLOW))
        assert gateway.wait_until_running(session_id)["info"].startswith(shown)
    assert running.exception(timeout=10)
    gateway.assert_nothing_held()


def test_a_ticket_serves_its_own_user_only(gateway):
    with gateway.flight("ana") as ana, gateway.flight("ana") as also_ana:
        ticket = ana.ticket("SELECT 42 AS a")
        for user in ("bob", "admin"):
            with gateway.flight(user) as other, fails(("NOT_FOUND", "PERMISSION_DENIED")):
                other.fetch(ticket)
        assert also_ana.fetch(ticket).to_pylist() == [{"a": 42}]
    gateway.assert_nothing_held()


def test_a_handle_serves_no_other_user(gateway):
    with gateway.flight("ana") as ana, gateway.flight("bob") as bob:
        prepared = ana.prepared("SELECT 42")
        with fails("NOT_FOUND"):
            bob.info(prepared)
        bob.close_prepared(prepared)
        assert ana.value(prepared) == 42
    gateway.assert_nothing_held()


def test_tickets_and_handles_die_with_their_session(gateway):
    with gateway.flight("ana") as first:
        ticket, prepared = first.ticket("SELECT 1"), first.prepared("SELECT 1")
    with gateway.flight("ana") as second:
        with fails("NOT_FOUND"):
            second.fetch(ticket)
        with fails("NOT_FOUND"):
            second.info(prepared)
    gateway.assert_nothing_held()


def test_an_unknown_ticket_or_handle_is_not_found(gateway):
    with gateway.flight("ana") as ana:
        ticket = ana.ticket("SELECT 42 AS a")
        altered = ticket.ticket[:-1] + bytes([ticket.ticket[-1] ^ 1])
        for unknown in (b"", b"nonsense", altered, ticket.ticket[:-1], bytes(100_000)):
            with fails("NOT_FOUND", "ticket"):
                ana.fetch(flight.Ticket(unknown))
            query = pb.CommandPreparedStatementQuery(prepared_statement_handle=unknown)
            with fails("NOT_FOUND", "prepared statement"):
                ana.info(query)
            with fails("NOT_FOUND"):
                ana.put(query, pa.table({"0": [1]}))
            with fails("NOT_FOUND"):
                ana.update(pb.CommandPreparedStatementUpdate(prepared_statement_handle=unknown))
            ana.close_prepared(query)  # ADBC breaks a cursor whose close fails
        assert ana.fetch(ticket).to_pylist() == [{"a": 42}]
    gateway.assert_nothing_held()
