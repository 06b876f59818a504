//! Starts the core and its doors, and stops them.

use std::net::SocketAddr;

use tokio::signal::unix::{SignalKind, signal};
use tonic_health::pb::health_server::HealthServer;
use tonic_health::server::{HealthReporter, HealthService};

use crate::config::Config;
use crate::gateway::Gateway;
use crate::net::Listener;
use crate::{admin, flight, mysql};

pub const HEALTH_SERVICE: &str = "/grpc.health.v1.Health/";

pub type Health = HealthServer<HealthService>;

/// Where the doors listen, with the ports that the system chose.
pub struct Addresses {
    pub flight: SocketAddr,
    pub admin: SocketAddr,
    pub mysql: Option<SocketAddr>,
    pub has_tls: bool,
}

/// Serves until SIGTERM or SIGINT.
pub async fn run(config: Config, ready: impl FnOnce(&Addresses)) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    crate::net::raise_descriptor_limit(&config.limits);
    let flight = Listener::bind("flight", config.listen.flight)?;
    let admin = Listener::bind("admin", config.listen.admin)?;
    let mysql = config.listen.mysql.map(|address| Listener::bind("mysql", address)).transpose()?;
    let gateway = Gateway::start(config).await?;
    let health = HealthServer::new(HealthService::from_health_reporter(HealthReporter::new()));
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
    tokio::select! {
        Some(failure) = doors.join_next() => failure??,
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    tracing::info!("shutting down");
    // The doors stay open meanwhile, so that clients are told why their statements ended.
    gateway.shut_down().await;
    doors.shutdown().await;
    Ok(())
}
