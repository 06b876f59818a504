//! Starts the core and its doors, and stops them.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tonic_health::ServingStatus;
use tonic_health::pb::health_server::HealthServer;
use tonic_health::server::{HealthReporter, HealthService};

use crate::config::Config;
use crate::cores::Cores;
use crate::gateway::Gateway;
use crate::net::Listener;
use crate::telemetry::Log;
use crate::{admin, flight, mysql};

pub const HEALTH_SERVICE: &str = "/grpc.health.v1.Health/";

/// For the last replies to reach clients that read slowly.
const FAREWELL: Duration = Duration::from_secs(3);

pub type Health = HealthServer<HealthService>;

/// Where the doors listen, with the ports that the system chose.
pub struct Addresses {
    pub flight: SocketAddr,
    pub admin: SocketAddr,
    pub mysql: Option<SocketAddr>,
    pub has_tls: bool,
}

/// Serves until the gateway has drained.
pub async fn run(config: Config, ready: impl FnOnce(&Addresses)) -> anyhow::Result<()> {
    // The engine makes its write-ahead log and other files itself, so only this keeps them private.
    // SAFETY: the call takes a number and cannot fail.
    unsafe { libc::umask(0o077) };
    let log = Log::start(&config.log);
    let outcome = serve(config, log.clone(), ready).await;
    log.flush();
    outcome
}

async fn serve(config: Config, log: Log, ready: impl FnOnce(&Addresses)) -> anyhow::Result<()> {
    let mut signals = Signals::listen()?;
    let processors = std::thread::available_parallelism().map_or(1, usize::from);
    crate::net::raise_descriptor_limit(&config.limits, processors);
    let databases = config.backends.values().filter(|backend| backend.duckdb().is_some()).count();
    crate::memory::manage(config.limits.max_memory, databases)?;
    // Operators have a thread of their own, so that neither they nor the clients wait for the other.
    let (clients, operators) = (Cores::start(processors)?, Cores::start(1)?);
    let flight = Listener::bind("flight", config.listen.flight, clients)?;
    let admin = Listener::bind("admin", config.listen.admin, operators)?;
    let mysql = config.listen.mysql.map(|address| Listener::bind("mysql", address, clients)).transpose()?;
    let gateway = Gateway::start(config).await?;
    gateway.telemetry.log.get_or_init(|| log);
    let reporter = HealthReporter::new();
    let health = HealthServer::new(HealthService::from_health_reporter(reporter.clone()));
    tracing::info!(flight = %flight.address, admin = %admin.address, version = env!("CARGO_PKG_VERSION"), "serving");
    ready(&Addresses {
        flight: flight.address,
        admin: admin.address,
        mysql: mysql.as_ref().map(|mysql| mysql.address),
        has_tls: gateway.directory().tls.is_some(),
    });

    let mut doors = tokio::task::JoinSet::new();
    let flight = flight::serve(flight, gateway.clone(), health.clone());
    doors.spawn(futures::FutureExt::map(flight, Ok));
    if let Some(mysql) = mysql {
        doors.spawn(futures::FutureExt::map(mysql::serve(mysql, gateway.clone()), Ok));
    }
    doors.spawn(admin::serve(admin, gateway.clone(), health));
    let is_patient = tokio::select! {
        biased;
        () = gateway.phases.draining.cancelled() => true,
        is_patient = signals.until_stop(&gateway) => is_patient,
        Some(failure) = doors.join_next() => return failure?,
    };

    // The doors stay open meanwhile, so that clients are told why they are refused.
    tracing::info!("shutting down");
    gateway.start_draining();
    reporter.set_service_status("", ServingStatus::NotServing).await;
    if is_patient {
        // A second SIGTERM does not cut this short: a supervisor may send one after its own `flightgate drain`.
        tokio::select! {
            () = gateway.let_work_finish() => {}
            _ = signals.interrupt.recv() => {}
        }
    }
    gateway.shut_down().await;
    tokio::time::timeout(FAREWELL, doors.join_all()).await.ok();
    gateway.telemetry.audit.flush().await
}

struct Signals {
    terminate: Signal,
    interrupt: Signal,
    hangup: Signal,
}

impl Signals {
    fn listen() -> std::io::Result<Self> {
        // With a handler for this, a write past the limit on file size fails like one to a full disk.
        drop(signal(SignalKind::from_raw(libc::SIGXFSZ))?);
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            hangup: signal(SignalKind::hangup())?,
        })
    }

    /// Reloads on each SIGHUP. Returns whether running work may finish: after SIGTERM it may, after Ctrl-C not.
    async fn until_stop(&mut self, gateway: &Arc<Gateway>) -> bool {
        let is_patient = loop {
            tokio::select! {
                _ = self.terminate.recv() => break true,
                _ = self.interrupt.recv() => break false,
                _ = self.hangup.recv() => {}
            }
            let own = gateway.clone();
            gateway
                .tasks
                .spawn(async move { own.telemetry.admin_outcome(None, "reload", own.reload().await.err().as_ref()) });
        };
        gateway.telemetry.admin_outcome(None, if is_patient { "drain" } else { "stop" }, None);
        is_patient
    }
}
