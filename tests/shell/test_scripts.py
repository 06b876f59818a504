"""`flightgate sql` with `-c` or a script, and completions."""

import csv
import io
import json
import subprocess
from decimal import Decimal

import pytest

from harness import BINARY, ENDLESS, password, run
from harness.gateway import environment


@pytest.fixture
def sql(shared_gateway):
    yield lambda *args, **options: shared_gateway.cli("sql", *args, user="ana", **options)
    shared_gateway.assert_nothing_held()


def test_a_script_runs_in_one_session_as_an_editor_saves_it(sql):
    script = "\ufeffCREATE TEMP TABLE t (s TEXT);\r\n-- no; end\r\n"
    script += "INSERT INTO t VALUES ('a;b'), ($$c;$$);\r\nFROM t"
    assert sql("--format", "csv", stdin=script).stdout == 's\n"a;b"\n"c;"\n'
    summaries = [line.split(" (")[0] for line in sql(stdin=script).stderr.splitlines()]
    assert summaries == ["OK", "OK, 2 rows changed", "2 rows"]


def test_a_script_with_no_statement_does_nothing(sql):
    assert sql(stdin="-- nothing\n;").stdout == ""


def test_a_script_stops_at_its_first_error_and_its_transaction_is_rolled_back(sql):
    done = sql("-c", "BEGIN; CREATE TABLE half (n INT); FROM nowhere; COMMIT", check=False)
    assert done.returncode == 1
    assert "nowhere" in done.stderr
    assert sql("-c", "SHOW TABLES", "--format", "json").stdout == "[\n]\n"


def test_csv_is_exact(sql):
    query = (
        """SELECT 'say "hi",' || chr(10) AS "a,b", '' AS e, NULL AS n, [1, NULL] AS l, '=1' || chr(27) AS f"""
    )
    assert (
        sql("-c", query, "--format", "csv").stdout
        == '"a,b",e,n,l,f\n"say ""hi"",\n","",,"[1, NULL]",=1\x1b\n'
    )


def test_a_spreadsheet_gets_no_formula(sql):
    printed = sql("-c", """SELECT '=1+1' AS "@a", ' -2' AS b, -3 AS c""", "--format", "spreadsheet").stdout
    assert printed[0] == "\ufeff"
    assert list(csv.reader(io.StringIO(printed[1:]))) == [["'@a", "b", "c"], ["'=1+1", "' -2", "-3"]]


def test_json_loses_no_value(sql):
    query = """SELECT 1 AS a, 2 AS a, NULL AS nothing, ['nan'::DOUBLE, '-inf', 0.1, NULL] AS floats,
        12345678901234567890.123 AS exact, MAP {1: 'x'} AS numbered, MAP {'k': {'v': true}} AS named,
        union_value(n := 1) AS either, DATE '2026-02-01' AS day"""
    assert json.loads(sql("-c", query, "--format", "json").stdout, parse_float=Decimal) == [
        {
            "a": 1,
            "a_2": 2,
            "nothing": None,
            "floats": ["NaN", "-inf", Decimal("0.1"), None],
            "exact": Decimal("12345678901234567890.123"),
            "numbered": "{1: x}",
            "named": {"k": {"v": True}},
            "either": "{n=1}",
            "day": "2026-02-01",
        }
    ]


@pytest.mark.parametrize(
    ("output", "numbers"),
    [
        ("table", lambda text: [int(word) for word in text.split() if word.isdigit()]),
        ("csv", lambda text: [int(line) for line in text.splitlines()[1:]]),
        ("json", lambda text: [row["i"] for row in json.loads(text)]),
    ],
)
def test_a_result_of_many_batches_is_whole(sql, output, numbers):
    assert numbers(sql("-c", "FROM range(20000) t(i)", "--format", output).stdout) == list(range(20000))


def test_a_result_that_fails_midway_is_no_valid_json(sql):
    query = "SELECT CASE WHEN i < 20000 THEN i ELSE error('too far') END FROM range(30000) t(i)"
    done = sql("-c", query, "--format", "json", check=False)
    assert (done.returncode, "too far" in done.stderr) == (1, True)
    with pytest.raises(json.JSONDecodeError):
        json.loads(done.stdout)


def test_a_reader_that_leaves_stops_the_statement(shared_gateway):
    login = {"FLIGHTGATE_URL": shared_gateway.flight_url, "FLIGHTGATE_PASSWORD": password("admin")}
    command = [BINARY, "sql", "--format", "csv", "-c", ENDLESS]
    with subprocess.Popen(command, env=environment(login), stdout=subprocess.PIPE) as shell:
        assert shell.stdout.readline() == b"i\n"
    assert shell.returncode == 0
    shared_gateway.assert_nothing_held()


def test_a_failed_login_names_its_cause(sql, tmp_path):
    assert "wrong user name or password" in sql(env={"FLIGHTGATE_PASSWORD": "no"}, check=False).stderr
    assert "elsewhere" in sql("--backend", "elsewhere", check=False).stderr
    assert "FLIGHTGATE_URL" in run("sql", folder=tmp_path, check=False).stderr


def test_bash_completes_commands_and_options(tmp_path):
    script = run("completions", "bash", folder=tmp_path).stdout
    ask = """COMP_WORDS=(flightgate serve --da); COMP_CWORD=2
        _flightgate flightgate --da serve; echo "${COMPREPLY[@]}" """
    assert subprocess.run(["bash"], input=script + ask, capture_output=True, text=True).stdout == "--data\n"
