//! `flightgate reload`, `pause`, `resume`, `drain` and `backup`.

use anyhow::Result;
use bytesize::ByteSize;
use clap::{Args, Subcommand};

use super::{client, output};
use crate::proto::admin::{BackupRequest, DrainRequest, PauseRequest, ReloadRequest, ResumeRequest};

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
                match client::call(async |admin| admin.reload(ReloadRequest {}).await).await?.needs_restart.as_slice() {
                    [] => "Reloaded.".into(),
                    settings => format!("Reloaded. These changes need a restart: {}.", settings.join(", ")),
                }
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
