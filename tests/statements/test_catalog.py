"""Finding tables, and choosing where names resolve."""

from harness import fails, pb, rows


def names(session, command, column):
    return session.table(command).column(column).to_pylist()


def test_catalogs_schemas_tables_and_their_types_are_listed(gateway):
    with gateway.flight("ana") as ana, gateway.flight("rita") as rita:
        ana.update(
            "CREATE SCHEMA sales; CREATE TABLE sales.orders (a INT); CREATE VIEW sales.big AS SELECT 1"
        )
        assert "local" in names(rita, pb.CommandGetCatalogs(), "catalog_name")
        assert {"main", "sales"} <= set(
            names(rita, pb.CommandGetDbSchemas(catalog="local"), "db_schema_name")
        )

        tables = rita.rows(pb.CommandGetTables(db_schema_filter_pattern="sal%"))
        assert [table[:3] for table in tables] == [("local", "sales", "big"), ("local", "sales", "orders")]
        assert {table[3] for table in tables} <= set(names(rita, pb.CommandGetTableTypes(), "table_type"))
        views = pb.CommandGetTables(db_schema_filter_pattern="sales", table_types=["VIEW"])
        assert names(rita, views, "table_name") == ["big"]
        assert rita.rows(pb.CommandGetTables(table_name_filter_pattern="' OR ''='")) == []
    gateway.assert_nothing_held()


def test_the_catalog_and_schema_options_belong_to_one_session(gateway):
    with gateway.flight("admin") as admin, gateway.adbc("rita") as rita:
        admin.update("""ATTACH ':memory:' AS lake; CREATE SCHEMA lake."it's ""odd"".";""")
        admin.update("""CREATE TABLE lake."it's ""odd"".".t AS SELECT 7 AS a""")
        rita.adbc_current_catalog = "lake"
        rita.adbc_current_db_schema = 'it\'s "odd".'
        assert rows(rita, "FROM t") == [(7,)]
        assert (rita.adbc_current_catalog, rita.adbc_current_db_schema) == ("lake", 'it\'s "odd".')
        assert [admin.get_options()[name] for name in ("catalog", "schema")] == ["local", "main"]

        admin.update("USE lake")
        assert admin.get_options()["catalog"] == "lake"
    gateway.assert_nothing_held()


def test_a_bad_option_is_refused_and_changes_nothing(gateway):
    with gateway.flight("ana") as ana:
        before = ana.get_options()
        assert ana.set_options(colour="blue") == {"colour": "INVALID_NAME"}
        for name in ("catalog", "schema"):
            with fails("NOT_FOUND", "missing"):
                ana.set_options(**{name: "missing"})
        assert ana.get_options() == before
    gateway.assert_nothing_held()
