//! `flightgate usage`.

use anyhow::Result;
use bytesize::ByteSize;
use clap::Args;

use super::{client, output};
use crate::proto::admin::{self, GetUsageRequest};

#[derive(Args)]
pub struct Usage {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Usage {
    pub async fn run(self) -> Result<()> {
        let users = client::call(async |admin| admin.get_usage(GetUsageRequest {}).await).await?.users;
        if self.json {
            return output::json(&users);
        }
        output::table(
            &["USER", "SESSIONS", "STATEMENTS", "ERRORS", "ROWS", "SENT", "SECONDS"],
            users.into_iter().map(row),
        )
    }
}

fn row(usage: admin::Usage) -> impl Iterator<Item = String> {
    let name = if usage.removed { format!("{} (removed)", usage.user) } else { usage.user };
    let counts = [usage.sessions, usage.statements, usage.errors, usage.rows].map(|count| count.to_string());
    [name].into_iter().chain(counts).chain([ByteSize(usage.bytes).to_string(), format!("{:.3}", usage.seconds)])
}
