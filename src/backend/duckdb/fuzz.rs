//! Checks the gate against DuckDB's own syntax tree.

use duckdb_neo::Parameters;
use duckdb_neo::connection::{Connection, IntoStatement};
use duckdb_neo::vector::Unknown;
use serde_json::Value;

use super::database::Database;
use crate::config::{DuckdbConfig, Role};

/// Each byte picks a piece of SQL, since random text would hardly ever parse.
const PIECES: &[&str] = &[
    "FROM ",
    "SELECT ",
    "WITH ",
    "AS ",
    "AS (",
    "MATERIALIZED ",
    "RECURSIVE ",
    "TABLE ",
    "LATERAL ",
    "JOIN ",
    "ON ",
    "USING ",
    "PIVOT ",
    "SUMMARIZE ",
    "DESCRIBE ",
    "EXISTS ",
    "IN ",
    "VALUES ",
    "INTO ",
    "COPY ",
    "copy ",
    "TO ",
    "view ",
    "macro ",
    "function ",
    "query",
    "QUERY",
    "\"query\"",
    "`query`",
    "'query'",
    "E'quer\\x79'",
    "$$query$$",
    "'que'\n'ry'",
    "U&\"quer\\0079\"",
    "system.main.",
    "query('x') ",
    "('x') ",
    "(a) ",
    "(FROM t) ",
    "(SELECT 1) ",
    "t ",
    "a",
    "1",
    "'f' ",
    "(",
    ") ",
    ", ",
    ".",
    ": ",
    "* ",
    " ",
    "\u{A0}",
    "\u{200B}",
    "/**/",
    "--\n",
    "/* ' */",
    "'",
    "\"",
    "$",
    "\\",
    ";",
];

thread_local! {
    static ENGINE: (Connection, Database) = {
        let database = Database::open("fuzz", &DuckdbConfig { path: ":memory:".into(), ..DuckdbConfig::default() });
        database.map(|database| (database.connect().expect("a connection"), database)).expect("a database")
    };
}

/// A query that a writer may run calls no restricted function, and writes no file.
pub fn role_gate(bytes: &[u8]) {
    let sql: String = bytes.iter().take(24).map(|byte| PIECES[usize::from(*byte) % PIECES.len()]).collect();
    ENGINE.with(|(connection, database)| {
        let Ok(statement) = sql.as_str().into_statement(connection) else { return };
        if database.gate.check(connection, &statement, Role::Writer).is_ok() {
            let tree = syntax_tree(connection, &sql).expect("the engine describes what it has parsed");
            assert!(!is_forbidden(&serde_json::from_str(&tree.unwrap_or_default()).unwrap_or_default()), "{sql:?}");
        }
    });
}

fn syntax_tree(connection: &Connection, sql: &str) -> duckdb_neo::Result<Option<String>> {
    let mut result = connection.query("SELECT json_serialize_sql($1::TEXT)::TEXT", Parameters::Positional(&[&sql]))?;
    result.next_chunk()?.map_or(Ok(None), |chunk| chunk.get_vector_at::<Unknown>(0)?.get_value_slow(0)?.get())
}

fn is_forbidden(node: &Value) -> bool {
    let is = |value: &Value, text: &str| value.as_str().is_some_and(|found| found.eq_ignore_ascii_case(text));
    (is(&node["type"], "TABLE_FUNCTION") && is(&node["function"]["function_name"], "query"))
        || is(&node["type"], "COPY_QUERY_NODE")
        || node.as_object().is_some_and(|fields| fields.values().any(is_forbidden))
        || node.as_array().is_some_and(|items| items.iter().any(is_forbidden))
}

#[test]
fn the_syntax_tree_shows_what_is_forbidden() {
    for (sql, forbidden) in
        [("FROM query('x')", true), ("WITH c AS (COPY t TO 'f') FROM c", true), ("SELECT query(1)", false)]
    {
        let tree = ENGINE.with(|(connection, _)| syntax_tree(connection, sql)).unwrap().unwrap();
        assert_eq!(is_forbidden(&serde_json::from_str(&tree).unwrap()), forbidden, "{tree}");
    }
}
