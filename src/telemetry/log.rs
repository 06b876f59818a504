//! The ordinary log, on standard error.

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, Registry, fmt, reload};

use super::outlet::{Outlet, Policy};
use crate::config::{self, LogFormat, LogLevel};

const FLUSH_DEADLINE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Log {
    outlet: Arc<Outlet>,
    filter: reload::Handle<Targets, Registry>,
}

impl Log {
    pub fn start(config: &config::Log) -> Self {
        let format = config.format;
        let gap = Box::new(move |lost| gap(format, lost).into_bytes());
        let policy = Policy { capacity: 4 << 20, pause: Duration::from_millis(1), gap, on_error: |_| () };
        let outlet = Outlet::new(Box::new(io::stderr()), policy);
        let layer = fmt::layer().with_writer(outlet.clone()).with_target(false).log_internal_errors(false);
        let layer = match format {
            LogFormat::Text => layer.with_ansi(io::stderr().is_terminal()).boxed(),
            LogFormat::Json => layer.json().flatten_event(true).boxed(),
        };
        let (targets, filter) = reload::Layer::new(targets(config.level));
        tracing_subscriber::registry().with(targets).with(layer).init();
        // The usual hook writes to standard error itself, and would block with it.
        std::panic::set_hook(Box::new(|panic| {
            tracing::error!(backtrace = %std::backtrace::Backtrace::capture(), "{panic}");
        }));
        Self { outlet, filter }
    }

    pub fn set_level(&self, level: LogLevel) {
        self.filter.reload(targets(level)).ok();
    }

    pub fn lines_lost(&self) -> u64 {
        self.outlet.health().0
    }

    /// For the last moment of the process. It blocks, briefly.
    pub fn flush(&self) {
        self.outlet.flush(FLUSH_DEADLINE);
    }
}

/// Libraries log headers, so only the gateway's own events are written.
fn targets(level: LogLevel) -> Targets {
    let level = match level {
        LogLevel::Error => LevelFilter::ERROR,
        LogLevel::Warn => LevelFilter::WARN,
        LogLevel::Info => LevelFilter::INFO,
        LogLevel::Debug => LevelFilter::DEBUG,
    };
    Targets::new().with_target("flightgate", level)
}

fn gap(format: LogFormat, lost: u64) -> String {
    let time = humantime::format_rfc3339_micros(SystemTime::now()).to_string();
    let message = format!("{lost} lines were lost here, because the log could not be written");
    match format {
        LogFormat::Text => format!("{time}  WARN {message}\n"),
        LogFormat::Json => format!("{}\n", serde_json::json!({"timestamp": time, "level": "WARN", "message": message})),
    }
}
