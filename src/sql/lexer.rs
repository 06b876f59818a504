//! Splits SQL into tokens that borrow from it.
//!
//! It never fails: an unterminated string is still a string, so that even bad SQL can be redacted for the log.

use std::borrow::Cow;

use super::Dialect;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenKind {
    /// A keyword or a bare name.
    Word,
    QuotedName,
    /// A string literal, with its prefix and quotes.
    Text,
    Number,
    Parameter,
    Symbol,
}

#[derive(Clone, Copy, Debug)]
pub struct Token<'a> {
    pub kind: TokenKind,
    pub text: &'a str,
    pub start: usize,
}

impl<'a> Token<'a> {
    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }

    /// Whether this is the given keyword or symbol. A quoted token never is, since its text has the quotes.
    pub fn is(&self, text: &str) -> bool {
        self.text.eq_ignore_ascii_case(text)
    }

    pub fn is_any(&self, texts: &[&str]) -> bool {
        texts.iter().any(|text| self.is(text))
    }

    /// Strings count, because some engines take one in place of a name.
    pub fn can_be_name(&self) -> bool {
        matches!(self.kind, TokenKind::Word | TokenKind::QuotedName | TokenKind::Text)
    }

    /// The name that this token spells. There is none for a string with a prefix or dollar quotes.
    pub fn name(&self) -> Option<Cow<'a, str>> {
        if self.kind == TokenKind::Word {
            return Some(self.text.into());
        }
        let quote = ["\"", "`", "'"].into_iter().find(|quote| self.text.starts_with(quote))?;
        Some(self.text[1..].strip_suffix(quote)?.replace(&quote.repeat(2), quote).into())
    }
}

/// White space, with the invisible characters that editors add and DuckDB skips.
pub fn is_space(character: char) -> bool {
    character.is_whitespace() || matches!(character, '\u{200B}' | '\u{2060}' | '\u{FEFF}')
}

fn is_word(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_' || !(character.is_ascii() || is_space(character))
}

/// Yields every token but comments.
pub struct Lexer<'a> {
    sql: &'a str,
    position: usize,
    dialect: Dialect,
    /// Inside `/*! … */`, which MySQL runs.
    in_live_comment: bool,
}

impl<'a> Lexer<'a> {
    pub fn new(sql: &'a str, dialect: Dialect) -> Self {
        Self { sql, position: 0, dialect, in_live_comment: false }
    }

    /// The length of the white space or comment that `rest` starts with.
    fn blank(&mut self, rest: &str) -> usize {
        let mysql = self.dialect == Dialect::Mysql;
        let line_ends: &[char] = if mysql || self.dialect == Dialect::Sqlite { &['\n'] } else { &['\n', '\r'] };
        let line = || rest.find(line_ends).unwrap_or(rest.len());
        match rest.as_bytes() {
            [b'-', b'-', next @ ..] if !mysql || next.first().is_some_and(|byte| *byte <= b' ') => line(),
            [b'#', ..] if mysql => line(),
            [b'/', b'*', b'!', ..] if mysql => {
                self.in_live_comment = true;
                3 + run(&rest[3..], |c| c.is_ascii_digit())
            }
            [b'*', b'/', ..] if self.in_live_comment => {
                self.in_live_comment = false;
                2
            }
            [b'/', b'*', ..] => block_comment(rest.as_bytes(), !mysql && self.dialect != Dialect::Sqlite),
            _ => run(rest, is_space),
        }
    }

    fn token(&self, rest: &str, first: char) -> (TokenKind, usize) {
        let dialect = self.dialect;
        let escapes = dialect.has_c_strings();
        match rest.as_bytes() {
            [b'\'', ..] => (TokenKind::Text, quoted(rest, escapes)),
            [b'"', ..] if escapes => (TokenKind::Text, quoted(rest, true)),
            [b'"' | b'`', ..] => (TokenKind::QuotedName, quoted(rest, false)),
            [b'[', ..] if dialect == Dialect::Sqlite => (TokenKind::QuotedName, through(rest, 1, "]")),
            [b'e' | b'E', b'\'', ..] if dialect.has_postgres_strings() => {
                (TokenKind::Text, 1 + quoted(&rest[1..], true))
            }
            [b'r' | b'R', b'\'' | b'"', ..] if dialect == Dialect::Spark => {
                (TokenKind::Text, through(rest, 2, &rest[1..2]))
            }
            [b'x' | b'X' | b'b' | b'B' | b'n' | b'N', b'\'', ..] => (TokenKind::Text, 1 + quoted(&rest[1..], escapes)),
            [b'?', ..] if dialect != Dialect::Postgres => {
                (TokenKind::Parameter, 1 + run(&rest[1..], |c| c.is_ascii_digit()))
            }
            [b'$', b'0'..=b'9', ..] => (TokenKind::Parameter, 1 + run(&rest[1..], |c| c.is_ascii_digit())),
            [b'$', ..] if !escapes => {
                let tag = 1 + run(&rest[1..], is_word);
                if dialect.has_postgres_strings() && rest[tag..].starts_with('$') {
                    (TokenKind::Text, through(rest, tag + 1, &rest[..=tag]))
                } else {
                    (TokenKind::Parameter, tag)
                }
            }
            [b':' | b'@', ..] if dialect == Dialect::Sqlite => (TokenKind::Parameter, 1 + run(&rest[1..], is_word)),
            // MySQL's `0x1F` and `1st` are one token; elsewhere a word may follow a number with no space.
            [b'0'..=b'9', ..] if escapes => (TokenKind::Number, run(rest, |c| is_word(c) || c == '.')),
            [b'0'..=b'9', ..] => (TokenKind::Number, number(rest.as_bytes())),
            _ if is_word(first) => (TokenKind::Word, run(rest, |c| is_word(c) || c == '$')),
            _ => (TokenKind::Symbol, first.len_utf8()),
        }
    }
}

impl<'a> Iterator for Lexer<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        loop {
            let (start, rest) = (self.position, &self.sql[self.position..]);
            let first = rest.chars().next()?;
            match self.blank(rest) {
                0 => {
                    let (kind, length) = self.token(rest, first);
                    self.position += length;
                    return Some(Token { kind, text: &rest[..length], start });
                }
                length => self.position += length,
            }
        }
    }
}

fn run(text: &str, belongs: impl Fn(char) -> bool) -> usize {
    text.find(|character| !belongs(character)).unwrap_or(text.len())
}

fn through(text: &str, from: usize, closer: &str) -> usize {
    text[from..].find(closer).map_or(text.len(), |found| from + found + closer.len())
}

fn number(bytes: &[u8]) -> usize {
    let mut at = 0;
    loop {
        at += match &bytes[at..] {
            [b'0'..=b'9' | b'.', ..] => 1,
            [b'e' | b'E' | b'_', b'0'..=b'9', ..] => 2,
            [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => 3,
            _ => return at,
        };
    }
}

fn quoted(text: &str, escapes: bool) -> usize {
    let bytes = text.as_bytes();
    let (quote, mut at) = (bytes[0], 1);
    while at < bytes.len() {
        at += match bytes[at] {
            b'\\' if escapes => 2,
            byte if byte != quote => 1,
            _ if bytes.get(at + 1) == Some(&quote) => 2,
            _ => return at + 1,
        };
    }
    bytes.len()
}

fn block_comment(bytes: &[u8], nests: bool) -> usize {
    let (mut depth, mut at) = (1, 2);
    while depth > 0 && at < bytes.len() {
        let (change, step) = match &bytes[at..] {
            [b'/', b'*', ..] if nests => (1, 2),
            [b'*', b'/', ..] => (-1, 2),
            _ => (0, 1),
        };
        depth += change;
        at += step;
    }
    at
}
