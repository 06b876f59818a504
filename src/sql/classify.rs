//! Decides a statement's kind from its tokens. A doubt never counts as a read, or as harmless.

use super::lexer::{Token, TokenKind};
use super::shapes::{self, QUERY_STARTS, at};
use super::{Dialect, Kind, Residue, Statement, control, harmless};
use crate::error::Result;

const DATA_CHANGES: &[&str] = &["INSERT", "UPDATE", "DELETE", "MERGE", "REPLACE", "TRUNCATE"];
const DEFINITIONS: &[&str] = &["CREATE", "ALTER", "DROP", "COMMENT", "GRANT", "REVOKE"];
const SETTINGS: &[&str] = &["SET", "RESET", "USE", "PREPARE"];
const CHORES: &[&str] = &[
    "ATTACH",
    "DETACH",
    "CHECKPOINT",
    "FORCE",
    "VACUUM",
    "INSTALL",
    "LOAD",
    "DEALLOCATE",
    "SAVEPOINT",
    "RELEASE",
    "ROLLBACK",
];

pub fn statement(text: &str, tokens: &[Token], dialect: Dialect) -> Result<Statement> {
    let (kind, returns_rows, residue) = if let Some(control) = control::parse(tokens)? {
        let returns_rows = control.returns_rows();
        (Kind::Control(control), returns_rows, Residue::None)
    } else if let Some(transaction) = control::parse_transaction(tokens)? {
        (Kind::Transaction(transaction), false, Residue::None)
    } else {
        let kind = kind(tokens);
        let residue = residue(tokens, &kind);
        (kind, returns_rows(tokens, dialect), residue)
    };
    // The placeholders of an SQL `PREPARE` belong to its `EXECUTE`.
    let has_parameters = !tokens[0].is("PREPARE") && tokens.iter().any(|token| token.kind == TokenKind::Parameter);
    Ok(Statement { text: text.to_owned(), dialect, kind, returns_rows, has_parameters, residue })
}

fn kind(tokens: &[Token]) -> Kind {
    let explained = shapes::wrapped_statement(tokens).filter(|_| tokens[0].is("EXPLAIN"));
    let body = tokens.get(explained.unwrap_or(0)..).unwrap_or_default();
    if at(body, 0, DATA_CHANGES) {
        Kind::DataChange
    } else if !at(body, 0, QUERY_STARTS) {
        Kind::Other
    } else if (0..body.len()).any(|index| changes_something(body, index)) {
        Kind::DataChange
    } else {
        Kind::Read
    }
}

/// Finds a write inside a query: `WITH x AS (DELETE …)`, `SELECT … INTO`, `FOR UPDATE` or `nextval(…)`.
fn changes_something(tokens: &[Token], index: usize) -> bool {
    let token = &tokens[index];
    let is_call = at(tokens, index + 1, &["("]);
    let after = |texts| index > 0 && at(tokens, index - 1, texts);
    let has_target = tokens.get(index + 1).is_some_and(|next| next.can_be_name() && !next.is_any(&["AS", "FROM"]));
    token.is("INTO")
        || (token.is("DELETE") && at(tokens, index + 1, &["FROM"]) && after(&["(", ")"]))
        || (token.is_any(&["INSERT", "UPDATE", "TRUNCATE", "COPY"]) && has_target && after(&["(", ")"]))
        || (token.is("COPY") && is_call)
        || (token.is("UPDATE") && after(&["FOR"]))
        || (is_call
            && token.name().is_some_and(|name| ["nextval", "setval"].iter().any(|f| name.eq_ignore_ascii_case(f))))
}

fn returns_rows(tokens: &[Token], dialect: Dialect) -> bool {
    let verb = if tokens[0].is("WITH") { verb_after_ctes(tokens) } else { &tokens[0] };
    if verb.is_any(DATA_CHANGES) {
        return tokens.iter().any(|token| token.is("RETURNING"));
    }
    if verb.is("COPY") {
        return tokens.iter().any(|token| token.is_any(&["RETURN_FILES", "RETURN_STATS"]));
    }
    // Spark's `SET` shows settings.
    (dialect == Dialect::Spark && verb.is("SET"))
        || !(verb.is_any(DEFINITIONS) || verb.is_any(SETTINGS) || verb.is_any(CHORES))
}

fn verb_after_ctes<'a>(tokens: &'a [Token<'a>]) -> &'a Token<'a> {
    let mut index = 1;
    while index < tokens.len() {
        let is_group = tokens[index].is("(");
        index = if is_group { shapes::after_group(tokens, index) } else { index + 1 };
        if is_group && index < tokens.len() && !at(tokens, index, &[",", "AS", "USING"]) {
            return &tokens[index];
        }
    }
    &tokens[0]
}

fn residue(tokens: &[Token], kind: &Kind) -> Residue {
    let is_temporary = |index: usize| {
        let token = &tokens[index];
        let is_modifier = index > 0 && at(tokens, index - 1, &["CREATE", "REPLACE", "LOCAL", "GLOBAL", "INTO"]);
        let is_home = tokens[0].is("CREATE") && at(tokens, index + 1, &["."]);
        (is_modifier && token.is_any(&["TEMP", "TEMPORARY"]) && !at(tokens, index + 1, &["(", "VALUES", "SELECT"]))
            || (is_home
                && token.name().is_some_and(|n| n.eq_ignore_ascii_case("temp") || n.eq_ignore_ascii_case("pg_temp")))
    };
    let is_setting = at(tokens, 0, SETTINGS) || (tokens[0].is("PRAGMA") && at(tokens, 2, &["="]));
    if is_setting || (0..tokens.len()).any(is_temporary) {
        return Residue::Certain;
    }
    let is_plain = *kind != Kind::Other || (at(tokens, 0, DEFINITIONS) && !at(tokens, 1, &["SESSION"]));
    // `@` is a MySQL user variable.
    let is_harmless = !tokens.iter().any(|token| token.is("@"))
        && shapes::calls(tokens)
            .all(|index| is_alias(tokens, index) || tokens[index].name().is_some_and(|name| harmless::contains(&name)));
    if is_plain && is_harmless { Residue::None } else { Residue::Possible }
}

/// Matches the `t (a)` of `FROM range(3) t (a)`. Only a few keywords let a call follow a parenthesis.
fn is_alias(tokens: &[Token], name: usize) -> bool {
    let mut depth = 0;
    let open = tokens[..name].iter().rposition(|token| {
        depth += i32::from(token.is(")")) - i32::from(token.is("("));
        depth == 0
    });
    open.is_some_and(|open| open > 0 && open + 1 < name && !at(tokens, open - 1, &["ON", "OPERATOR", "TOP"]))
}
