//! `flightgate reload`, `pause`, `resume`, `drain` and `backup`.

use anyhow::Result;
use bytesize::ByteSize;
use clap::{Args, Subcommand};

use super::{client, output};
use crate::proto::admin::{BackupRequest, DrainRequest, PauseRequest, ReloadRequest, ReloadResponse, ResumeRequest};

#[derive(Subcommand)]
pub enum Operate {
    /// Make the gateway read its configuration file again
    Reload,
    /// Make a backend's new statements wait
    Pause(Backend),
    /// Let a paused backend's statements run
    Resume(Backend),
    /// Let running statements finish, then stop the gateway
    Drain {
        /// Return only when the sessions have ended and the databases are closed
        #[arg(long)]
        wait: bool,
    },
    /// Copy an embedded database while it serves
    Backup(Backend),
}

#[derive(Args)]
pub struct Backend {
    /// The backend's name
    backend: String,
}

impl Operate {
    pub async fn run(self) -> Result<()> {
        output::line(match self {
            Self::Reload => {
                let reply = client::call(async |admin| admin.reload(ReloadRequest {}).await).await?;
                format!("Reloaded {}.{}", reply.file, remarks(&reply))
            }
            Self::Pause(Backend { backend }) => {
                let status = client::call(async |admin| admin.pause(PauseRequest { backend }).await).await?;
                format!(
                    "Paused {}. Statements running: {}. Leases in use: {}.",
                    status.name, status.running, status.leases
                )
            }
            Self::Resume(Backend { backend }) => {
                format!(
                    "Resumed {}.",
                    client::call(async |admin| admin.resume(ResumeRequest { backend }).await).await?.name
                )
            }
            Self::Drain { wait } => {
                client::call(async |admin| admin.drain(DrainRequest { wait }).await).await?;
                if wait { "Drained." } else { "Draining. The gateway exits when its statements have finished." }.into()
            }
            Self::Backup(Backend { backend }) => {
                let backup = client::call(async |admin| admin.backup(BackupRequest { backend }).await).await?;
                format!("Wrote {} ({}).", backup.path, ByteSize(backup.bytes))
            }
        })
    }
}

/// What else an operator must know of a reload. Each remark starts a new line.
pub fn remarks(reply: &ReloadResponse) -> String {
    let created = reply.created_databases.iter().map(|file| format!("\nCreated a new, empty database: {file}"));
    let restart = Some(reply.needs_restart.join(", ")).filter(|settings| !settings.is_empty());
    created.chain(restart.map(|settings| format!("\nThese changes need a restart: {settings}."))).collect()
}
