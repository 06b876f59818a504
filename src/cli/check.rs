//! `flightgate check`.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use clap::Args;
use futures::future::join_all;
use tokio_util::task::TaskTracker;

use super::{ConfigPath, output};
use crate::backend::{Backend, rehearse_all};
use crate::config::{Account, BackendConfig, Config};
use crate::gauge::Held;
use crate::telemetry::Log;

#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    path: ConfigPath,
    /// Also log in to each upstream backend, with each account that serves a user
    #[arg(long)]
    connect: bool,
}

impl Check {
    pub async fn run(self) -> Result<()> {
        let file = &self.path.config;
        let config = Config::load(file)?;
        // Without extensions, since loading one may mean downloading it.
        rehearse_all(&config.backends, &BTreeMap::new(), false).await?;
        let (backends, users) = (config.backends.len(), config.users.len());
        output::line(format!("{} is valid. Backends: {backends}. Users: {users}.", file.display()))?;
        if !self.connect {
            return Ok(());
        }
        // The causes that clients are not told go to the log.
        let log = Log::start(&config.log);
        let tasks = TaskTracker::new();
        let tries = config.backends.iter().map(|(name, backend)| try_backend(&config, name, backend, &tasks));
        let outcomes = join_all(tries).await.into_iter().flatten();
        tasks.close();
        tasks.wait().await;
        log.flush();
        let mut failures = 0;
        for (key, outcome) in outcomes {
            failures += usize::from(outcome.is_err());
            output::line(format!("{key}: {}", outcome.unwrap_or_else(|error| format!("FAILED: {error:#}"))))?;
        }
        ensure!(failures == 0, "{failures} of the logins failed");
        Ok(())
    }
}

/// Returns the key of each account that was tried, and what answered.
async fn try_backend(
    config: &Config,
    name: &str,
    settings: &BackendConfig,
    tasks: &TaskTracker,
) -> Vec<(String, Result<String>)> {
    let key = format!("backends.{name}");
    // A running gateway has the embedded engine's file locked.
    if settings.upstream.is_none() {
        return vec![(key, Ok("embedded, so not opened".into()))];
    }
    if settings.is_passthrough() {
        return vec![(key, Ok("passthrough, so there is no login to try".into()))];
    }
    let backend = match Backend::open(name, settings, None, &Held::default(), tasks).await {
        Ok(backend) => backend,
        Err(error) => return vec![(key, Err(error))],
    };
    let mut outcomes = Vec::new();
    for (suffix, account) in settings.accounts() {
        if config.is_used(name, account) {
            outcomes.push((format!("{key}{suffix}"), log_in(&backend, account).await));
        }
    }
    outcomes
}

async fn log_in(backend: &Backend, account: &Account) -> Result<String> {
    backend.leases.log_in(account).await?.close().await;
    let server = backend.leases.facts().map(|facts| format!("{} {}", facts.name, facts.version)).unwrap_or_default();
    Ok(format!("ok ({})", server.trim_end()))
}
