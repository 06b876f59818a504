//! `flightgate sql`.

mod client;
mod json;
mod prompt;
mod render;
mod shell;

use std::io::{self, IsTerminal};

use anyhow::{Context, Result, bail};
use clap::Args;
use client::Client;
use render::Format;
use shell::Shell;
use tokio::signal::unix::{SignalKind, signal};

const ENVIRONMENT: &str = "\
It reads:
  FLIGHTGATE_URL       the Flight SQL address [default: grpc://127.0.0.1:32010]
  FLIGHTGATE_USER      any user's name [default: admin]
  FLIGHTGATE_PASSWORD  that user's password, API key or JWT [default: ask]
  FLIGHTGATE_TLS_*     for grpc+tls://, as `flightgate --help` lists them";

#[derive(Args)]
#[command(after_help = ENVIRONMENT)]
pub struct Sql {
    /// Run this SQL and exit. Without it, SQL comes from standard input or a prompt
    #[arg(long, short, value_name = "SQL", allow_hyphen_values = true)]
    command: Option<String>,
    /// How to print results
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
    /// The backend to use [default: the user's first]
    #[arg(long, value_name = "NAME")]
    backend: Option<String>,
}

impl Sql {
    pub async fn run(self) -> Result<()> {
        let script = match self.command {
            None if !io::stdin().is_terminal() => {
                Some(io::read_to_string(io::stdin()).context("cannot read the script")?)
            }
            command => command,
        };
        let client = Client::log_in(self.backend.as_deref()).await?;
        let outcome = work(&client, self.format, script).await;
        client.close().await;
        outcome
    }
}

/// Signals end this, not the process, so that the session is still closed.
async fn work(client: &Client, format: Format, script: Option<String>) -> Result<()> {
    let (mut terminate, mut hangup) = (signal(SignalKind::terminate())?, signal(SignalKind::hangup())?);
    let work = async {
        let mut shell = Shell::new(client, format).await?;
        match script {
            Some(script) => shell.run(&script).await,
            None => prompt::converse(shell).await,
        }
    };
    tokio::select! {
        outcome = work => outcome,
        _ = terminate.recv() => bail!("ended by SIGTERM"),
        _ = hangup.recv() => bail!("the terminal has gone"),
    }
}
