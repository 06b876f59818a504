//! Any Flight SQL server as a backend.
//!
//! A `Host` carries gRPC calls over connections that sessions share. A `Session` adds one login to them, and makes
//! their failures fit for a client. A `Relay` turns the core's calls into Flight SQL, and fills the server's gaps.

mod call;
mod catalog;
mod host;
mod namespace;
mod relay;
mod result;
mod scrub;
mod session;
mod survey;
mod upload;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use async_trait::async_trait;
use futures::future::join_all;
use host::Host;
use parking_lot::Mutex;
use relay::Relay;
use session::Session;
use survey::Survey;
use tokio::sync::OnceCell;
use tokio_rustls::TlsConnector;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::{Connection, Engine};
use crate::config::{Account, BackendConfig, FlightConfig, Location};
use crate::error::{Error, Result};
use crate::gauge::Gauge;
use crate::sql::Dialect;

const CHECK_EVERY: Duration = Duration::from_secs(2);

pub struct Flight {
    cluster: Arc<Cluster>,
    survey: OnceCell<Arc<Survey>>,
    _checks: AbortOnDropHandle<()>,
}

struct Cluster {
    name: String,
    config: FlightConfig,
    passthrough: bool,
    dialect: Option<Dialect>,
    tls: TlsConnector,
    /// The hosts of `urls`, each with the number of sessions on it.
    fronts: Vec<(Arc<Host>, Gauge)>,
    /// The hosts that endpoints have named.
    workers: Mutex<HashMap<Location, Arc<Host>>>,
    tasks: TaskTracker,
}

impl Flight {
    /// Connects to nothing yet, so that the gateway starts while its upstream is down.
    pub fn open(
        name: &str,
        backend: &BackendConfig,
        config: &FlightConfig,
        tasks: &TaskTracker,
    ) -> anyhow::Result<Self> {
        let tls = host::connector(config.tls_ca.as_deref()).with_context(|| format!("backends.{name}.tls_ca"))?;
        let cluster = Arc::new(Cluster {
            name: name.to_owned(),
            config: config.clone(),
            passthrough: backend.is_passthrough(),
            dialect: backend.upstream.as_ref().and_then(|upstream| upstream.dialect),
            fronts: config.urls.iter().map(|url| (Host::new(url, &tls), Gauge::default())).collect(),
            tls,
            workers: Mutex::default(),
            tasks: tasks.clone(),
        });
        let checks = AbortOnDropHandle::new(tokio::spawn(cluster.clone().keep_checking()));
        Ok(Self { cluster, survey: OnceCell::new(), _checks: checks })
    }
}

#[async_trait]
impl Engine for Flight {
    async fn connect(&self, account: &Account) -> Result<Box<dyn Connection>> {
        let session = self.cluster.log_in(account).await?;
        match self.survey.get_or_try_init(|| async { Survey::take(&session).await.map(Arc::new) }).await {
            Ok(survey) => Ok(Box::new(Relay::new(session, survey.clone()))),
            Err(error) => {
                session.close().await.ok();
                Err(error)
            }
        }
    }

    fn is_healthy(&self) -> Option<bool> {
        Some(self.cluster.fronts.iter().any(|(host, _)| host.is_healthy()))
    }
}

impl Cluster {
    /// Tries the healthy host with the fewest sessions first, and then each of the others.
    async fn log_in(self: &Arc<Self>, account: &Account) -> Result<Arc<Session>> {
        let mut fronts: Vec<_> = self.fronts.iter().collect();
        fronts.sort_by_cached_key(|(host, sessions)| (!host.is_healthy(), sessions.get()));
        let mut outcome = Err(self.unavailable());
        for (host, sessions) in fronts {
            outcome = Session::open(self, host, sessions.add(1), account).await;
            if !matches!(outcome, Err(Error::Unavailable(_))) {
                break;
            }
        }
        outcome
    }

    fn worker(&self, location: &Location) -> Arc<Host> {
        self.workers.lock().entry(location.clone()).or_insert_with(|| Host::new(location, &self.tls)).clone()
    }

    fn unavailable(&self) -> Error {
        Error::Unavailable(format!("the backend {} is unavailable; the gateway's log has the cause", self.name))
    }

    async fn keep_checking(self: Arc<Self>) {
        loop {
            join_all(self.fronts.iter().map(|(host, _)| host.check(&self.name))).await;
            self.workers.lock().retain(|_, host| Arc::strong_count(host) > 1 || host.is_connected());
            tokio::time::sleep(CHECK_EVERY).await;
        }
    }
}
