"""Runs the real binary and talks to it as its users do."""

from .errors import fails
from .flight import Flight, basic, masked, pb
from .gateway import BINARY, ROOT, Gateway, configuration, password, relay_to, rows, run
from .support import ENDLESS, SLOW, in_background, require_tool, wait_until

__all__ = [
    "BINARY",
    "ENDLESS",
    "ROOT",
    "SLOW",
    "Flight",
    "Gateway",
    "basic",
    "configuration",
    "fails",
    "in_background",
    "masked",
    "password",
    "pb",
    "relay_to",
    "require_tool",
    "rows",
    "run",
    "wait_until",
]
