//! MySQL's system variables, as far as clients read and set them.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, StringArray};

use super::catalog::{keep_like, pattern, texts};
use super::query::{self, Outcome};
use super::reply::{Fault, Reply};
use super::rewrite::{Source, unescape};
use super::{Connection, VERSION};
use crate::session::Caller;
use crate::sql::lexer::{Token, TokenKind};
use crate::sql::shapes::at;
use crate::sql::{Dialect, TimeoutName};
use crate::statement::Handle;

/// Setting one of these to another value would change what statements mean, and cannot be done.
const FIXED: &[(&str, &str)] = &[
    ("auto_increment_increment", "1"),
    ("character_set_database", "utf8mb4"),
    ("character_set_server", "utf8mb4"),
    ("collation_database", "utf8mb4_bin"),
    ("collation_server", "utf8mb4_bin"),
    ("init_connect", ""),
    ("license", "Apache-2.0"),
    ("local_infile", "0"),
    ("lower_case_table_names", "0"),
    ("performance_schema", "0"),
    ("socket", ""),
    ("sql_auto_is_null", "0"),
    ("sql_safe_updates", "0"),
    ("system_time_zone", "UTC"),
    ("transaction_read_only", "0"),
    ("version", VERSION),
    ("version_comment", "Flightgate"),
];
const CHARACTER_SETS: &[&str] = &["character_set_client", "character_set_connection", "character_set_results"];
/// MySQL's other names for what `wait_timeout` governs here. Setting one changes nothing.
const IDLE_TIMEOUTS: &[&str] = &["interactive_timeout", "net_read_timeout", "net_write_timeout"];
const OTHERS: &[&str] = &[
    "autocommit",
    "collation_connection",
    "max_allowed_packet",
    "query_timeout",
    "sql_mode",
    "sql_select_limit",
    "time_zone",
    "transaction_isolation",
    "wait_timeout",
];
const FUNCTIONS: &[&str] = &["DATABASE", "SCHEMA", "USER", "CURRENT_USER", "VERSION", "CONNECTION_ID"];
/// These only ask MySQL to behave as other engines do already.
const STANDARD_MODES: &[&str] = &[
    "",
    "NO_AUTO_VALUE_ON_ZERO",
    "NO_ENGINE_SUBSTITUTION",
    "NO_ZERO_DATE",
    "NO_ZERO_IN_DATE",
    "ONLY_FULL_GROUP_BY",
    "PIPES_AS_CONCAT",
    "STRICT_ALL_TABLES",
    "STRICT_TRANS_TABLES",
];
/// Weakest first.
const ISOLATION_LEVELS: [&str; 4] = ["READ-UNCOMMITTED", "READ-COMMITTED", "REPEATABLE-READ", "SERIALIZABLE"];

/// What a connection has set.
#[derive(Default)]
pub struct Variables {
    /// The core's transaction, while autocommit is off.
    manual: Option<Handle>,
    pub ansi_quotes: bool,
    pub select_limit: Option<u64>,
}

impl Variables {
    pub fn autocommit(&self) -> bool {
        self.manual.is_none()
    }
}

/// A statement that reads or sets variables.
pub enum Access<'a> {
    /// Each column's label, and the variable or function that fills it.
    Select(Vec<(String, String)>),
    Show(Option<String>),
    Warnings,
    /// The `SET` token, and each assignment.
    Set(Token<'a>, Vec<&'a [Token<'a>]>),
}

impl<'a> Access<'a> {
    pub fn parse(tokens: &'a [Token<'a>]) -> Option<Self> {
        let (verb, rest) = tokens.split_first()?;
        let items = |list: &'a [Token<'a>]| list.split(|token| token.is(","));
        if verb.is("SELECT") {
            let list = match rest {
                [list @ .., limit, one] if limit.is("LIMIT") && one.is("1") => list,
                list => list,
            };
            return items(list).map(column).collect::<Option<_>>().map(Self::Select);
        }
        if verb.is("SET") {
            let is_known = |name: String| names().chain(["names", "transaction"]).any(|known| known == name);
            let is_ours = items(rest).any(|item| variable(item).is_some_and(|(name, _)| is_known(name)));
            return is_ours.then(|| Self::Set(*verb, items(rest).collect()));
        }
        match &rest[usize::from(at(rest, 0, &["SESSION", "GLOBAL"]))..] {
            [what] if verb.is("SHOW") && what.is("WARNINGS") => Some(Self::Warnings),
            [what, filter @ ..] if verb.is("SHOW") && what.is("VARIABLES") => pattern(filter).map(Self::Show),
            _ => None,
        }
    }
}

fn names() -> impl Iterator<Item = &'static str> {
    FIXED.iter().map(|(name, _)| name).chain(CHARACTER_SETS).chain(IDLE_TIMEOUTS).chain(OTHERS).copied()
}

/// The variable that `tokens` start with, after any `@@` and scope, and the tokens after it.
fn variable<'a>(tokens: &'a [Token<'a>]) -> Option<(String, &'a [Token<'a>])> {
    let tokens = &tokens[if at(tokens, 0, &["@"]) && at(tokens, 1, &["@"]) { 2 } else { 0 }..];
    let scope = tokens.iter().take(2).take_while(|token| token.is_any(&["SESSION", "LOCAL", "GLOBAL", "."])).count();
    let (name, rest) = tokens[scope..].split_first()?;
    let name = name.name().filter(|_| name.kind != TokenKind::Text)?.to_ascii_lowercase();
    Some((name.strip_prefix("tx_").map_or(name.clone(), |old| format!("transaction_{old}")), rest))
}

fn column(item: &[Token]) -> Option<(String, String)> {
    let (name, rest) = match item {
        [name, open, close, rest @ ..] if name.is_any(FUNCTIONS) && open.is("(") && close.is(")") => {
            (format!("{}()", name.text.to_ascii_lowercase()), rest)
        }
        [first, second, ..] if first.is("@") && second.is("@") => variable(item)?,
        _ => return None,
    };
    let label = match &rest[usize::from(at(rest, 0, &["AS"]))..] {
        [] if rest.is_empty() => item.iter().map(|token| token.text).collect(),
        [alias] => alias.name()?.into_owned(),
        _ => return None,
    };
    Some((label, name))
}

/// In some other character sets, a quote or a backslash can be the second half of a character.
pub fn require_utf8(what: &str, name: &str) -> Reply<()> {
    let character_set = name.split('_').next().unwrap_or_default().to_ascii_lowercase();
    if ["utf8mb4", "utf8mb3", "utf8", "ascii", "binary", "default", "null"].contains(&character_set.as_str()) {
        return Ok(());
    }
    Err(Fault::bad_setting(what, name, "this gateway speaks only utf8mb4"))
}

/// A value as one upper-case word, with MySQL's spellings of a flag as 0 and 1.
fn value_of(token: &Token) -> String {
    let text = if token.kind == TokenKind::Text { unescape(token.text.as_bytes()) } else { token.text.into() };
    match String::from_utf8_lossy(&text).to_ascii_uppercase().as_str() {
        "ON" | "TRUE" => "1".into(),
        "OFF" | "FALSE" => "0".into(),
        other => other.into(),
    }
}

/// The level that the backend's transactions have, unless they ask for another.
async fn isolation(caller: &Caller) -> Reply<usize> {
    Ok(match query::dialect(caller).await? {
        Dialect::Sqlite => 3,
        Dialect::Duckdb => 2,
        _ => 1,
    })
}

impl Connection<'_> {
    pub(super) async fn access_variables(
        &mut self,
        caller: &Caller,
        source: &Source<'_>,
        access: Access<'_>,
    ) -> Reply<Outcome> {
        Ok(match access {
            Access::Select(items) => {
                let mut columns = Vec::new();
                for (label, name) in items {
                    let value = self.get(caller, &name).await?;
                    let column: ArrayRef = match value.parse::<i64>() {
                        Ok(number) if name != "database()" && name != "schema()" => {
                            Arc::new(Int64Array::from(vec![number]))
                        }
                        _ => Arc::new(StringArray::from(vec![value])),
                    };
                    columns.push((label, column));
                }
                Outcome::of(caller, "SELECT variables", columns)?
            }
            Access::Show(like) => {
                let mut names = keep_like(names().collect(), |name| name, like.as_deref())?;
                names.sort_unstable();
                let mut values = Vec::new();
                for name in &names {
                    values.push(self.get(caller, name).await?);
                }
                Outcome::of(caller, "SHOW VARIABLES", [("Variable_name", texts(names)), ("Value", texts(values))])?
            }
            Access::Warnings => {
                Outcome::of(caller, "SHOW WARNINGS", ["Level", "Code", "Message"].map(|name| (name, texts([""; 0]))))?
            }
            Access::Set(verb, assignments) => {
                for assignment in assignments {
                    self.assign(caller, source, verb, assignment).await?;
                }
                Outcome::Changed(0)
            }
        })
    }

    async fn get(&self, caller: &Caller, name: &str) -> Reply<String> {
        if let Some((_, value)) = FIXED.iter().find(|(fixed, _)| *fixed == name) {
            return Ok((*value).into());
        }
        if let Some(timeout) = TimeoutName::find(name).or(IDLE_TIMEOUTS.contains(&name).then_some(TimeoutName::Wait)) {
            // Drivers read these into 32 bits.
            return Ok(caller.timeout(timeout).seconds().min(i32::MAX as u64).to_string());
        }
        Ok(match name {
            "database()" | "schema()" => self.database(),
            "user()" | "current_user()" => format!("{}@{}", caller.access().user.name, caller.host.ip()),
            "version()" => VERSION.into(),
            "connection_id()" => caller.id.to_string(),
            "autocommit" => u8::from(self.variables.autocommit()).to_string(),
            "collation_connection" => "utf8mb4_bin".into(),
            "max_allowed_packet" => {
                caller.gateway.directory().config.limits.max_message_size.as_u64().min(1 << 30).to_string()
            }
            "sql_mode" if self.variables.ansi_quotes => "ANSI_QUOTES,STRICT_TRANS_TABLES".into(),
            "sql_mode" => "STRICT_TRANS_TABLES".into(),
            "sql_select_limit" => self.variables.select_limit.unwrap_or(u64::MAX).to_string(),
            "time_zone" => "+00:00".into(),
            "transaction_isolation" => ISOLATION_LEVELS[isolation(caller).await?].into(),
            _ if CHARACTER_SETS.contains(&name) => "utf8mb4".into(),
            _ => return Err(Fault::unknown_variable(name)),
        })
    }

    async fn assign(&mut self, caller: &Caller, source: &Source<'_>, verb: Token<'_>, item: &[Token<'_>]) -> Reply<()> {
        let spelled = |tokens: &[Token], gap| tokens.iter().map(value_of).collect::<Vec<_>>().join(gap);
        let (name, rest) = variable(item).ok_or_else(|| Fault::unknown_variable(&spelled(item, "")))?;
        if TimeoutName::find(&name).is_some() {
            let request = self.request(caller, source, &[&[verb], item].concat(), false).await?;
            return Ok(caller.update(request).await.map(drop)?);
        }
        let refuse = |cause| Err(Fault::bad_setting(&name, &spelled(rest, " "), cause));
        match (name.as_str(), rest) {
            _ if item.iter().any(|token| token.is("GLOBAL")) => refuse("only a session's own value can be set"),
            ("names", [set] | [set, _, _]) => require_utf8("the character set", &value_of(set)),
            ("transaction", [_, _, level @ ..]) if at(rest, 0, &["ISOLATION"]) => {
                self.set(caller, "transaction_isolation", &spelled(level, "-")).await
            }
            ("transaction", _) if spelled(rest, " ") == "READ WRITE" => Ok(()),
            ("transaction", _) => refuse("begin each transaction with its modes, as in START TRANSACTION READ ONLY"),
            (_, [equals, value]) if equals.is("=") => self.set(caller, &name, &value_of(value)).await,
            _ => refuse("expected = and one value"),
        }
    }

    async fn set(&mut self, caller: &Caller, name: &str, value: &str) -> Reply<()> {
        let refuse = |cause: &str| Fault::bad_setting(name, value, cause);
        match (name, value) {
            ("autocommit", "0") if self.variables.autocommit() => {
                self.variables.manual = Some(caller.begin_transaction().await?);
            }
            ("autocommit", "0") => {}
            ("autocommit", "1" | "DEFAULT") => {
                if let Some(transaction) = self.variables.manual.take() {
                    caller.end_transaction(transaction, true).await?;
                }
            }
            ("autocommit", _) => return Err(refuse("expected 0 or 1")),
            ("sql_mode", _) => {
                let modes = || value.split(',').map(str::trim).filter(|_| value != "DEFAULT");
                if let Some(mode) = modes().find(|mode| *mode != "ANSI_QUOTES" && !STANDARD_MODES.contains(mode)) {
                    return Err(refuse(&format!("this gateway has no mode {mode}")));
                }
                self.variables.ansi_quotes = modes().any(|mode| mode == "ANSI_QUOTES");
            }
            ("sql_select_limit", "DEFAULT") => self.variables.select_limit = None,
            ("sql_select_limit", _) => {
                self.variables.select_limit = Some(value.parse().map_err(|_| refuse("expected a number of rows"))?);
            }
            ("time_zone", "UTC" | "SYSTEM") => {}
            ("transaction_isolation", _) if ISOLATION_LEVELS[..=isolation(caller).await?].contains(&value) => {}
            _ if CHARACTER_SETS.contains(&name) || name == "collation_connection" => require_utf8(name, value)?,
            _ if IDLE_TIMEOUTS.contains(&name) => {}
            _ => {
                let current = self.get(caller, name).await?;
                if value != "DEFAULT" && !current.eq_ignore_ascii_case(value) {
                    return Err(refuse(&format!("here it is always {current:?}")));
                }
            }
        }
        Ok(())
    }
}
