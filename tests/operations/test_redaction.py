"""A credential stays out of the audit log, however it is quoted."""

from contextlib import suppress

import pyarrow as pa

from operations.support import AUDIT, records

RECORDED = {
    'CREATE SECRET s (TYPE http, BEARER_TOKEN "hush")': "CREATE SECRET s (TYPE ?, BEARER_TOKEN ?)",
    "create or replace secret (a hush-1, b 42)": "create or replace secret (a ?, b ?)",
    "CREATE SECRET (h MAP {a: hush, hush: [1, hush]}, b (hush))": "CREATE SECRET (h ?, b ?)",
    'EXPLAIN CREATE SECRET (a "hush': "EXPLAIN CREATE SECRET (a ?",
    'ATTACH "hush" AS "a" (ENCRYPTION_KEY "hush", b)': 'ATTACH ? AS "a" (ENCRYPTION_KEY ?, b)',
    "CREATE SERVER s OPTIONS (pass hush)": "CREATE SERVER s OPTIONS (pass ?)",
    'ALTER ROLE a PASSWORD "hush"': "ALTER ROLE a PASSWORD ?",
    "CREATE USER a IDENTIFIED BY hush!1": "CREATE USER a IDENTIFIED BY ?",
    "SET PASSWORD FOR a = hush": "SET PASSWORD ?",
    "SET my_access_key = hush": "SET my_access_key ?",
    "CREATE TABLE secret (password TEXT, a INT)": "CREATE TABLE secret (password TEXT, a INT)",
    "SELECT password, a FROM secret": "SELECT password, a FROM secret",
}


def test_credentials_are_masked_and_columns_of_such_names_are_not(start):
    gateway = start(AUDIT)
    with gateway.flight("ana") as ana:
        for sql in RECORDED:
            with suppress(pa.ArrowException):
                ana.update(sql)
    assert gateway.stop() == 0
    recorded = [record["sql"] for record in records(gateway.folder / "audit.jsonl") if "sql" in record]
    assert recorded == list(RECORDED.values())
