"""One way to expect a gRPC status, whichever driver reports it."""

import re
from contextlib import contextmanager

import adbc_driver_manager
import grpc
import pyarrow as pa
import pytest
from pyarrow import flight

JAVA = {"TIMED_OUT": "DEADLINE_EXCEEDED", "UNAUTHORIZED": "PERMISSION_DENIED"}
PYARROW = {
    flight.FlightCancelledError: "CANCELLED",
    flight.FlightInternalError: "INTERNAL",
    flight.FlightTimedOutError: "DEADLINE_EXCEEDED",
    flight.FlightUnauthenticatedError: "UNAUTHENTICATED",
    flight.FlightUnauthorizedError: "PERMISSION_DENIED",
    flight.FlightUnavailableError: "UNAVAILABLE",
    pa.ArrowInvalid: "INVALID_ARGUMENT",
    pa.ArrowKeyError: "NOT_FOUND",
    pa.ArrowNotImplementedError: "UNIMPLEMENTED",
}


def status_of(error):
    """The name of the gRPC status behind a driver's error, or None if it does not tell."""
    if java := re.search(r"FlightRuntimeException: ([A-Z_]+):", str(error)):
        return JAVA.get(java[1], java[1])
    if isinstance(error, grpc.RpcError):
        return error.code().name
    if isinstance(error, adbc_driver_manager.Error):
        return next((code.name for code in grpc.StatusCode if code.value[0] == error.vendor_code), None)
    # pyarrow has no class for this status, and names it in the text.
    if "resource exhausted" in str(error).lower():
        return "RESOURCE_EXHAUSTED"
    if "Detail: Unauthenticated" in str(error):  # some of its calls raise a plain OSError
        return "UNAUTHENTICATED"
    return PYARROW.get(type(error)) or (error.__cause__ and status_of(error.__cause__))


@contextmanager
def fails(status, *words):
    """Expects an error with this status (or one of a tuple of them) whose text has all the words."""
    with pytest.raises(Exception) as caught:  # noqa: PT011 (each driver has its own classes)
        yield caught
    expected = (status,) if isinstance(status, str) else status
    assert status_of(caught.value) in expected, repr(caught.value)
    for word in words:
        assert word in str(caught.value)
