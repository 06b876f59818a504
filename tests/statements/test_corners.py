"""Where two features meet."""

import pyarrow as pa
import pytest

from harness import SLOW, fails, pb


def test_a_macros_body_is_held_to_the_role(gateway):
    with gateway.flight("rita") as rita:
        for name in ("json_serialize_plan", "system.main.json_serialize_plan"):
            with fails("PERMISSION_DENIED"):
                rita.update(f"CREATE OR REPLACE TEMP MACRO m(x) AS {name}(x)")
        rita.update("CREATE TEMP MACRO m(x) AS abs(CAST(x AS DECIMAL(4, 1)))")
        assert rita.value("SELECT m(-1)") == 1


@pytest.mark.parametrize("value", ["INTERVAL 3000000 HOURS", f"{2**127 - 1}::HUGEINT"])
def test_a_write_whose_rows_cannot_be_sent_is_undone_or_says_that_it_took_effect(gateway, value):
    with gateway.flight("ana") as ana:
        ana.update(f"CREATE TABLE t AS SELECT {value} AS a LIMIT 0")
        sql = f"INSERT INTO t VALUES ({value}) RETURNING a"
        with pytest.raises(pa.ArrowInvalid) as caught:
            ana.table(sql)
        assert ana.update("DELETE FROM t") == ("took effect" in str(caught.value))
        ana.update("BEGIN")
        with fails("INVALID_ARGUMENT", "took effect"):
            ana.table(sql)
        assert ana.value("SELECT count(*) FROM t") == 1


def test_a_batchs_row_can_refer_to_an_earlier_one(gateway):
    with gateway.adbc("ana") as ana, ana.cursor() as cursor:
        cursor.execute("CREATE TABLE tree (id INT PRIMARY KEY, parent INT REFERENCES tree (id))")
        cursor.executemany("INSERT INTO main.Tree VALUES (?, ?)", [(1, None), (2, 1), (3, 2)])
        assert cursor.execute("SELECT count(*) FROM tree").fetchall() == [(3,)]


def test_a_mode_that_the_backend_lacks_fails_its_begin(gateway):
    with gateway.flight("ana") as ana:
        with fails("INVALID_ARGUMENT", "ISOLATION"):
            ana.update("BEGIN ISOLATION LEVEL SERIALIZABLE")
        ana.update("CREATE TABLE t (a INT); BEGIN READ ONLY")
        with fails("PERMISSION_DENIED"):
            ana.update("INSERT INTO t VALUES (1)")


def test_a_read_that_times_out_in_a_transaction_frees_the_session_and_spares_the_transaction(gateway):
    with gateway.flight("ana") as ana:
        ana.update("CREATE TABLE t (a INT); SET query_timeout = 1; BEGIN; INSERT INTO t VALUES (1)")
        for _ in range(2):
            with fails("DEADLINE_EXCEEDED"):
                ana.table(SLOW)
            assert ana.value(ana.prepared("SELECT count(*) FROM t")) == 1
        ana.update("COMMIT")
        assert ana.value("SELECT count(*) FROM t") == 1


def test_an_append_follows_the_search_path(gateway):
    with gateway.flight("ana") as ana:
        ana.update("CREATE SCHEMA first; CREATE TABLE t (a BIGINT); SET search_path = 'first,main'; BEGIN")
        for table in ("t", "new"):
            options = {"if_not_exist": 1, "if_exists": 2}
            ana.update(
                pb.CommandStatementIngest(table=table, table_definition_options=options), pa.table({"a": [1]})
            )
        ana.update("COMMIT")
        assert ana.rows("SELECT a FROM main.t UNION ALL SELECT a FROM first.new") == [(1,), (1,)]
