"""A filter gives the same rows on a remote table as on a local copy of it."""

import random

import pytest

# Each column's type in DuckDB, PostgreSQL, Spark and SQLite, and its values. None leaves it out.
COLUMNS = {
    "n": (["BIGINT"] * 4, ["0", "-1", "7", "9007199254740993", "-9223372036854775807"]),
    "f": (
        ["DOUBLE", "FLOAT8", "DOUBLE", None],
        ["0.0", "-0.0", "0.1", "1e300", "NaN", "Infinity", "-Infinity"],
    ),
    "r": (["FLOAT", "FLOAT4", "FLOAT", None], ["0.1", "1.1", "16777216", "NaN"]),
    "d": (["DECIMAL(20, 3)"] * 3 + [None], ["0", "0.1", "-0.001", "12345678901234567.891"]),
    "t": (
        ["VARCHAR", "TEXT", "STRING", "TEXT"],
        ["", "a", "A", "a ", "B", "it's", "x\\y", "%", "é", "${x}", '"'],
    ),
    "c": (["VARCHAR COLLATE NOCASE", "CHAR(3)", None, "TEXT COLLATE NOCASE"], ["a", "A", "a  ", "b"]),
    "b": (["BOOLEAN"] * 3 + [None], ["true", "false"]),
    "day": (["DATE"] * 3 + [None], ["2024-02-29", "1969-12-31", "1500-01-01", "9999-12-31"]),
    "ts": (["TIMESTAMP"] * 2 + [None] * 2, ["2024-03-31 02:30:00", "1969-12-31 23:59:59.999999"]),
    "tz": (
        ["TIMESTAMPTZ"] * 2 + ["TIMESTAMP", None],
        ["2024-11-03 01:30:00-04:00", "2024-11-03 01:30:00-05:00", "2024-11-03 14:30:00.000001+09:00"],
    ),
}
REMOTES = ["warehouse", "orders", "lake", "lite"]


def text(value, far=None):
    if far == "lake":
        return f"CAST(X'{value.encode().hex()}' AS STRING)"
    return "'" + value.replace("'", "''") + "'"


def create(remote, far, types, rng):
    def value(name):
        chosen = rng.choice([None, *COLUMNS[name][1]])
        return (
            f"CAST({'NULL' if chosen is None else text(chosen, far)} AS {types[name].split(' COLLATE')[0]})"
        )

    rows = ", ".join(f"({id}, {', '.join(map(value, types))})" for id in range(50))
    table = "main.mixed" if far == "lite" else "s.mixed"
    if far == "lake":
        remote.execute(f"CREATE VIEW {table} AS SELECT * FROM VALUES {rows} AS v (id, {', '.join(types)})")
    else:
        columns = ", ".join(f"{name} {type}" for name, type in types.items())
        remote.execute(f"CREATE TABLE {table} (id INT, {columns}); INSERT INTO {table} VALUES {rows}")
    return f"{far}.{table}"


def condition(names, rng, depth=2):
    if depth and rng.random() < 0.4:
        left, right = (condition(names, rng, depth - 1) for _ in range(2))
        return rng.choice([f"({left} AND {right})", f"({left} OR {right})", f"NOT ({left} OR {right})"])
    name = rng.choice(names)
    a, b = (text(rng.choice(COLUMNS[name][1])) for _ in range(2))
    operator = rng.choice(["=", "=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM"])
    return rng.choice(
        [
            f"{name} {operator} {a}",
            f"{a} {operator} {name}",
            f"{name} {rng.choice(['IN', 'NOT IN'])} ({a}, {rng.choice([b, b, 'NULL'])})",
            f"{name} BETWEEN {a} AND {b}",
            f"{name} > {a} AND {name} < {b}",
            f"{name} IS {rng.choice(['', 'NOT'])} NULL",
        ]
    )


@pytest.mark.parametrize("far", REMOTES)
def test_pushdown_changes_no_result(request, federate, far):
    rng, remote = random.Random(far), request.getfixturevalue(far)
    types = {
        name: each[REMOTES.index(far)] for name, (each, _) in COLUMNS.items() if each[REMOTES.index(far)]
    }
    table = create(remote, far, types, rng)
    zone = {"session_sql": "SET TIME ZONE 'Asia/Tokyo'"} if far in ("warehouse", "orders") else None
    with federate(zone, **{far: remote}) as gateway, gateway.flight("ana") as ana:
        ana.update(f"SET TimeZone = 'America/New_York'; CREATE TABLE copy AS FROM {table}")
        pushed = 0
        for round in range(8):
            if round == 7:
                ana.update("SET SESSION default_collation = 'nocase'")
            conditions = [condition(list(types), rng) for _ in range(5 if far == "lake" else 25)]
            sql = " UNION ALL ".join(
                f"SELECT {text(each)}, id FROM {{0}} WHERE {each}" for each in conditions
            )
            remotely, locally = (sql.replace("{0}", source) for source in (table, "copy"))
            assert sorted(ana.rows(remotely)) == sorted(ana.rows(locally))
            pushed += sum(
                " WHERE " in value for key, value in ana.rows(f"EXPLAIN {remotely}") if "remote" in key
            )
        assert pushed > 8
