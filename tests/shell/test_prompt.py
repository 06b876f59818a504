"""`flightgate sql` on a real terminal."""

import signal

import pexpect
import pytest

from harness import BINARY, SLOW, password
from harness.gateway import environment

PROMPT = "flightgate> "


class Terminal:
    def __init__(self, gateway, home, *args):
        login = {"FLIGHTGATE_URL": gateway.flight_url, "FLIGHTGATE_USER": "ana"}
        env = environment(login | {"TERM": "xterm", "XDG_STATE_HOME": str(home)})
        self.child = pexpect.spawn(
            str(BINARY), ["sql", *args], env=env, encoding="utf-8", timeout=20, dimensions=(40, 120)
        )
        self.child.delaybeforesend = None
        self.child.expect_exact("Password for ana: ")
        self.child.waitnoecho()
        self.child.sendline(password("ana"))

    def open(self):
        self.child.expect(r"Session (\d+)\.")
        self.id = int(self.child.match[1])
        self.child.expect_exact(PROMPT)
        return self

    def until(self, text):
        """What is printed before `text`. It also waits for the prompt after that."""
        self.child.expect(text)
        printed = self.child.before + self.child.after
        self.child.expect_exact(PROMPT)
        return printed

    def run(self, sql):
        self.child.send(sql + "\r")
        return self.until(r"\(\d+\.\d{3} s\)|Error: [^\n]*\n")

    def exit_code(self):
        self.child.expect(pexpect.EOF)
        self.child.close()
        return self.child.exitstatus


@pytest.fixture
def terminal(shared_gateway, tmp_path):
    opened = []

    def spawn(*args):
        opened.append(Terminal(shared_gateway, tmp_path, *args))
        return opened[-1]

    yield spawn
    for each in opened:
        each.child.close()
    shared_gateway.assert_nothing_held()


def test_a_statement_runs_at_its_semicolon_and_shows_a_table_and_its_time(terminal):
    printed = terminal().open().run("SELECT 'a;\rb' AS text, /* no;\r */ 6 * 7\rAS answer;")
    assert "│ text │ answer │" in printed
    assert "│ a;   │     42 │" in printed
    assert "1 row (" in printed


def test_an_error_keeps_the_session_and_ctrl_d_closes_it(terminal, shared_gateway):
    shell = terminal().open()
    assert "nowhere" in shell.run("FROM nowhere;").split("Error: ", 1)[1]
    assert f" {shell.id} │" in shell.run("SELECT CONNECTION_ID();")
    shell.child.sendeof()
    assert shell.exit_code() == 0
    assert shared_gateway.sessions() == []


@pytest.mark.parametrize("sql", [SLOW, f"INSERT INTO mine {SLOW}"], ids=["read", "write"])
def test_ctrl_c_cancels_the_statement_and_keeps_the_session(terminal, shared_gateway, sql):
    shell = terminal().open()
    shell.run("CREATE TEMP TABLE mine AS SELECT 7::HUGEINT AS n;")
    shell.child.send(f"{sql}; DROP TABLE mine;\r")
    shell.child.expect_exact("Ctrl-C cancels")
    shell.child.sendintr()
    shell.until("cancelled by ana")
    shared_gateway.assert_engine_stops()
    assert "│ 7 │" in shell.run("FROM mine;")


def test_ctrl_c_at_the_prompt_drops_the_line(terminal):
    shell = terminal().open()
    shell.child.send("SELECT unfinished")
    shell.child.expect_exact("unfinished")
    shell.child.sendintr()
    shell.until(r"\n")
    assert "│ 3 │" in shell.run("SELECT 1 + 2 AS n;")


def test_the_progress_bar_moves(terminal):
    shell = terminal().open()
    shell.child.send("SELECT sum(hash(i)) FROM range(10000000000) t(i);\r")
    shell.child.expect(r" [1-9]\d?% ")
    shell.child.sendintr()
    shell.until("cancelled")


def test_history_outlasts_the_shell_and_holds_no_secret(terminal, tmp_path):
    first = terminal().open()
    first.run("SELECT 40 + 2 AS n;")
    first.run("CREATE SECRET (TYPE s3, SECRET 'hunter2');")
    first.child.send("\\quit\r")
    assert first.exit_code() == 0
    history = tmp_path / "flightgate/history"
    assert "hunter2" not in history.read_text()
    assert history.stat().st_mode & 0o077 == 0
    assert "│ 42 │" in terminal().open().run("\x1b[A\x1b[A")


def test_the_format_can_change(terminal):
    shell = terminal().open()
    shell.child.send("\\format JSON\r")
    shell.until(r"\n")
    shell.child.send("SELECT 1 AS n;\r")
    shell.until(r'\{"n":1\}')


@pytest.mark.parametrize("output", ["table", "csv", "json", "error"])
def test_text_from_the_server_cannot_drive_the_terminal(terminal, output):
    text = "\x1b]0;title\x07\x9b2J\u202e"
    args = ["-c", f"SELECT '{text}' AS \"{text}\"", "--format", output]
    shell = terminal(*(["-c", f"SELECT error('{text}')"] if output == "error" else args))
    shell.exit_code()
    assert r"\u001b]0;title\u0007\u009b2J\u202e" in shell.child.before
    assert not any(piece in shell.child.before for piece in ["\x1b]", "\x07", "\x9b", "\u202e"])


@pytest.mark.parametrize("ending", [signal.SIGHUP, signal.SIGTERM])
def test_a_signal_closes_the_session(terminal, shared_gateway, ending):
    shell = terminal().open()
    shell.child.kill(ending)
    assert shell.exit_code() == 1
    assert shared_gateway.sessions() == []


def test_a_killed_shell_says_why_and_exits(terminal, shared_gateway):
    shell = terminal().open()
    shared_gateway.cli("kill", shell.id)
    shell.child.send("SELECT 1;\r")
    shell.child.expect_exact("killed by admin")
    assert shell.exit_code() == 1
