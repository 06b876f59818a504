"""A closed TCP connection does not end a session, but it shows."""

from harness import fails, wait_until


def abandon(gateway, user):
    """Opens a session and closes its connection. Returns its id and its header."""
    session = gateway.flight(user)
    session.update("CREATE TEMP TABLE kept AS SELECT 7 AS a")
    session_id = session.id()
    session.disconnect()
    wait_until(lambda: not (gateway.session(session_id) or {}).get("connected"))
    return session_id, session.authorization


def test_a_session_goes_on_over_a_new_connection(gateway):
    session_id, authorization = abandon(gateway, "ana")
    with gateway.flight(authorization=authorization) as redialled:
        assert redialled.value("FROM kept") == 7
        assert gateway.session(session_id)["connected"] is True
    gateway.assert_nothing_held()


def test_a_session_is_connected_while_any_connection_that_used_its_token_is_open(gateway):
    first = gateway.flight("ana")
    second = gateway.flight(authorization=first.authorization)
    session_id = second.id()
    first.disconnect()
    abandon(gateway, "bob")  # by now the gateway has seen the earlier disconnect too
    assert gateway.session(session_id)["connected"] is True

    second.disconnect()
    wait_until(lambda: gateway.session(session_id)["connected"] is False)
    gateway.cli("kill", "--disconnected")
    gateway.assert_nothing_held()


def test_a_refusal_counts_disconnected_sessions_and_an_operator_kills_just_those(start):
    gateway = start({"limits": {"max_user_connections": 3}})
    with gateway.flight("ana") as live:
        for user in ("ana", "ana", "bob"):
            abandon(gateway, user)
        with fails("RESOURCE_EXHAUSTED") as refusal:
            gateway.flight("ana")
        assert refusal.match(r"\b2 [^.]*disconnected")
        assert {user["name"]: user["disconnected"] for user in gateway.status()["users"]}["ana"] == 2

        gateway.cli("kill", "--disconnected")
        assert [session["id"] for session in gateway.sessions()] == [live.id()]
        gateway.flight("ana").close()
    gateway.assert_nothing_held()


def test_disconnected_timeout_ends_only_disconnected_sessions(start):
    gateway = start({"limits": {"disconnected_timeout": 1}})
    with gateway.flight("ana") as live:
        session_id, authorization = abandon(gateway, "ana")
        wait_until(lambda: gateway.session(session_id) is None)
        with fails("UNAUTHENTICATED", "disconnected"):
            gateway.flight(authorization=authorization).info("SELECT 1")
        assert live.value("SELECT 1") == 1
    gateway.assert_nothing_held()
