//! The statements that the gateway runs itself.

use super::lexer::Token;
use super::shapes::at;
use crate::error::{Error, Result};

#[derive(Clone, Debug, PartialEq)]
pub enum Control {
    ProcessList {
        full: bool,
    },
    Kill {
        id: u64,
        query_only: bool,
    },
    ConnectionId {
        label: String,
    },
    /// `None` is `DEFAULT`.
    SetTimeout {
        name: TimeoutName,
        seconds: Option<f64>,
    },
}

impl Control {
    pub fn returns_rows(&self) -> bool {
        matches!(self, Self::ProcessList { .. } | Self::ConnectionId { .. })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeoutName {
    Wait,
    Query,
}

impl TimeoutName {
    pub const ALL: [Self; 2] = [Self::Wait, Self::Query];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Wait => "wait_timeout",
            Self::Query => "query_timeout",
        }
    }

    pub fn find(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|timeout| name.eq_ignore_ascii_case(timeout.as_str()))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Transaction {
    /// `modes` is in upper case, such as `READ ONLY`, and holds keywords alone.
    Begin {
        modes: String,
    },
    Commit,
    Rollback,
}

pub fn parse(tokens: &[Token]) -> Result<Option<Control>> {
    Ok(match tokens {
        [show, list] if show.is("SHOW") && list.is("PROCESSLIST") => Some(Control::ProcessList { full: false }),
        [show, full, list] if show.is("SHOW") && full.is("FULL") && list.is("PROCESSLIST") => {
            Some(Control::ProcessList { full: true })
        }
        [kill, rest @ ..] if kill.is("KILL") => Some(parse_kill(rest)?),
        [select, name, open, close, alias @ ..]
            if select.is("SELECT") && name.is("CONNECTION_ID") && open.is("(") && close.is(")") =>
        {
            let label = match &alias[usize::from(at(alias, 0, &["AS"]))..] {
                [] => Some("CONNECTION_ID()".into()),
                [alias] => alias.name(),
                _ => None,
            };
            label.map(|label| Control::ConnectionId { label: label.into_owned() })
        }
        [set, rest @ ..] if set.is("SET") => parse_timeout(rest)?,
        _ => None,
    })
}

fn parse_kill(tokens: &[Token]) -> Result<Control> {
    let id = match &tokens[usize::from(at(tokens, 0, &["CONNECTION", "QUERY"]))..] {
        [id] => id.text.parse().ok(),
        _ => None,
    };
    let id = id.ok_or_else(|| Error::Invalid("expected KILL [CONNECTION | QUERY] id, with a session's id".into()))?;
    Ok(Control::Kill { id, query_only: at(tokens, 0, &["QUERY"]) })
}

fn parse_timeout(tokens: &[Token]) -> Result<Option<Control>> {
    let scope = tokens.iter().take_while(|token| token.is_any(&["@", "SESSION", "LOCAL", "GLOBAL", "."])).count();
    let Some(name) = tokens.get(scope).and_then(|token| TimeoutName::find(&token.name()?)) else { return Ok(None) };
    if tokens[..scope].iter().any(|token| token.is("GLOBAL")) {
        return Err(Error::Denied(format!("only the configuration sets {} for every session", name.as_str())));
    }
    let expected = || Error::Invalid(format!("expected SET {} = seconds, or DEFAULT", name.as_str()));
    let seconds = match &tokens[scope + 1..] {
        [equals, value] if equals.is_any(&["=", "TO"]) && value.is("DEFAULT") => None,
        [equals, value] if equals.is_any(&["=", "TO"]) => {
            Some(value.text.trim_matches('\'').parse().map_err(|_| expected())?)
        }
        _ => return Err(expected()),
    };
    Ok(Some(Control::SetTimeout { name, seconds }))
}

pub fn parse_transaction(tokens: &[Token]) -> Result<Option<Transaction>> {
    const MODES: &[&str] = &[
        "READ",
        "ONLY",
        "WRITE",
        "ISOLATION",
        "LEVEL",
        "SERIALIZABLE",
        "REPEATABLE",
        "COMMITTED",
        "UNCOMMITTED",
        "NOT",
        "DEFERRABLE",
        "DEFERRED",
        "IMMEDIATE",
        "EXCLUSIVE",
        ",",
    ];
    if !tokens[0].is_any(&["BEGIN", "START", "COMMIT", "END", "ROLLBACK", "ABORT", "XA", "PREPARE"]) {
        return Ok(None);
    }
    let rest: Vec<_> = tokens[1..].iter().filter(|token| !token.is_any(&["TRANSACTION", "WORK"])).collect();
    let is_begin =
        tokens[0].is("BEGIN") || (tokens[0].is("START") && (rest.is_empty() || at(tokens, 1, &["TRANSACTION"])));
    let transaction = if is_begin {
        let modes = rest.iter().map(|token| token.is_any(MODES).then(|| token.text.to_ascii_uppercase()));
        modes.collect::<Option<Vec<_>>>().map(|modes| Transaction::Begin { modes: modes.join(" ") })
    } else if tokens[0].is_any(&["COMMIT", "END"]) {
        rest.is_empty().then_some(Transaction::Commit)
    } else if tokens[0].is_any(&["ROLLBACK", "ABORT"]) && !rest.first().is_some_and(|next| next.is("TO")) {
        rest.is_empty().then_some(Transaction::Rollback)
    } else if tokens[0].is("XA") || (tokens[0].is("PREPARE") && at(tokens, 1, &["TRANSACTION"])) {
        None
    } else {
        return Ok(None);
    };
    // Any other form would change the backend's transaction unseen.
    let unsupported =
        || Error::Unsupported("of the transaction statements, BEGIN [modes], COMMIT and ROLLBACK work".into());
    transaction.map(Some).ok_or_else(unsupported)
}
