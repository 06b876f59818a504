//! What the gateway says about itself. Every event passes through here, and no secret does.

use std::io::IsTerminal;
use std::net::SocketAddr;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, fmt};

use crate::auth::User;
use crate::config::{Log, LogFormat, LogLevel};
use crate::error::Error;
use crate::session::{Ending, Session};
use crate::statement::Running;

/// Sends the log to standard error.
pub fn start_logging(config: &Log) {
    let level = match config.level {
        LogLevel::Error => LevelFilter::ERROR,
        LogLevel::Warn => LevelFilter::WARN,
        LogLevel::Info => LevelFilter::INFO,
        LogLevel::Debug => LevelFilter::DEBUG,
    };
    let layer = fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    let layer = match config.format {
        LogFormat::Text => layer.with_ansi(std::io::stderr().is_terminal()).boxed(),
        LogFormat::Json => layer.json().flatten_event(true).boxed(),
    };
    // Libraries log headers, so only the gateway's own events are written.
    tracing_subscriber::registry().with(Targets::new().with_target("flightgate", level)).with(layer).init();
}

#[derive(Default)]
pub struct Telemetry {}

impl Telemetry {
    pub fn session_opened(&self, session: &Session) {
        let access = session.access();
        tracing::info!(
            session = session.id.0,
            token_id = session.token.masked(),
            user = access.user.name,
            backend = access.backend.name,
            protocol = session.protocol.as_str(),
            host = %session.host,
            client = &*session.client,
            "session opened"
        );
    }

    pub fn session_refused(&self, user: Option<&str>, host: SocketAddr, error: &Error) {
        tracing::info!(user, %host, reason = error.to_string(), "session refused");
    }

    pub fn session_ended(&self, session: &Session, ending: &Ending) {
        tracing::info!(
            session = session.id.0,
            token_id = session.token.masked(),
            user = session.access().user.name,
            ending = ending.label(),
            reason = ending.to_string(),
            "session ended"
        );
    }

    /// An engine's error text can quote data, so only its kind is recorded.
    pub fn statement_ended(&self, session: &Session, statement: &Running, error: Option<&Error>) {
        tracing::debug!(
            session = session.id.0,
            sql = statement.subject.redacted(),
            outcome = error.map_or("ok", Error::label),
            rows = statement.rows(),
            bytes = statement.bytes(),
            seconds = statement.started.elapsed().as_secs_f64(),
            "statement ended"
        );
    }

    pub fn admin_action(&self, by: &User, action: &str) {
        tracing::info!(user = by.name, action, "admin action");
    }
}
