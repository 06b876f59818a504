//! Changes the configuration while the gateway serves.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, ensure};

use super::Gateway;
use crate::config::Config;
use crate::directory::Directory;
use crate::error::{Error, Result};
use crate::telemetry::Audit;

pub struct Reloaded {
    /// The configuration file that was read.
    pub file: PathBuf,
    /// The changed settings that keep their old values.
    pub needs_restart: Vec<&'static str>,
    /// Database files that did not exist before.
    pub created: Vec<PathBuf>,
}

impl Gateway {
    /// Reads the file again, and puts all of it in force or none. It must be run to its end.
    pub async fn reload(&self) -> Result<Reloaded> {
        let outcome = self.reload_alone().await.map_err(|cause| format!("{cause:#}"));
        self.telemetry.reloaded(outcome.as_ref().map(|done| done.needs_restart.as_slice()).map_err(String::as_str));
        outcome.map_err(|cause| Error::Invalid(format!("the old configuration stays in force: {cause}")))
    }

    async fn reload_alone(&self) -> anyhow::Result<Reloaded> {
        let _alone = self.changing.lock().await;
        ensure!(!self.phases.is_draining(), "the gateway is shutting down");
        let old = self.directory();
        let file = old.config.file.clone().context("this gateway was started without a configuration file")?;
        let read = move || anyhow::Ok((Config::load(&file)?, file.canonicalize()?));
        let (mut config, file) = tokio::task::spawn_blocking(read).await??;
        let created =
            config.backends.values().filter_map(|backend| Some(backend.duckdb()?.new_file()?.into())).collect();
        let needs_restart = config.keep_fixed(&old.config);
        let audit_file = Audit::open(&config.log)?;
        let new = Arc::new(Directory::build(config, Some(&old), &self.held, &self.tasks).await?);

        self.telemetry.follow(Some(&old), &new);
        // A login that was checked against the old one is either in the pool by now, or will be checked again.
        self.directory.store(new.clone());
        for session in self.pool.sessions() {
            session.follow(&new);
        }
        self.queue.follow(&new);
        self.auth.disabled.follow(&new.config).await;
        for (name, backend) in &old.backends {
            if !new.backends.get(name).is_some_and(|kept| Arc::ptr_eq(kept, backend)) {
                backend.leases.close_idle(true);
            }
        }
        self.tend_idle_leases();
        crate::backend::close_unused(&old.backends, &new.backends).await;
        self.telemetry.audit.write_to(audit_file).await;
        Ok(Reloaded { file, needs_restart, created })
    }
}
