//! `flightgate status`.

use anyhow::Result;
use clap::Args;

use super::{client, output};
use crate::proto::admin::{BackendStatus, GetStatusRequest, UserStatus};

#[derive(Args)]
pub struct Status {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Status {
    pub async fn run(self) -> Result<()> {
        let status = client::call(async |admin| admin.get_status(GetStatusRequest {}).await).await?;
        if self.json {
            return output::json(&status);
        }
        output::line(format!(
            "Flightgate {}: {} of {} sessions, {} of {} on Flight.\n",
            status.version,
            status.sessions,
            status.max_connections,
            status.flight_sessions,
            status.flight_max_connections
        ))?;
        output::table(
            &["USER", "SESSIONS", "DISCONNECTED", "LIMIT", "DISABLED"],
            status.users.into_iter().map(user_row),
        )?;
        output::line("")?;
        let header = ["BACKEND", "KIND", "STATE", "RUNNING", "QUEUED", "LEASES", "IDLE", "SPARES", "WAITERS"];
        output::table(&header, status.backends.into_iter().map(backend_row))
    }
}

fn user_row(user: UserStatus) -> impl Iterator<Item = String> {
    [user.name]
        .into_iter()
        .chain([user.sessions, user.disconnected, user.max_connections].map(|count| count.to_string()))
        .chain([output::yes_no(user.disabled)])
}

fn backend_row(backend: BackendStatus) -> impl Iterator<Item = String> {
    let state = match (backend.paused, backend.healthy) {
        (true, _) => "paused",
        (false, true) => "up",
        (false, false) => "down",
    };
    let counts =
        [backend.running, backend.queued, backend.leases, backend.idle_leases, backend.spares, backend.waiters];
    [backend.name, backend.kind, state.into()].into_iter().chain(counts.map(|count| count.to_string()))
}
