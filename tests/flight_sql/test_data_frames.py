"""pandas and Polars, with their default settings, on a default ADBC connection."""

import datetime as dt

import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

COLUMNS = {
    "id": [1, 2],
    "a name": ["Ada", None],
    "score": [0.1, None],
    "passed": [True, False],
    "seen": [dt.datetime(1969, 12, 31, 23, 59, 59, 999999), None],
}


@pytest.fixture
def default_adbc(gateway):
    with gateway.adbc("ana", autocommit=False) as connection:
        yield connection


def test_pandas_writes_and_reads_a_table(default_adbc, observer):
    frame = pd.DataFrame(COLUMNS)
    assert frame.to_sql("people", default_adbc, index=False) == 2
    with pytest.raises(ValueError, match="already exists"):
        frame.to_sql("people", default_adbc, index=False)
    for if_exists, count in [("append", 4), ("delete_rows", 2), ("replace", 2)]:
        frame.to_sql("people", default_adbc, index=False, if_exists=if_exists)
        assert observer.value("SELECT count(*) FROM people") == count
    pd.testing.assert_frame_equal(pd.read_sql("people", default_adbc), frame)
    assert pd.read_sql("SELECT id FROM people WHERE passed", default_adbc).id.tolist() == [1]


def test_a_column_of_only_nulls_can_take_values_later(default_adbc, observer):
    for note in [None, "text"]:
        pd.DataFrame({"note": [note]}).to_sql("notes", default_adbc, index=False, if_exists="append")
    assert observer.rows("FROM notes") == [(None,), ("text",)]


def test_polars_writes_and_reads_a_table(default_adbc, observer):
    frame = pl.DataFrame(COLUMNS)
    for if_exists, count in [("fail", 2), ("append", 4), ("replace", 2)]:
        frame.write_database("people", default_adbc, engine="adbc", if_table_exists=if_exists)
        assert observer.value("SELECT count(*) FROM people") == count
    assert_frame_equal(pl.read_database("FROM people", default_adbc), frame)
