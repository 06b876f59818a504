//! The audit log: one line of JSON for each login, refusal, statement, ending and admin action.

use std::fs::File;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use anyhow::{Context, ensure};
use serde::{Serialize, Serializer};

use super::outlet::{Outlet, Policy};
use crate::config;

const FLUSH_DEADLINE: Duration = Duration::from_secs(3);

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event<'a> {
    Login {
        session: u32,
        user: &'a str,
        token_id: String,
        backend: &'a str,
        protocol: &'a str,
        host: SocketAddr,
        client: &'a str,
    },
    Refusal {
        user: Option<&'a str>,
        host: SocketAddr,
        kind: &'a str,
        reason: String,
    },
    Statement {
        session: u32,
        user: &'a str,
        backend: &'a str,
        sql: String,
        outcome: &'a str,
        rows: u64,
        bytes: u64,
        seconds: f64,
    },
    Ending {
        session: u32,
        user: &'a str,
        kind: &'a str,
        reason: String,
    },
    /// A signal has no user.
    Admin {
        user: Option<&'a str>,
        action: &'a str,
        outcome: &'a str,
    },
    Lost {
        records: u64,
    },
}

#[derive(Serialize)]
struct Line<'a> {
    #[serde(serialize_with = "rfc3339")]
    time: SystemTime,
    #[serde(flatten)]
    event: Event<'a>,
}

#[derive(Default)]
pub struct Audit {
    is_on: AtomicBool,
    outlet: OnceLock<Arc<Outlet>>,
}

impl Audit {
    /// The step that can fail, apart from the one that takes effect.
    pub fn open(config: &config::Log) -> anyhow::Result<Option<File>> {
        let Some(path) = &config.audit_file else { return Ok(None) };
        let file = File::options().create(true).append(true).open(path);
        file.map(Some).with_context(|| format!("log.audit_file: cannot open {}", path.display()))
    }

    /// On return the previous file is complete, unless it takes no more.
    pub async fn write_to(&self, file: Option<File>) {
        match (self.outlet.get(), file) {
            (None, None) => {}
            (None, Some(file)) => {
                self.outlet.get_or_init(|| Outlet::new(Box::new(file), policy()));
                self.is_on.store(true, Relaxed);
            }
            (Some(outlet), Some(file)) => {
                outlet.redirect(Box::new(file));
                self.is_on.store(true, Relaxed);
            }
            (Some(_), None) => self.is_on.store(false, Relaxed),
        }
        self.flush().await.ok();
    }

    pub fn record<'a>(&self, event: impl FnOnce() -> Event<'a>) {
        if let Some(outlet) = self.outlet.get().filter(|_| self.is_on.load(Relaxed)) {
            outlet.send(&line(event()));
        }
    }

    pub async fn flush(&self) -> anyhow::Result<()> {
        let Some(outlet) = self.outlet.get().cloned() else { return Ok(()) };
        let is_written = tokio::task::spawn_blocking(move || outlet.flush(FLUSH_DEADLINE)).await?;
        ensure!(is_written, "log.audit_file: the last {} bytes of records could not be written", self.health().1);
        Ok(())
    }

    /// Records lost, and bytes that wait to be written.
    pub fn health(&self) -> (u64, u64) {
        self.outlet.get().map_or((0, 0), |outlet| outlet.health())
    }
}

fn policy() -> Policy {
    Policy {
        capacity: 64 << 20,
        pause: Duration::from_millis(20),
        gap: Box::new(|records| line(Event::Lost { records })),
        on_error: |error| tracing::error!(%error, "cannot write the audit log; its records wait in memory"),
    }
}

fn line(event: Event) -> Vec<u8> {
    let mut line = Vec::with_capacity(512);
    serde_json::to_writer(&mut line, &Line { time: SystemTime::now(), event }).expect("an event is plain data");
    line.push(b'\n');
    line
}

fn rfc3339<S: Serializer>(time: &SystemTime, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&humantime::format_rfc3339_micros(*time))
}
