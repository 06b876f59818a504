//! Takes out of a statement whatever can hold a secret. It reads tokens alone, so bad SQL is redacted too.

use super::lexer::{Token, TokenKind};
use super::{Kind, LONGEST_SHOWN, Statement};

/// After one of these, `secret` or `password` is the name of a table or a column.
const DATA_WORDS: &[&str] = &["TABLE", "VIEW", "INDEX", "COLUMN", "SELECT", "COPY"];
const OPTION_LISTS: &[&str] = &["OPTIONS", "CREDENTIALS", "PROPERTIES"];

impl Statement {
    /// The text without its comments, and with `?` for each string literal, and for a credential however it is quoted.
    /// It stops where nothing would show it.
    pub fn redacted(&self) -> String {
        let mut text = String::new();
        let mut reader = Reader { place: Place::Plain, is_about_data: self.kind != Kind::Other, is_setting: false };
        let (mut last, mut was_hidden) = (None::<Token>, false);
        for token in self.tokens() {
            let is_hidden = reader.hides(&token, last.as_ref());
            if !(is_hidden && was_hidden) {
                if last.is_some_and(|last| last.end() < token.start) {
                    // In MySQL, a space would turn two minus signs into a comment.
                    text.push_str(if text.ends_with("--") { "/**/" } else { " " });
                }
                text.push_str(if is_hidden || token.kind == TokenKind::Text { "?" } else { token.text });
            }
            (last, was_hidden) = (Some(token), is_hidden);
            if text.len() > LONGEST_SHOWN {
                break;
            }
        }
        text
    }
}

struct Reader {
    place: Place,
    is_about_data: bool,
    is_setting: bool,
}

enum Place {
    Plain,
    /// In a statement with a list of `(name value, …)`, and this many brackets deep.
    Options(usize),
    /// Past a word that brings in a credential. Engines differ on where that ends, so the rest is hidden.
    Credential,
}

impl Reader {
    fn hides(&mut self, token: &Token, last: Option<&Token>) -> bool {
        let follows = |texts| last.is_some_and(|last| last.is_any(texts));
        match &mut self.place {
            Place::Credential => !(token.is("BY") && follows(&["IDENTIFIED"])),
            Place::Options(depth) => {
                let before = *depth;
                *depth += usize::from(token.is_any(&["(", "[", "{"]));
                *depth = depth.saturating_sub(token.is_any(&[")", "]", "}"]).into());
                let is_name = token.kind == TokenKind::Word && follows(&["(", ","]);
                match before.min(*depth) {
                    0 => follows(&["PASSWORD"]) || (token.kind == TokenKind::QuotedName && !follows(&["AS", "SECRET"])),
                    _ => !(before == 1 && (is_name || token.is(","))),
                }
            }
            Place::Plain => {
                self.is_about_data |= token.is_any(DATA_WORDS);
                self.is_setting |= last.is_none() && token.is_any(&["SET", "PRAGMA", "CALL"]);
                if token.is("(") && follows(OPTION_LISTS) {
                    self.place = Place::Options(1);
                } else if !self.is_about_data && token.is_any(&["SECRET", "ATTACH", "CONNECT"]) {
                    self.place = Place::Options(0);
                } else if !self.is_about_data && self.brings_credential(token) {
                    self.place = Place::Credential;
                }
                token.kind == TokenKind::QuotedName && follows(&["PASSWORD"])
            }
        }
    }

    fn brings_credential(&self, token: &Token) -> bool {
        let name = token.name().unwrap_or_default().to_ascii_lowercase();
        token.is("IDENTIFIED")
            || name.ends_with("password")
            || (self.is_setting
                && ["key", "secret", "token", "connection_string"].iter().any(|end| name.ends_with(end)))
    }
}
