"""SQL that has run before, in this session or another, means what it would mean the first time."""

import pytest

from harness import fails

HALF = "SELECT 1 / 2"


@pytest.mark.parametrize("change", ["SET SESSION integer_division = true", "PRAGMA integer_division = true"])
def test_a_setting_that_the_parser_reads_applies_at_once_and_to_its_session_alone(gateway, change):
    with gateway.flight("admin") as changer, gateway.flight("admin") as other:
        prepared = changer.prepared(HALF)
        assert [changer.value(prepared), other.value(HALF)] == [0.5, 0.5]
        changer.update(change)
        assert [changer.value(prepared), other.value(HALF), changer.value(HALF)] == [0, 0.5, 0]
        changer.update("RESET SESSION integer_division")
        assert changer.value(prepared) == 0.5


def test_two_sessions_with_settings_of_their_own_share_nothing(gateway):
    with gateway.flight("ana") as one, gateway.flight("ana") as other:
        one.update("SET SESSION integer_division = true")
        other.update("SET SESSION preserve_identifier_case = false")
        results = [session.table("SELECT 1 / 2 AS Half").to_pylist() for session in (one, other)]
        assert results == [[{"Half": 0}], [{"half": 0.5}]]


def test_a_setting_for_all_sessions_applies_at_once(gateway):
    with gateway.flight("admin") as admin, gateway.flight("ana") as plain, gateway.flight("ana") as own:
        own.update("SET TimeZone = 'UTC'")
        assert [plain.value(HALF), own.value(HALF)] == [0.5, 0.5]
        admin.update("SET GLOBAL integer_division = true")
        assert [plain.value(HALF), own.value(HALF)] == [0, 0]


def test_what_an_admin_has_run_is_still_refused_to_a_writer(gateway):
    sql = "FROM query('SELECT 1')"
    with gateway.flight("admin") as admin, gateway.flight("ana") as ana:
        assert admin.value(sql) == 1
        with fails("PERMISSION_DENIED"):
            ana.value(sql)


def test_a_table_that_another_session_has_replaced_is_seen_at_once(gateway):
    with gateway.adbc("ana") as ana, gateway.flight("ana") as other:
        for name, value in [("a", 1), ("b", "two")]:
            other.update(f"CREATE OR REPLACE TABLE t AS SELECT {value!r} AS {name}")
            with ana.cursor() as cursor:
                assert cursor.adbc_execute_schema("FROM t").names == [name]
                assert cursor.execute("FROM t").fetchall() == [(value,)]


def test_short_sql_with_huge_syntax_trees_is_not_all_remembered(gateway):
    # The parser copies the operand for each WHEN, so this tree takes 10 MB.
    huge = "1"
    for _ in range(7):
        huge = f"CASE {huge} {'WHEN 1 THEN 1 ' * 4}END"
    with gateway.flight("ana") as ana:
        for number in range(250):
            with fails("INVALID_ARGUMENT", "nowhere"):
                ana.prepare(f"SELECT {huge}, {number} FROM nowhere")
    assert gateway.memory < 1500 << 20
