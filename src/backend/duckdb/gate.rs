//! Holds each statement to its user's role, where the engine's lock and a read-only transaction do not.
//!
//! It reads DuckDB's own tokens of the text that DuckDB parsed, so the two cannot disagree on what is a string.

use std::collections::HashSet;

use duckdb_neo::connection::{Connection, IntoStatement, SettingScope};
use duckdb_neo::enums::TokenType;
use duckdb_neo::query_result::StatementType as Type;
use duckdb_neo::statement::Statement;
use duckdb_neo::tokens::SqlTokenIterator;

use crate::config::Role;
use crate::error::{Error, Result};
use crate::sql::Dialect;
use crate::sql::lexer::{Lexer, Token, TokenKind};
use crate::sql::shapes::{self, at};

/// Table functions that change nothing, run no SQL from a string, and show nothing of other sessions.
const HARMLESS_FUNCTIONS: &str = "duckdb_columns duckdb_constraints duckdb_coordinate_systems duckdb_databases \
    duckdb_dependencies duckdb_extensions duckdb_functions duckdb_indexes duckdb_keywords duckdb_memory duckdb_optimizers \
    duckdb_prepared_statements duckdb_schemas duckdb_sequences duckdb_settings duckdb_table_sample duckdb_tables \
    duckdb_triggers duckdb_types duckdb_variables duckdb_views generate_series glob icu_calendar_names json_each json_tree \
    parquet_bloom_probe parquet_file_metadata parquet_full_metadata parquet_kv_metadata parquet_metadata parquet_scan \
    parquet_schema pg_timezone_names pragma_collations pragma_database_size pragma_platform pragma_show \
    pragma_storage_info pragma_table_info pragma_version range read_blob read_csv read_csv_auto read_json read_json_auto \
    read_json_objects read_json_objects_auto read_ndjson read_ndjson_auto read_ndjson_objects read_parquet read_text \
    remote_query remote_table repeat repeat_row sniff_csv summary test_all_types test_vector_types unnest delta_scan \
    iceberg_scan read_avro read_xlsx";

const HARMLESS_PRAGMAS: &[&str] = &[
    "collations",
    "database_list",
    "database_size",
    "functions",
    "platform",
    "show",
    "show_databases",
    "show_tables",
    "show_tables_expanded",
    "storage_info",
    "table_info",
    "version",
];

pub const PRINTS_PROGRESS: &str = "enable_progress_bar_print";

pub struct Gate {
    /// The table functions that only an admin may name, in lower case.
    restricted: HashSet<String>,
    has_weak_cipher: bool,
}

impl Gate {
    pub fn new(table_functions: Vec<String>, allowed: &[String], has_weak_cipher: bool) -> Self {
        let mut restricted: HashSet<_> = table_functions.iter().map(|name| name.to_lowercase()).collect();
        // It is a scalar function, but binds any SQL that it is given.
        restricted.insert("json_serialize_plan".into());
        for name in HARMLESS_FUNCTIONS.split_whitespace().chain(allowed.iter().map(String::as_str)) {
            restricted.remove(&name.to_lowercase());
        }
        Self { restricted, has_weak_cipher }
    }

    pub fn check(&self, connection: &Connection, statement: &Statement, role: Role) -> Result<()> {
        let kind = statement.get_type()?;
        if kind == Type::Transaction {
            return Err(Error::Unsupported("BEGIN, COMMIT and ROLLBACK must stand alone".into()));
        }
        if matches!(kind, Type::Attach | Type::Copy | Type::Export) {
            check_cipher(statement.get_text()?, self.has_weak_cipher)?;
        }
        if role == Role::Admin && !matches!(kind, Type::Explain | Type::Prepare) {
            return Ok(());
        }
        let text = statement.get_text()?;
        let tokens = tokenize(connection, text)?;
        if let Some(inner) = shapes::wrapped_statement(&tokens).and_then(|inner| tokens.get(inner)) {
            if inner.is_any(&["EXPLAIN", "PREPARE"]) {
                return Err(Error::Unsupported("EXPLAIN and PREPARE cannot be nested".into()));
            }
            return self.check(connection, &text[inner.start..].into_statement(connection)?, role);
        }
        let (needed, action) = needs(connection, kind, &tokens);
        if role < needed {
            return Err(denied(action, needed));
        }
        if (0..tokens.len()).any(|index| copies_to_file(&tokens, index)) {
            return Err(denied("writing a file", Role::Admin));
        }
        shapes::calls(&tokens).try_for_each(|index| self.check_call(&tokens, index))
    }

    fn check_call(&self, tokens: &[Token], index: usize) -> Result<()> {
        // Escapes, and strings that continue one another, could spell any name.
        let is_assembled = tokens[index].kind != TokenKind::Word
            && index.checked_sub(1).map(|before| &tokens[before]).is_some_and(|before| {
                before.kind == TokenKind::Text
                    || before.is("UESCAPE")
                    || (before.is("&") && before.end() == tokens[index].start)
            });
        match tokens[index].name().filter(|_| !is_assembled) {
            Some(name) if !self.restricted.contains(&name.to_lowercase()) => Ok(()),
            Some(name) => {
                Err(denied(&format!("the table function {name}, which is not in allowed_functions,"), Role::Admin))
            }
            None => Err(denied("a function's name with escapes in it", Role::Admin)),
        }
    }
}

/// The engine's built-in cipher draws on a weak generator. That will do for spill files, but not for files that last.
pub fn check_cipher(sql: &str, has_weak_cipher: bool) -> Result<()> {
    let encrypts = |token: Token| {
        token.name().is_some_and(|name| ["encryption_key", "encryption_config"].contains(&&*name.to_lowercase()))
    };
    if has_weak_cipher && Lexer::new(sql, Dialect::Duckdb).any(encrypts) {
        return Err(Error::Unsupported("encrypted files need \"httpfs\" among the backend's extensions".into()));
    }
    Ok(())
}

fn denied(action: &str, needed: Role) -> Error {
    Error::Denied(format!("{action} needs the {needed} role"))
}

/// The lowest role for a statement. Readers may try changes: their read-only transaction allows only temporary ones.
fn needs(connection: &Connection, kind: Type, tokens: &[Token]) -> (Role, &'static str) {
    let pragma_is_harmless =
        || tokens.get(1).and_then(Token::name).is_some_and(|name| HARMLESS_PRAGMAS.contains(&&*name.to_lowercase()));
    match kind {
        Type::Create | Type::Drop if names_secret(tokens) => (Role::Admin, "changing a secret"),
        Type::Alter if at(tokens, 1, &["DATABASE"]) => (Role::Admin, "changing an attached database"),
        // The lock leaves it open so that the gateway can turn it off.
        Type::Set if tokens.iter().filter_map(Token::name).any(|name| name.eq_ignore_ascii_case(PRINTS_PROGRESS)) => {
            (Role::Admin, "printing to the gateway's output")
        }
        Type::Set if !sets_own_session(connection, tokens) => {
            (Role::Admin, "a setting that other sessions feel (try SET SESSION)")
        }
        Type::Pragma if !pragma_is_harmless() => (Role::Admin, "this PRAGMA"),
        Type::Call if !at(tokens, 0, &["CALL"]) => (Role::Admin, "a checkpoint"),
        Type::Multi
            if !(at(tokens, 0, shapes::QUERY_STARTS)
                || at(tokens, 0, &["CREATE", "INSERT", "ALTER", "UPDATE", "DELETE"])) =>
        {
            (Role::Admin, "this statement")
        }
        Type::Analyze | Type::Vacuum => (Role::Writer, "VACUUM or ANALYZE"),
        Type::Select
        | Type::Insert
        | Type::Update
        | Type::Delete
        | Type::MergeInto
        | Type::Copy
        | Type::Create
        | Type::CreateFunc
        | Type::Alter
        | Type::Drop
        | Type::Execute
        | Type::Set
        | Type::VariableSet
        | Type::Pragma
        | Type::Call
        | Type::Multi => (Role::Reader, "this statement"),
        Type::Attach | Type::Detach => (Role::Admin, "attaching or detaching a database"),
        _ => (Role::Admin, "this statement"),
    }
}

fn names_secret(tokens: &[Token]) -> bool {
    let modifiers = ["CREATE", "DROP", "OR", "REPLACE", "TEMP", "TEMPORARY", "PERSISTENT", "LOCAL", "GLOBAL"];
    tokens.iter().find(|token| !token.is_any(&modifiers)).is_some_and(|object| object.is("SECRET"))
}

fn sets_own_session(connection: &Connection, tokens: &[Token]) -> bool {
    if at(tokens, 0, &["USE"]) || at(tokens, 1, &["SESSION", "LOCAL", "VARIABLE", "TIME"]) {
        return true;
    }
    let scope = |name: &str| connection.config()?.get_by_name(name)?.default_scope();
    // An unknown name is left for the engine to refuse.
    let name = tokens.get(1).filter(|name| !name.is("GLOBAL")).and_then(Token::name);
    name.is_some_and(|name| !matches!(scope(&name), Ok(SettingScope::Global)))
}

/// Finds any `COPY` statement but a plain load. The only one that can be nested, as the body of a `WITH`, writes a file.
fn copies_to_file(tokens: &[Token], index: usize) -> bool {
    if !tokens[index].is("COPY") {
        return false;
    }
    if index > 0 {
        return index > 1 && tokens[index - 1].is("(") && tokens[index - 2].is_any(&["AS", "MATERIALIZED"]) && {
            // `GENERATED ALWAYS AS (copy + 1)` is an expression.
            tokens[index..shapes::after_group(tokens, index - 1)].iter().any(|token| token.is("TO"))
        };
    }
    let after_table = shapes::after_name(tokens, 1);
    let direction =
        if at(tokens, after_table, &["("]) { shapes::after_group(tokens, after_table) } else { after_table };
    at(tokens, 1, &["("]) || !at(tokens, direction, &["FROM"])
}

fn tokenize<'a>(connection: &Connection, text: &'a str) -> Result<Vec<Token<'a>>> {
    let mut tokens = Vec::new();
    for token in SqlTokenIterator::new(connection, text)? {
        let token = token?;
        let lexeme = token.lexeme(text).ok_or_else(|| Error::Internal("a token lies outside its SQL".into()))?;
        let kind = match token.token_type {
            TokenType::Comment | TokenType::Terminator => continue,
            TokenType::Identifier if lexeme.starts_with(['"', '`']) => TokenKind::QuotedName,
            TokenType::Keyword | TokenType::Identifier => TokenKind::Word,
            TokenType::StringLiteral => TokenKind::Text,
            TokenType::NumberLiteral => TokenKind::Number,
            _ => TokenKind::Symbol,
        };
        tokens.push(Token { kind, text: lexeme, start: token.start });
    }
    Ok(tokens)
}
