"""Sail in cluster mode, on loopback."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager

import psutil

from .support import wait_until

CLUSTER = {
    "SAIL_MODE": "local-cluster",
    "SAIL_CLUSTER__WORKER_INITIAL_COUNT": "2",
    "SAIL_CLUSTER__DRIVER_LISTEN_HOST": "127.0.0.1",
    "SAIL_CLUSTER__WORKER_LISTEN_HOST": "127.0.0.1",
}


@contextmanager
def running_sail(folder):
    """Gives the settings of a backend on it, which can also replace the default backend's."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    program = os.path.join(os.path.dirname(sys.executable), "sail")
    command = [program, "flight", "server", "--ip", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, cwd=folder, env=os.environ | CLUSTER) as process:
        try:
            wait_until(lambda: psutil.Process(process.pid).net_connections(), timeout=60)
            urls = [f"grpc://127.0.0.1:{port}"]
            yield {"kind": "flight", "urls": urls, "path": None, "allowed_paths": None}
        finally:
            process.kill()
