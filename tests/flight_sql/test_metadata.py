"""The metadata calls, with the specification's schemas exactly."""

import pyarrow as pa
import pytest

from harness import fails, pb
from harness.flight import descriptor

PREFIX = b"ARROW:FLIGHT:SQL:"
KINDS = {"utf8": pa.string(), "int": pa.int32(), "u8": pa.uint8(), "bool": pa.bool_(), "bytes": pa.binary()}


def fields(text):
    """Reads `name[:type][?]`: Utf8 unless told, and nullable with the question mark."""
    for word in text.split():
        name, _, kind = word.rstrip("?").partition(":")
        listed = pa.list_(pa.field("item", pa.string(), nullable=False))
        yield pa.field(name, listed if kind == "list" else KINDS[kind or "utf8"], nullable=word.endswith("?"))


TABLES = "catalog_name? db_schema_name? table_name table_type"
FOREIGN_KEYS = """pk_catalog_name? pk_db_schema_name? pk_table_name pk_column_name
    fk_catalog_name? fk_db_schema_name? fk_table_name fk_column_name
    key_sequence:int fk_key_name? pk_key_name? update_rule:u8 delete_rule:u8"""
SCHEMAS = [
    (pb.CommandGetCatalogs(), "catalog_name"),
    (pb.CommandGetDbSchemas(), "catalog_name? db_schema_name"),
    (pb.CommandGetTableTypes(), "table_type"),
    (pb.CommandGetTables(), TABLES),
    (pb.CommandGetTables(include_schema=True), TABLES + " table_schema:bytes"),
    (
        pb.CommandGetPrimaryKeys(table="customer"),
        "catalog_name? db_schema_name? table_name column_name key_name? key_sequence:int",
    ),
    (pb.CommandGetImportedKeys(table="order_line"), FOREIGN_KEYS),
    (pb.CommandGetExportedKeys(table="customer"), FOREIGN_KEYS),
    (pb.CommandGetCrossReference(pk_table="customer", fk_table="order_line"), FOREIGN_KEYS),
    (
        pb.CommandGetXdbcTypeInfo(),
        """type_name data_type:int column_size:int? literal_prefix? literal_suffix? create_params:list?
        nullable:int case_sensitive:bool searchable:int unsigned_attribute:bool? fixed_prec_scale:bool
        auto_increment:bool? local_type_name? minimum_scale:int? maximum_scale:int? sql_data_type:int
        datetime_subcode:int? num_prec_radix:int? interval_precision:int?""",
    ),
]

pytestmark = pytest.mark.usefixtures("shop")


def table_names(flight, **filters):
    return flight.table(pb.CommandGetTables(**filters))["table_name"].to_pylist()


def sql_info(flight, *ids):
    return dict(flight.rows(pb.CommandGetSqlInfo(info=ids)))


def test_each_result_has_the_specifications_schema(flight):
    for command, text in SCHEMAS:
        expected = pa.schema(fields(text))
        table = flight.table(command)
        assert table.schema == expected, command.DESCRIPTOR.name
        assert table.num_rows > 0
        assert flight.info(command).schema == expected
        assert flight.client.get_schema(descriptor(command), flight.options()).schema == expected


def test_catalogs_schemas_and_tables_are_listed_in_order(flight):
    flight.update("CREATE TEMPORARY TABLE scratch (i INTEGER)")
    assert ("local",) in flight.rows(pb.CommandGetCatalogs())
    assert flight.rows(pb.CommandGetDbSchemas(catalog="local", db_schema_filter_pattern="m%")) == [
        ("local", "main")
    ]
    assert flight.rows(pb.CommandGetTableTypes()) == [("LOCAL TEMPORARY",), ("TABLE",), ("VIEW",)]
    assert flight.rows(pb.CommandGetTables()) == [
        ("local", "main", "customer", "TABLE"),
        ("local", "main", "order line", "TABLE"),
        ("local", "main", "order_line", "TABLE"),
        ("local", "main", "totals", "VIEW"),
        ("temp", "main", "scratch", "LOCAL TEMPORARY"),
    ]


@pytest.mark.parametrize(
    ("filters", "found"),
    [
        ({"table_name_filter_pattern": "%t%"}, ["customer", "totals"]),
        ({"table_name_filter_pattern": "order_lin_"}, ["order line", "order_line"]),
        ({"table_name_filter_pattern": "order_line"}, ["order_line", "order line"]),  # the very name first
        ({"table_name_filter_pattern": r"order\_line"}, ["order_line"]),
        ({"table_name_filter_pattern": "x' OR '1' = '1"}, []),
        ({"table_name_filter_pattern": "ends in \\"}, []),
        ({"db_schema_filter_pattern": "other"}, []),
        ({"catalog": "other"}, []),
        ({"catalog": "%", "table_types": ["VIEW"]}, ["totals"]),  # as Power BI asks
        ({"table_types": ["VIEW", "') OR true --"]}, ["totals"]),
    ],
    ids=str,
)
def test_filters_are_patterns_and_never_sql(flight, filters, found):
    assert table_names(flight, **filters) == found


@pytest.mark.parametrize("option", ["catalog", "schema"])
def test_a_catalog_or_schema_that_does_not_exist_is_not_found(flight, option):
    with fails("NOT_FOUND", "missing"):
        flight.set_options(**{option: "missing"})
    assert flight.rows("SELECT current_database(), current_schema()") == [("local", "main")]


def test_a_tables_schema_describes_its_columns(flight):
    command = pb.CommandGetTables(table_name_filter_pattern=r"order\_line", include_schema=True)
    schema = pa.ipc.read_schema(pa.py_buffer(flight.rows(command)[0][-1]))
    assert schema.types == flight.table("FROM order_line").schema.types
    assert [field.nullable for field in schema] == [False, True, True, True, True]
    price = {
        key.removeprefix(PREFIX).decode(): value.decode()
        for key, value in schema.field("price").metadata.items()
    }
    assert (
        price.items()
        >= {"PRECISION": "9", "SCALE": "2", "REMARKS": "in euros", "TABLE_NAME": "order_line"}.items()
    )
    assert price["TYPE_NAME"].startswith("DECIMAL")


def test_a_results_columns_have_type_names_and_no_remarks(flight):
    key, price = flight.table("SELECT id, price FROM order_line").schema
    assert key.metadata[PREFIX + b"TYPE_NAME"] == b"BIGINT"
    assert (price.metadata[PREFIX + b"PRECISION"], price.metadata[PREFIX + b"SCALE"]) == (b"9", b"2")
    assert PREFIX + b"REMARKS" not in price.metadata


def test_a_table_of_every_type_is_described_as_it_is_read(flight):
    flight.update("CREATE VIEW every AS FROM test_all_types()")
    command = pb.CommandGetTables(table_name_filter_pattern="every", include_schema=True)
    schema = pa.ipc.read_schema(pa.py_buffer(flight.rows(command)[0][-1]))
    assert schema.types == flight.table("FROM every LIMIT 0").schema.types


def test_a_broken_view_does_not_hide_the_other_tables(flight):
    flight.update("CREATE TABLE gone (i INTEGER); CREATE VIEW broken AS FROM gone; DROP TABLE gone")
    assert table_names(flight, include_schema=True) == [
        "broken",
        "customer",
        "order line",
        "order_line",
        "totals",
    ]


def test_adbc_finds_a_tables_schema_although_it_sends_the_name_as_a_pattern(adbc):
    assert adbc.adbc_get_table_schema("order_line").names[0] == "id"
    assert adbc.adbc_get_table_schema("order line").types == [pa.string(), pa.string(), pa.int64()]


def test_adbc_walks_catalogs_down_to_columns(adbc):
    (catalog,) = adbc.adbc_get_objects(catalog_filter="local", db_schema_filter="main").read_all().to_pylist()
    (schema,) = catalog["catalog_db_schemas"]
    columns = {
        table["table_name"]: [column["column_name"] for column in table["table_columns"]]
        for table in schema["db_schema_tables"]
    }
    assert columns["totals"] == ["customer", "total"]
    assert columns["customer"] == ["region", "id", "name"]


def test_primary_keys_are_in_the_keys_order(flight):
    keys = flight.table(pb.CommandGetPrimaryKeys(catalog="local", db_schema="main", table="customer"))
    assert keys.select(["column_name", "key_sequence"]).to_pydict() == {
        "column_name": ["id", "region"],
        "key_sequence": [1, 2],
    }
    for table in ["order line", "cust%", "missing"]:
        assert flight.rows(pb.CommandGetPrimaryKeys(table=table)) == []


def test_a_foreign_key_is_the_same_from_either_side(flight):
    imported = flight.rows(pb.CommandGetImportedKeys(table="order_line"))
    assert [row[:9] for row in imported] == [
        ("local", "main", "customer", "id", "local", "main", "order_line", "customer", 1),
        ("local", "main", "customer", "region", "local", "main", "order_line", "region", 2),
    ]
    assert imported[0][10] == flight.table(pb.CommandGetPrimaryKeys(table="customer"))["key_name"][0].as_py()
    assert flight.rows(pb.CommandGetExportedKeys(table="customer")) == imported
    assert flight.rows(pb.CommandGetCrossReference(pk_table="customer", fk_table="order_line")) == imported
    assert flight.rows(pb.CommandGetCrossReference(pk_table="order_line", fk_table="customer")) == []
    assert flight.rows(pb.CommandGetImportedKeys(table="customer")) == []
    assert flight.rows(pb.CommandGetExportedKeys(db_schema="other", table="customer")) == []


def test_type_info_lists_types_that_the_engine_has(flight):
    types = [row[:2] for row in flight.rows(pb.CommandGetXdbcTypeInfo())]
    assert {("INTEGER", 4), ("BIGINT", -5), ("DECIMAL", 3), ("VARCHAR", 12), ("TIMESTAMP", 93)} <= set(types)
    assert types == sorted(types, key=lambda row: row[::-1])
    flight.rows("SELECT " + ", ".join(f"NULL::{name}" for name, _ in types))
    assert {row[1] for row in flight.rows(pb.CommandGetXdbcTypeInfo(data_type=12))} == {12}


def test_sql_info_names_the_engine_and_what_is_left_out(flight):
    info = sql_info(flight)
    assert "DuckDB" in info[0]
    assert flight.value("SELECT version()").removeprefix("v") in info[1]
    read_only, sql, substrait, transactions, cancel, ingest = (info[id] for id in (3, 4, 5, 8, 9, 10))
    assert (read_only, sql, substrait, cancel, ingest) == (False, True, False, True, True)
    assert transactions == 1  # 2 would promise savepoints
    assert sql_info(flight, 504, 999_999) == {504: '"'}
