"""Waiting, background calls and system tools."""

import os
import shutil
import threading
import time
from concurrent.futures import Future

import pytest

# A read that computes for hours before its first row, and one whose rows never run out.
SLOW = "SELECT sum(hash(i)) FROM range(1000000000000000) t(i)"
ENDLESS = "SELECT i FROM range(1000000000000000) t(i)"


def wait_until(condition, timeout=10):
    """Returns the first true value of `condition()`; fails the test if none comes in time."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s: {condition}"
        time.sleep(0.02)
    return value


def in_background(function, *args):
    """Starts a call and returns its Future. A call that hangs does not hold up pytest's exit."""
    future = Future()

    def work():
        try:
            future.set_result(function(*args))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future


def require_tool(name, how_to_get):
    """Returns the tool's path. Without the tool the test is skipped, or in CI fails."""
    if path := shutil.which(name):
        return path
    stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    return stop(f"{name} is not installed: {how_to_get}")
