"""SQLAlchemy with flightsql-dbapi, as Superset uses it."""

import json
import subprocess
import sys

import pytest

from harness import password

# In a process of its own, since flightsql-dbapi registers the same protobuf messages as the harness.
SUPERSET = """
import json, sys
from concurrent.futures import ThreadPoolExecutor
import sqlalchemy as sa

engine = sa.create_engine(sys.argv[1])
inspector = sa.inspect(engine)
lines = sa.Table("order_line", sa.MetaData(), schema="main", autoload_with=engine)
chart = sa.select(lines.c.region, sa.func.sum(lines.c.price)).where(lines.c.id == 10).group_by(lines.c.region)
run = lambda query: [(region, float(total)) for region, total in engine.execute(query)]
insert = sa.text("INSERT INTO customer VALUES ('south', :id, :name)")
engine.execute(insert.bindparams(id=2, name="O'Hara"))
engine.raw_connection().client.execute_update("UPDATE customer SET name = name || '!'")
print(json.dumps({
    "schemas": inspector.get_schema_names(),
    "tables": inspector.get_table_names("main"),
    "columns": {column.name: str(column.type) for column in lines.columns},
    "key": inspector.get_pk_constraint("customer", "main")["constrained_columns"],
    "charts": list(ThreadPoolExecutor(4).map(run, [chart] * 8)),
}))
"""


@pytest.mark.parametrize("prepared", ["off", "on"])
def test_tables_are_reflected_and_queried(gateway, shop, observer, prepared):
    url = (
        f"datafusion://ana:{password('ana')}@127.0.0.1:{gateway.flight_port}?insecure=true"
        f"&feature-sqlalchemy-primary-keys=on&feature-sqlalchemy-prepared-statements={prepared}"
    )
    seen = json.loads(subprocess.check_output([sys.executable, "-c", SUPERSET, url]))
    assert "main" in seen.pop("schemas")
    assert seen == {
        "tables": ["customer", "order line", "order_line", "totals"],
        "columns": {
            "id": "BIGINT",
            "region": "TEXT",
            "customer": "INTEGER",
            "price": "DECIMAL",
            "at_time": "TIMESTAMP",
        },
        "key": ["id", "region"],
        "charts": [[["north", 12.5]]] * 8,
    }
    assert observer.rows("SELECT name FROM customer ORDER BY id") == [("Ada!",), ("O'Hara!",)]
