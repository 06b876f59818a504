"""The `mariadb` prompt on a real terminal."""

import os

import pexpect
import pytest

from harness import SLOW
from mysql.support import mariadb_command

PROMPT = r"MySQL \[\w+\]> "


@pytest.fixture
def prompt(gateway, tmp_path):
    program, *args = mariadb_command(gateway, "--auto-rehash", "local")
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "TERM": "xterm"}
    with pexpect.spawn(program, args, env=env, encoding="utf-8", timeout=20) as child:
        child.delaybeforesend = None
        child.expect(r"connection id is (\d+)\s+Server version: 8\.\S+ Flightgate")
        child.id = int(child.match[1])
        child.expect(PROMPT)
        yield child


def answer(prompt, line):
    prompt.sendline(line)
    prompt.expect(PROMPT)
    return prompt.before


def test_ctrl_c_cancels_the_query_and_keeps_the_session(gateway, prompt):
    prompt.sendline(f"{SLOW};")
    gateway.wait_until_running(prompt.id)
    prompt.sendintr()
    prompt.expect(r"ERROR 1317 .* cancelled by ana")
    prompt.expect(PROMPT)
    assert f" {prompt.id} |" in answer(prompt, "SELECT CONNECTION_ID();")


def test_status_and_use(prompt):
    status = answer(prompt, "status")
    assert "ana@127.0.0.1" in status
    assert "Threads: 1" in status
    assert "Database changed" in answer(prompt, "use orders")
    assert "[orders]" in prompt.after


@pytest.mark.parametrize("backend", ["local"])
def test_tab_completes_a_columns_name(table, prompt):
    table("passenger_count INTEGER")
    answer(prompt, "rehash")
    assert "Empty set" in answer(prompt, "SELECT passen\t FROM t;")
