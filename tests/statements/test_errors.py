"""Bad input gets a clear error, and costs neither the session nor its data."""

import pyarrow as pa
import pytest
from pyarrow import flight

from harness import fails, pb


@pytest.fixture
def ana(shared_gateway):
    with shared_gateway.flight("ana") as ana:
        ana.update("CREATE TEMP TABLE kept AS SELECT 7 AS a")
        yield ana
        assert ana.value("FROM kept") == 7
    shared_gateway.assert_nothing_held()


def test_bad_sql_gets_the_engines_own_words(shared_gateway, connect):
    session = connect(shared_gateway, "ana")
    for sql, words in {
        "SELEC 1": "syntax error",
        "SELECT 'unterminated": "unterminated",
        "FROM missing": "Table with name missing does not exist",
        "SELECT größe": '"größe"',
        "CREATE TABLE t AS SELECT 'x'::INT": "Could not convert string 'x' to INT32",
    }.items():
        with fails("INVALID_ARGUMENT", words):
            session.query(sql)
    assert session.query("SELECT 1") == [(1,)]
    session.close()
    shared_gateway.assert_nothing_held()


@pytest.mark.parametrize("character", ["x", "€"])
def test_a_long_error_is_cut_to_fit(shared_gateway, connect, character):
    session = connect(shared_gateway, "ana")
    with fails("INVALID_ARGUMENT", f"begins here {character * 50}"):
        session.query(f"SELECT error('begins here ' || repeat('{character}', 100000))")
    session.close()
    shared_gateway.assert_nothing_held()


@pytest.mark.parametrize("sql", ["", " ;; ", "-- only a comment", "SELECT 1 \0; DROP TABLE kept"])
def test_text_that_is_no_statement_is_refused(ana, sql):
    with fails("INVALID_ARGUMENT"):
        ana.table(sql)


def test_parameters_must_match_the_placeholders(ana):
    with fails("INVALID_ARGUMENT", "parameter"):
        ana.table("SELECT ?::INT")
    prepared = ana.prepared("SELECT ?::INT + ?::INT")
    for parameters in ({"0": [1]}, {"0": [1], "1": [2], "2": [3]}, {"0": ["one"], "1": [2]}):
        with fails("INVALID_ARGUMENT"):
            (ana.put(prepared, pa.table(parameters)), ana.table(prepared))
    ana.put(prepared, pa.table({"0": [1], "1": [2]}))
    assert ana.value(prepared) == 3


def test_a_malformed_command_is_refused(ana):
    for described in (
        flight.FlightDescriptor.for_command(b"\xff\xff"),
        flight.FlightDescriptor.for_path("t"),
    ):
        with fails("INVALID_ARGUMENT"):
            ana.client.get_flight_info(described, ana.options())
    for action in ("CreatePreparedStatement", "SetSessionOptions"):
        with fails("INVALID_ARGUMENT"):
            ana.action(action, b"\xff\xff")
    with fails("UNIMPLEMENTED", "DoPutUpdateResult"):
        ana.info(pb.DoPutUpdateResult())
    with fails("UNIMPLEMENTED", "NoSuchAction"):
        ana.action("NoSuchAction")
