"""Runs the snippets of docs/clients.md. Each one prints 42."""

import os
import re
import subprocess
import sys

import pytest

from clients import jdbc
from clients.bridge import HERE
from clients.drivers import rust_example
from harness import ROOT, password, require_tool

MANUAL = (ROOT / "docs/clients.md").read_text()
SNIPPETS = re.findall(r"^### ([^\n]+)\n(?:(?!\n#).)*?^```(\w+)\n(.*?)^```", MANUAL, re.MULTILINE | re.DOTALL)


def command(language, file):
    match language:
        case "python":
            return [sys.executable, file]
        case "java":
            require_tool("mvn", "apt-get install maven")
            return [*jdbc.JAVA, "-cp", jdbc.jar(jdbc.FLIGHT_SQL), file]
        case "go":
            return [require_tool("go", "https://go.dev/doc/install"), "run", "-C", HERE / "go", file]
    file.write_text(file.read_text().replace("cargo run --release --example query", str(rust_example())))
    return ["sh", file]


def test_every_snippet_is_found():
    assert len(SNIPPETS) == MANUAL.count("```") / 2 > 0


@pytest.mark.parametrize(
    ("language", "text"), [each[1:] for each in SNIPPETS], ids=[each[0] for each in SNIPPETS]
)
def test_a_snippet_runs(shared_gateway, tmp_path, language, text):
    file = tmp_path / f"Snippet.{language}"
    file.write_text(text.replace("32010", str(shared_gateway.flight_port)))
    environment = os.environ | {"FLIGHTGATE_PASSWORD": password("admin")}
    printed = subprocess.check_output(command(language, file), env=environment, text=True)
    assert re.search(r"\b42\b", printed)
