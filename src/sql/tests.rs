use proptest::prelude::*;

use super::*;

const DIALECTS: [Dialect; 6] =
    [Dialect::Duckdb, Dialect::Postgres, Dialect::Sqlite, Dialect::Mysql, Dialect::Spark, Dialect::Unknown];

const BOUNDS: Bounds = Bounds { nesting: 100, tokens: 10_000 };

fn one(sql: &str) -> Arc<Statement> {
    Script::parse(sql, Dialect::Duckdb, BOUNDS).unwrap().single().expect("one statement").clone()
}

fn pieces(sql: &str, dialect: Dialect) -> Vec<String> {
    Script::parse(sql, dialect, BOUNDS).unwrap().statements().iter().map(|statement| statement.text.clone()).collect()
}

#[test]
fn only_a_plain_query_is_a_read() {
    for sql in [
        "select 1",
        "\u{FEFF}/* a */ (FROM t) -- b",
        "WITH x AS (SELECT 1) SELECT copy, update, \"insert\", 'DELETE FROM t' FROM x",
        "SELECT (copy + 1), insert('abc', 1, 1, 'x') FROM t",
        "EXPLAIN (FORMAT json) SELECT 1",
        "DESCRIBE t",
    ] {
        assert_eq!(one(sql).kind, Kind::Read, "{sql}");
    }
    for sql in [
        "WITH x AS (INSERT INTO t VALUES (1) RETURNING *) SELECT * FROM x",
        "WITH x AS (UPDATE t SET a = 1 RETURNING *) FROM x",
        "WITH x AS (DELETE FROM t RETURNING *) FROM x",
        "WITH x AS (COPY (FROM t) TO 'f') FROM x",
        "WITH x AS (SELECT 1) DELETE FROM t",
        "SELECT \"NextVal\"('s')",
        "SELECT * INTO u FROM t",
        "EXPLAIN ANALYZE INSERT INTO t VALUES (1)",
        "CALL f()",
    ] {
        assert_ne!(one(sql).kind, Kind::Read, "{sql}");
    }
}

#[test]
fn a_change_gives_rows_only_if_it_returns_them() {
    for (sql, returns_rows) in [
        ("INSERT INTO t VALUES ('RETURNING')", false),
        ("insert into t values (1) returning a", true),
        ("WITH x (a) AS (SELECT 1), y AS MATERIALIZED (SELECT 2) UPDATE t SET a = 1", false),
        ("WITH x AS (DELETE FROM t) SELECT 1", true),
        ("CREATE TABLE t AS SELECT 1", false),
        ("PRAGMA version", true),
    ] {
        assert_eq!(one(sql).returns_rows, returns_rows, "{sql}");
    }
}

#[test]
fn what_is_not_known_to_be_harmless_leaves_a_residue() {
    for (sql, residue) in [
        ("SELECT count(*), lower(a) FROM t WHERE a IN (1)", Residue::None),
        ("INSERT INTO s.temp (a) VALUES (1)", Residue::None),
        ("CREATE TABLE t (a DECIMAL(9, 2), temp INT, PRIMARY KEY (a))", Residue::None),
        ("SELECT set_config('a', 'b', false)", Residue::Possible),
        ("SELECT pg_catalog.\"pg_advisory_lock\"(1)", Residue::Possible),
        ("SELECT * FROM range(3) r(i), (VALUES (1), (abs(2))) v(j)", Residue::None),
        ("SELECT DISTINCT ON (a) pg_advisory_lock(a) FROM t", Residue::Possible),
        ("LISTEN news", Residue::Possible),
        ("create or replace temp view v as select 1", Residue::Certain),
        ("CREATE TABLE pg_temp.t (a INT)", Residue::Certain),
        ("SET search_path = 'a'", Residue::Certain),
        ("USE a", Residue::Certain),
    ] {
        assert_eq!(one(sql).residue, residue, "{sql}");
    }
}

#[test]
fn control_statements_are_found_in_any_case_and_among_comments() {
    let timeout = |name, seconds| Control::SetTimeout { name, seconds };
    for (sql, control) in [
        ("/* x */ show Full ProcessList; -- y", Control::ProcessList { full: true }),
        ("kill 7", Control::Kill { id: 7, query_only: false }),
        ("KILL /* it */ QUERY 7", Control::Kill { id: 7, query_only: true }),
        ("select connection_id ( ) as \"my id\"", Control::ConnectionId { label: "my id".into() }),
        ("SET @@session.WAIT_TIMEOUT = 1.5", timeout(TimeoutName::Wait, Some(1.5))),
        ("set query_timeout to default", timeout(TimeoutName::Query, None)),
    ] {
        assert_eq!(one(sql).kind, Kind::Control(control), "{sql}");
    }
}

#[test]
fn a_malformed_control_or_transaction_statement_never_reaches_a_backend() {
    for sql in
        ["KILL", "KILL me", "KILL 1 2", "SET wait_timeout = soon", "SET GLOBAL wait_timeout = 1", "COMMIT AND CHAIN"]
    {
        assert!(Script::parse(sql, Dialect::Postgres, BOUNDS).is_err(), "{sql}");
    }
    assert_eq!(one("ROLLBACK TO SAVEPOINT a").kind, Kind::Other);
    assert_eq!(
        one("start transaction read only").kind,
        Kind::Transaction(Transaction::Begin { modes: "READ ONLY".into() })
    );
}

#[test]
fn a_script_is_split_where_its_dialect_splits_it() {
    assert_eq!(pieces("SELECT $a$;$$;$a$, E'\\';';; /* ; /* ; */ ; */ SELECT 2;", Dialect::Postgres).len(), 2);
    assert_eq!(pieces("SELECT '\\'; SELECT 2", Dialect::Duckdb).len(), 2);
    assert_eq!(pieces("SELECT '\\'; SELECT 2'", Dialect::Mysql).len(), 1);
    let trigger =
        "CREATE TRIGGER g AFTER INSERT ON t BEGIN UPDATE u SET a = CASE WHEN 1 THEN 2 END; DELETE FROM v; END";
    assert_eq!(pieces(&format!("{trigger}; COMMIT"), Dialect::Sqlite), [trigger, "COMMIT"]);
}

#[test]
fn two_dashes_at_a_statements_end_keep_their_meaning_in_mysql() {
    let script = Script::parse("SELECT 1 --; SELECT 2 -- ", Dialect::Mysql, BOUNDS).unwrap();
    assert_eq!(script.show(Statement::redacted), "SELECT 1 --; SELECT 2");
}

#[test]
fn a_dropped_comment_does_not_make_another_in_mysql() {
    let script = Script::parse("SELECT 1 --/* a */1, 'b'", Dialect::Mysql, BOUNDS).unwrap();
    assert_eq!(script.show(Statement::redacted), "SELECT 1 --/**/1, ?");
}

#[test]
fn deep_nesting_is_refused() {
    let nested = |depth| format!("SELECT {}1{}", "(".repeat(depth), ")".repeat(depth));
    assert!(Script::parse(&nested(100), Dialect::Duckdb, BOUNDS).is_ok());
    assert!(matches!(Script::parse(&nested(101), Dialect::Duckdb, BOUNDS), Err(Error::TooLarge(_))));
}

#[test]
fn a_listing_shows_values_only_for_queries_and_data_changes() {
    assert_eq!(one("INSERT INTO t VALUES ('a')").listed(), "INSERT INTO t VALUES ('a')");
    assert_eq!(one("CREATE SECRET (KEY 'a''b', B $$c$$) -- d").listed(), "CREATE SECRET (KEY ?, B ?)");
    assert_eq!(one("SELECT 'not closed").redacted(), "SELECT ?");
}

#[test]
fn only_a_plain_insert_becomes_a_stream() {
    let columns = |sql: &str| {
        let statement = one(sql);
        shapes::plain_insert(&statement.text, &statement.tokens().collect::<Vec<_>>()).map(|(_, columns)| columns)
    };
    assert_eq!(columns("INSERT INTO s.\"t\" (a, b) VALUES (?, ?)"), Some(vec![0, 1]));
    assert_eq!(columns("insert into t values ($2, $1, $2)"), Some(vec![1, 0, 1]));
    for sql in
        ["INSERT INTO t VALUES (?, 1)", "INSERT INTO t VALUES (?), (?)", "INSERT INTO t VALUES (?) RETURNING (a)"]
    {
        assert_eq!(columns(sql), None, "{sql}");
    }
}

proptest! {
    #![proptest_config(crate::seeded(2000))]

    #[test]
    fn quoted_text_and_names_stay_one_token(text in r#"[a'"`\\;$/*\-\n é]{0,12}"#, dialect in prop::sample::select(&DIALECTS[..])) {
        let sql = format!("SELECT {} AS {}; COMMIT", dialect.quote_text(&text), dialect.quote_name(&text));
        let script = Script::parse(&sql, dialect, BOUNDS).unwrap();
        prop_assert_eq!(script.statements().len(), 2);
        let tokens: Vec<_> = script.statements()[0].tokens().collect();
        prop_assert_eq!(tokens.len(), 4);
        prop_assert_eq!(tokens[3].name().unwrap(), text);
    }

    #[test]
    fn the_statements_of_any_text_hold_all_of_its_tokens(
        sql in r#"(SELECT|WITH|EXPLAIN|INSERT INTO|SET|AS|e|r|[ ()'"`\\;,.$?@:#!/*\-\[\]1é\n]){0,24}"#,
        dialect in prop::sample::select(&DIALECTS[..]),
    ) {
        let count = |tokens: Lexer| tokens.filter(|token| !token.is(";")).count();
        if let Ok(script) = Script::parse(&sql, dialect, BOUNDS) {
            let found: usize = script.statements().iter().map(|statement| count(statement.tokens())).sum();
            prop_assert_eq!(found, count(Lexer::new(&sql, dialect)));
        }
    }
}
