"""The admin service as grpcurl uses it: with no .proto file, by reflection alone."""

import functools

import grpc
import pytest
from google.protobuf import descriptor_pool, message_factory
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from harness import SLOW, basic, fails, in_background, masked, password

SERVICE = "flightgate.admin.v1.Admin"


def login(user):
    return [("authorization", basic(user, password(user)))]


class AsAdmin(grpc.StreamStreamClientInterceptor):
    """The reflection client has no other way to send a header."""

    def intercept_stream_stream(self, continuation, details, requests):
        return continuation(details._replace(metadata=login("admin")), requests)


@pytest.fixture
def channel(gateway):
    with grpc.insecure_channel(f"127.0.0.1:{gateway.admin_port}") as channel:
        yield channel


@pytest.fixture
def reflection(channel):
    return ProtoReflectionDescriptorDatabase(grpc.intercept_channel(channel, AsAdmin()))


@pytest.fixture
def methods(channel, reflection):
    """Each method of the service, as a function of the metadata and of its request's fields."""

    def call(method, metadata, **fields):
        request, response = map(message_factory.GetMessageClass, (method.input_type, method.output_type))
        send = channel.unary_unary(
            f"/{SERVICE}/{method.name}", request.SerializeToString, response.FromString
        )
        return send(request(**fields), metadata=metadata, timeout=10)

    service = descriptor_pool.DescriptorPool(reflection).FindServiceByName(SERVICE)
    return {method.name: functools.partial(call, method) for method in service.methods}


def test_reflection_lists_the_services_to_an_admin_only(channel, reflection):
    assert {SERVICE, "grpc.health.v1.Health"} <= set(reflection.get_services())
    with fails("UNAUTHENTICATED"):
        ProtoReflectionDescriptorDatabase(channel).get_services()


def test_the_health_check_needs_no_credentials(channel):
    reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=10)
    assert reply.status == health_pb2.HealthCheckResponse.SERVING


def test_an_admin_lists_cancels_and_kills(gateway, methods):
    admin, ana = login("admin"), gateway.flight("ana")
    with gateway.flight("bob"):
        (listed,) = methods["ListSessions"](admin, user="ana").sessions
        assert (listed.id, listed.token_id) == (ana.id(), masked(ana.token))
        assert methods["GetStatus"](admin).sessions == 2

        running = in_background(ana.table, SLOW)
        gateway.wait_until_running(listed.id)
        assert methods["CancelStatement"](admin, id=listed.id).cancelled == 1
        with fails("CANCELLED", "by admin"):
            running.result(timeout=5)

        with fails("INVALID_ARGUMENT"):
            methods["KillSessions"](admin)  # no filter must not mean everybody
        assert methods["KillSessions"](admin, id=listed.id).ids == [listed.id]
        for method in ("KillSessions", "CancelStatement"):
            with fails("NOT_FOUND"):
                methods[method](admin, id=listed.id)
    gateway.assert_nothing_held()


def test_every_method_needs_an_admins_credentials(gateway, methods):
    assert len(methods) >= 4
    with gateway.flight("ana") as ana:
        for call in methods.values():
            for header in (None, basic("admin", "wrong"), ana.authorization):
                with fails("UNAUTHENTICATED"):
                    call([("authorization", header)] if header else [])
            with fails("PERMISSION_DENIED", "admin"):
                call(login("ana"))
    gateway.assert_nothing_held()


def test_sessions_can_be_filtered_and_limited_and_endings_are_listed(gateway, methods):
    admin = login("admin")
    sessions = [gateway.flight(user) for user in ("ana", "bob", "rita")]
    ana, bob, rita = (session.id() for session in sessions)
    in_background(sessions[2].table, SLOW)
    gateway.wait_until_running(rita)

    def ids(**fields):
        reply = methods["ListSessions"](admin, **fields)
        return [session.id for session in reply.sessions], reply.matched

    assert ids(limit=2) == ([rita, ana], 3)
    assert ids(command="sleep", backend="local") == ([ana, bob], 2)
    assert ids(search="SUM(HASH") == ([rita], 1)
    assert ids(search=masked(sessions[1].token)) == ([bob], 1)
    assert ids(backend="other") == ids(disconnected=True) == ([], 0)

    sessions[0].close()
    sessions[1].close()
    methods["KillSessions"](admin, id=rita)
    endings = methods["ListEndings"](admin, limit=2).endings
    assert [(ending.id, ending.user, ending.reason) for ending in endings] == [
        (rita, "rita", "killed by admin"),
        (bob, "bob", "closed by its client"),
    ]
    gateway.assert_nothing_held()
