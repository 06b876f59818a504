//! Reads SQL by MySQL's lexical rules, and writes the same tokens by the backend's.
//!
//! Clients escape their parameters themselves, for MySQL. So the backend must find a value exactly where MySQL would,
//! and nowhere else. Each literal and quoted name is decoded and quoted afresh, comments are left out, and whatever
//! else could open a string, a name or a comment on the backend is set apart or refused.

use crate::error::{Error, Result};
use crate::sql::lexer::{Lexer, Token, TokenKind};
use crate::sql::{Dialect, Nesting};

/// Stands for each byte that is not UTF-8. As a control character, it is refused outside a literal.
const STAND_IN: char = '\x01';
/// If this is not the last token, a string, a name or a comment was left open.
const TERMINATOR: &str = "\n;";
const UTF8_INTRODUCERS: &[&str] = &["_utf8mb4", "_utf8mb3", "_utf8", "_ascii"];
/// After a literal, each of these shows that it is not a whole pattern, or has its own escape.
const PATTERN_GOES_ON: &[&str] = &["ESCAPE", "COLLATE", "|", ":", "["];

/// SQL as a client sent it.
pub struct Source<'a> {
    bytes: &'a [u8],
    /// What the lexer reads. It has the same offsets as `bytes`.
    text: String,
}

/// How to write a statement.
#[derive(Clone, Copy)]
pub struct Target {
    pub dialect: Dialect,
    /// Whether the client means a name by double quotes.
    pub ansi_quotes: bool,
    /// Whether `?` is a placeholder. In PostgreSQL's own SQL it is an operator.
    pub is_prepared: bool,
}

impl<'a> Source<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        let mut text = String::with_capacity(bytes.len() + TERMINATOR.len());
        for chunk in bytes.utf8_chunks() {
            text.push_str(chunk.valid());
            text.extend(chunk.invalid().iter().map(|_| STAND_IN));
        }
        text.push_str(TERMINATOR);
        Self { bytes, text }
    }

    /// The tokens of each statement. There is at least one.
    pub fn statements(&self) -> Result<Vec<Vec<Token<'_>>>> {
        let (mut statements, mut tokens, mut nesting) = (Vec::new(), Vec::new(), Nesting::default());
        for token in Lexer::new(&self.text, Dialect::Mysql) {
            let is_last = token.end() == self.text.len();
            if !token.is(";") || !(is_last || nesting.is_outside()) {
                nesting.enter(&token, &tokens, Dialect::Mysql);
                tokens.push(token);
                continue;
            }
            statements.extend(Some(std::mem::take(&mut tokens)).filter(|tokens| !tokens.is_empty()));
            if is_last {
                return if statements.is_empty() { Err(invalid("the SQL holds no statement")) } else { Ok(statements) };
            }
        }
        Err(invalid("the SQL ends inside a string, a quoted name or a comment"))
    }

    pub fn rewrite(&self, tokens: &[Token], target: Target) -> Result<String> {
        let dialect = target.dialect;
        let (mut sql, mut placeholders) = (String::new(), 0);
        let (mut rest, mut previous): (_, Option<&Token>) = (tokens, None);
        while let [token, ..] = rest {
            let gap = previous.map_or("", |previous| &self.text[previous.end()..token.start]);
            let mut length = 1;
            if is_quoted_name(token, previous, target) || (token.kind == TokenKind::Word && is_tag(token, dialect)) {
                // Directly after a word or a quote, a quote can mean something else.
                sql.extend((!sql.ends_with(['.', '(']) && !sql.is_empty()).then_some(' '));
                sql.push_str(&dialect.quote_name(&self.name(token)?));
            } else if let Some((literal, count)) = self.literal(rest, target)? {
                let is_pattern = previous.is_some_and(|previous| previous.is_any(&["LIKE", "ILIKE"]))
                    && !rest.get(count).is_some_and(|next| next.is_any(PATTERN_GOES_ON));
                sql.extend([" ", &if is_pattern { with_escape(literal, dialect) } else { literal }]);
                length = count;
            } else {
                check_bare(token, dialect)?;
                // To MySQL `1--1` is arithmetic. To the others it holds a comment.
                let would_join = gap.is_empty() && sql.ends_with('-') && token.is("-");
                sql.push_str(if would_join || !gap.trim_ascii().is_empty() { " " } else { gap });
                if token.is("?") && target.is_prepared && dialect == Dialect::Postgres {
                    placeholders += 1;
                    sql.push_str(&format!(" ${placeholders} "));
                } else {
                    sql.push_str(token.text);
                }
            }
            (previous, rest) = (Some(&rest[length - 1]), &rest[length..]);
        }
        Ok(sql)
    }

    fn bytes_of(&self, token: &Token) -> &[u8] {
        &self.bytes[token.start..token.end()]
    }

    fn name(&self, token: &Token) -> Result<String> {
        // In a name a backslash is no escape, but the lexer took it for one.
        let is_misread = token.kind == TokenKind::Text && token.text.contains('\\');
        match token.name() {
            Some(name) if !is_misread && !name.contains(['\0', STAND_IN]) => Ok(name.into_owned()),
            _ => Err(invalid("a name must be UTF-8 and hold no NUL, and needs backticks if it holds a backslash")),
        }
    }

    /// The literal that `tokens` start with, as the backend writes it, and how many of them it takes.
    fn literal(&self, tokens: &[Token], target: Target) -> Result<Option<(String, usize)>> {
        let is_string =
            |token: &&Token| token.text.starts_with('\'') || (token.text.starts_with('"') && !target.ansi_quotes);
        let introducer = Some(&tokens[0]).filter(|first| first.is("_binary") || first.is_any(UTF8_INTRODUCERS));
        let skipped = usize::from(introducer.is_some());
        let Some((token, after)) = tokens[skipped..].split_first() else { return Ok(None) };
        let hex = |digits: &[u8]| hex::decode(digits).map_err(|_| invalid("a hexadecimal literal is malformed"));
        let (value, is_hex, joined) = match self.bytes_of(token) {
            [b'x' | b'X', b'\'', digits @ .., b'\''] => (hex(digits)?, true, 0),
            [b'0', b'x', digits @ ..] if !digits.is_empty() => {
                (hex(&[&b"0"[..digits.len() % 2], digits].concat())?, true, 0)
            }
            [b'b' | b'B', b'\'', digits @ .., b'\''] | [b'0', b'b', digits @ ..] if introducer.is_none() => {
                let digits = str::from_utf8(digits).ok().filter(|digits| digits.trim_matches(['0', '1']).is_empty());
                return Ok(Some((format!("b'{}'", digits.ok_or_else(|| invalid("a bit literal is malformed"))?), 1)));
            }
            first if is_string(&token) || matches!(first, [b'n' | b'N', b'\'', ..]) => {
                // Strings side by side are one.
                let others: Vec<_> = after.iter().take_while(is_string).map(|next| self.bytes_of(next)).collect();
                ([first].iter().chain(&others).flat_map(|piece| unescape(piece)).collect(), false, others.len())
            }
            _ => return Ok(None),
        };
        let literal = if introducer.map_or(is_hex, |introducer| introducer.is("_binary")) {
            quote_bytes(&value, target.dialect)
        } else {
            let not_text = |_| invalid("a string is not UTF-8; write a binary value as _binary'…' or x'…'");
            quote_string(str::from_utf8(&value).map_err(not_text)?, target.dialect)
        };
        Ok(Some((literal, skipped + 1 + joined)))
    }
}

fn invalid(cause: &str) -> Error {
    Error::Invalid(cause.into())
}

/// MySQL takes a string as an alias, and not every backend does.
fn is_quoted_name(token: &Token, previous: Option<&Token>, target: Target) -> bool {
    let wants_name = target.ansi_quotes || previous.is_some_and(|previous| previous.is_any(&["AS", "."]));
    token.kind == TokenKind::QuotedName || (wants_name && token.text.starts_with('"'))
}

/// DuckDB sees a dollar quote even inside a word, when it looks for Unicode spaces to replace.
fn is_tag(word: &Token, dialect: Dialect) -> bool {
    dialect == Dialect::Duckdb && word.text.contains('$')
}

/// Refuses a token that cannot go to the backend as it is.
fn check_bare(token: &Token, dialect: Dialect) -> Result<()> {
    let opens_quote = token.is("$") || (token.is("[") && dialect == Dialect::Sqlite);
    if opens_quote || token.kind == TokenKind::Text {
        return Err(invalid("at the MySQL door a string is written as '…', and a quoted name as `…`"));
    }
    if token.text.starts_with(char::is_control) {
        return Err(invalid("outside its literals, SQL must be UTF-8 and hold no control character"));
    }
    Ok(())
}

/// The value of a string that is closed, with any prefix and its quotes.
pub fn unescape(string: &[u8]) -> Vec<u8> {
    let [quote, body @ .., _] = &string[usize::from(string[0].is_ascii_alphabetic())..] else { return Vec::new() };
    let (mut value, mut bytes) = (Vec::with_capacity(body.len()), body.iter().copied());
    while let Some(byte) = bytes.next() {
        match (byte == b'\\' || byte == *quote).then(|| bytes.next()).flatten() {
            None => value.push(byte),
            Some(b'0') => value.push(0),
            Some(b'b') => value.push(0x08),
            Some(b'n') => value.push(b'\n'),
            Some(b'r') => value.push(b'\r'),
            Some(b't') => value.push(b'\t'),
            Some(b'Z') => value.push(0x1A),
            // The backslash stays, for LIKE.
            Some(wildcard @ (b'%' | b'_')) => value.extend([byte, wildcard]),
            Some(other) => value.push(other),
        }
    }
    value
}

/// In MySQL's patterns a backslash escapes, unless it is the last character. DuckDB and SQLite have no default escape.
fn with_escape(pattern: String, dialect: Dialect) -> String {
    match pattern.strip_suffix('\'') {
        Some(open) if matches!(dialect, Dialect::Duckdb | Dialect::Sqlite) && open.contains('\\') => {
            let last_backslashes = open.len() - open.trim_end_matches('\\').len();
            format!(r"{open}{}' ESCAPE '\' ", r"\".repeat(last_backslashes % 2))
        }
        _ => pattern,
    }
}

fn quote_bytes(bytes: &[u8], dialect: Dialect) -> String {
    let digits = hex::encode(bytes);
    match dialect {
        // There `x'…'` is a string of bits.
        Dialect::Postgres => format!("pg_catalog.decode('{digits}', 'hex')"),
        _ => format!("x'{digits}'"),
    }
}

/// Engines take their SQL as a C string, which a NUL would end.
fn quote_string(text: &str, dialect: Dialect) -> String {
    let bytes = || quote_bytes(text.as_bytes(), dialect);
    match dialect {
        _ if !text.contains('\0') => dialect.quote_text(text),
        Dialect::Mysql => dialect.quote_text(text).replace('\0', r"\0"),
        Dialect::Spark => dialect.quote_text(text).replace('\0', r"\u0000"),
        Dialect::Duckdb => format!("decode({})", bytes()),
        // PostgreSQL's text cannot hold one, and this has it say so.
        Dialect::Postgres => format!("pg_catalog.convert_from({}, 'UTF8')", bytes()),
        Dialect::Sqlite | Dialect::Unknown => format!("CAST({} AS TEXT)", bytes()),
    }
}
