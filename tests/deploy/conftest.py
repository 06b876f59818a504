import subprocess

import pytest

from harness import require_tool


@pytest.fixture(scope="session")
def tls(tmp_path_factory):
    """A folder with the files that the examples name. The certificate is its own authority."""
    folder = tmp_path_factory.mktemp("tls")
    command = """req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=flightgate
        -keyout server.key -out server.pem -addext subjectAltName=DNS:flightgate.example.com,IP:127.0.0.1
        -addext basicConstraints=CA:FALSE"""
    openssl = require_tool("openssl", "apt-get install openssl")
    subprocess.run([openssl, *command.split()], cwd=folder, check=True, capture_output=True)
    for alias, file in {"ca.pem": "server.pem", "tls.crt": "server.pem", "tls.key": "server.key"}.items():
        (folder / alias).symlink_to(file)
    return folder
