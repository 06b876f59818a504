//! `flightgate sessions` and `flightgate kill`.

use std::time::Duration;

use anyhow::Result;
use clap::{ArgGroup, Args};

use super::{client, output};
use crate::config::Timeout;
use crate::proto::admin::{CancelStatementRequest, KillSessionsRequest, ListSessionsRequest, Session};

#[derive(Args)]
pub struct List {
    /// Only this user's
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Print JSON, with every field in full
    #[arg(long)]
    json: bool,
}

impl List {
    pub async fn run(self) -> Result<()> {
        let request = ListSessionsRequest { user: self.user, ..ListSessionsRequest::default() };
        let sessions = client::call(async |admin| admin.list_sessions(request).await).await?.sessions;
        if self.json {
            return output::json(&sessions);
        }
        let header = [
            "ID",
            "USER",
            "HOST",
            "PROTOCOL",
            "BACKEND",
            "CONNECTED",
            "COMMAND",
            "TIME",
            "TRANSACTION",
            "SENT",
            "STATEMENT",
        ];
        output::table(&header, sessions.into_iter().map(row))
    }
}

fn row(session: Session) -> [String; 11] {
    let time = |seconds| humantime::format_duration(Duration::from_secs(seconds)).to_string();
    [
        session.id.to_string(),
        session.user,
        session.host,
        session.protocol,
        session.backend,
        output::yes_no(session.connected),
        session.command,
        time(session.time),
        session.transaction_time.map(time).unwrap_or_default(),
        bytesize::ByteSize(session.bytes).to_string(),
        session.info.unwrap_or_default().chars().take(60).collect(),
    ]
}

/// The sessions must match every option that is given.
#[derive(Args)]
#[command(group(ArgGroup::new("which").required(true).multiple(true).args(["id", "user", "disconnected", "idle_for"])))]
pub struct Kill {
    /// A session's id
    id: Option<u32>,
    /// Cancel its statement, and keep the session
    #[arg(long, requires = "id", conflicts_with_all = ["user", "disconnected", "idle_for"])]
    query: bool,
    /// This user's sessions
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// The sessions whose clients have gone
    #[arg(long)]
    disconnected: bool,
    /// The sessions that have been idle this long, such as 1h
    #[arg(long, value_name = "DURATION")]
    idle_for: Option<Timeout>,
}

impl Kill {
    pub async fn run(self) -> Result<()> {
        let Self { id, query, user, disconnected, idle_for } = self;
        if let Some(id) = id.filter(|_| query) {
            let reply = client::call(async |admin| admin.cancel_statement(CancelStatementRequest { id }).await).await?;
            return output::line(match reply.cancelled {
                0 => format!("Session {id} is running no statement."),
                _ => format!("Cancelled the statement of session {id}."),
            });
        }
        let request = KillSessionsRequest { id, user, disconnected, idle_for_seconds: idle_for.map(Timeout::seconds) };
        output::line(match client::call(async |admin| admin.kill_sessions(request).await).await?.ids.as_slice() {
            [] => "No session matches.".into(),
            [id] => format!("Killed session {id}."),
            ids => format!("Killed {} sessions.", ids.len()),
        })
    }
}
