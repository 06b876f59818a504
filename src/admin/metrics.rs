//! `/metrics`. A label's values are constants, or names from the configuration.

use std::sync::Arc;

use axum::extract::State;
use axum::response::IntoResponse;
use http::header::CONTENT_TYPE;
use prometheus_client::encoding::{EncodeMetric, MetricEncoder, text};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::{MetricType, TypedMetric};
use prometheus_client::registry::{Metric, Registry};

use super::describe;
use crate::gateway::Gateway;
use crate::proto::admin::{BackendStatus, Status, UserStatus};
use crate::telemetry::{BackendMeters, Log, Tally};

type Labels = Vec<(&'static str, String)>;

pub async fn metrics(State(gateway): State<Arc<Gateway>>) -> impl IntoResponse {
    let (mut page, status) = (Page(Registry::with_prefix("flightgate")), describe::status(&gateway));
    page.process(&gateway, &status);
    page.sessions(&gateway, &status);
    page.backends(&status.backends);
    page.statements(&gateway);
    let mut body = String::new();
    text::encode(&mut body, &page.0).expect("a string takes any text");
    ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], body)
}

/// The values at one moment.
struct Page(Registry);

impl Page {
    fn process(&mut self, gateway: &Gateway, status: &Status) {
        let telemetry = &gateway.telemetry;
        let totals = telemetry.meters.totals.lock().clone();
        let (audit_lost, audit_waiting) = telemetry.audit.health();
        let log_lost = telemetry.log.get().map_or(0, Log::lines_lost);
        self.gauges("build_info", "The version that runs", [(label("version", &status.version), 1)]);
        self.gauge("uptime_seconds", "Time since the start", status.uptime_seconds as u64);
        self.gauge("ready", "1 until the gateway drains", (!status.draining).into());
        self.counters("reloads", "Reloads", tally(&totals.reloads, "outcome"));
        self.gauge("last_reload_successful", "0 if the latest reload failed", (!totals.last_reload_failed).into());
        self.gauge("audit_backlog_bytes", "Audit records that wait to be written", audit_waiting);
        self.counters("audit_records_lost", "Audit records that were given up", [(Labels::new(), audit_lost)]);
        self.counters("log_lines_lost", "Log lines that were given up", [(Labels::new(), log_lost)]);
    }

    fn sessions(&mut self, gateway: &Gateway, status: &Status) {
        let (totals, held) = (gateway.telemetry.meters.totals.lock().clone(), status.held.unwrap_or_default());
        let open = [("flight", status.flight_sessions), ("mysql", status.sessions - status.flight_sessions)];
        self.gauges("sessions", "Open sessions", open.map(|(protocol, count)| (label("protocol", protocol), count)));
        self.gauge("max_connections", "The limit on sessions", status.max_connections);
        self.gauge("flight_max_connections", "The limit on Flight sessions", status.flight_max_connections);
        self.counters("logins", "Sessions opened", tally(&totals.logins, "protocol"));
        self.counters("refusals", "Logins refused", tally(&totals.refusals, "reason"));
        self.counters("session_endings", "Sessions ended", tally(&totals.endings, "reason"));
        self.gauge("prepared_statements", "Prepared statements held", held.prepared_statements);
        self.gauge("result_memory_bytes", "Results held in memory", held.result_memory);
        self.gauge("result_disk_bytes", "Results set aside on disk", held.result_disk);

        let directory = gateway.directory();
        let users = || status.users.iter().filter(|user| directory.config.users.contains_key(&user.name));
        let each = |value: fn(&UserStatus) -> u64| users().map(move |user| (label("user", &user.name), value(user)));
        self.gauges("user_sessions", "A user's open sessions", each(|user| user.sessions));
        self.gauges("user_disconnected_sessions", "Those whose client has gone", each(|user| user.disconnected));
        self.gauges("user_max_connections", "The limit on a user's sessions", each(|user| user.max_connections));
    }

    fn backends(&mut self, backends: &[BackendStatus]) {
        let each = |value: fn(&BackendStatus) -> u64| {
            backends.iter().map(move |backend| (label("backend", &backend.name), value(backend)))
        };
        self.gauges("backend_up", "0 while a backend cannot be reached", each(|backend| backend.healthy.into()));
        self.gauges("backend_paused", "1 while a backend is paused", each(|backend| backend.paused.into()));
        self.gauges("statements_running", "Statements with a running slot", each(|backend| backend.running));
        self.gauges("statements_queued", "Statements in the queue", each(|backend| backend.queued));
        self.gauges("backend_leases", "Backend sessions in use", each(|backend| backend.leases));
        self.gauges("backend_idle_leases", "Backend sessions kept for a client", each(|backend| backend.idle_leases));
        self.gauges("backend_spares", "Backend sessions opened ahead of need", each(|backend| backend.spares));
        self.gauges("backend_lease_waiters", "Statements that wait for a lease", each(|backend| backend.waiters));
    }

    fn statements(&mut self, gateway: &Gateway) {
        let (directory, meters) = (gateway.directory(), &gateway.telemetry.meters.backends);
        let backends = directory.backends.values();
        let backends: Vec<(Labels, BackendMeters)> = backends
            .filter_map(|backend| Some((label("backend", &backend.name), meters.get(&backend.id)?.clone())))
            .collect();
        let outcomes = backends.iter().flat_map(|(backend, meters)| {
            tally(&meters.outcomes, "outcome").map(|(outcome, count)| ([backend.clone(), outcome].concat(), count))
        });
        self.counters("statements", "Statements ended", outcomes);
        let each =
            |value: fn(&BackendMeters) -> u64| backends.iter().map(move |(name, meters)| (name.clone(), value(meters)));
        self.counters("rows", "Rows returned or changed", each(|meters| meters.work.rows));
        self.counters("result_bytes", "Results sent", each(|meters| meters.work.bytes));
        let durations = backends.into_iter().map(|(name, meters)| (name, meters.durations));
        self.add("statement_duration_seconds", "From a statement's arrival to its last row", durations);
    }

    fn gauge(&mut self, name: &str, help: &str, value: u64) {
        self.gauges(name, help, [(Labels::new(), value)]);
    }

    fn gauges(&mut self, name: &str, help: &str, values: impl IntoIterator<Item = (Labels, u64)>) {
        self.add(name, help, values.into_iter().map(|(labels, value)| (labels, ConstGauge::new(value))));
    }

    fn counters(&mut self, name: &str, help: &str, values: impl IntoIterator<Item = (Labels, u64)>) {
        self.add(name, help, values.into_iter().map(|(labels, value)| (labels, ConstCounter::new(value))));
    }

    fn add<M: Metric + TypedMetric>(&mut self, name: &str, help: &str, series: impl Iterator<Item = (Labels, M)>) {
        self.0.register(name, help, Family(series.collect()));
    }
}

fn label(name: &'static str, value: &str) -> Labels {
    vec![(name, value.to_owned())]
}

fn tally(tally: &Tally, name: &'static str) -> impl Iterator<Item = (Labels, u64)> {
    tally.0.iter().map(move |(value, count)| (label(name, value), *count))
}

#[derive(Debug)]
struct Family<M>(Vec<(Labels, M)>);

impl<M: EncodeMetric + TypedMetric> EncodeMetric for Family<M> {
    fn encode(&self, mut encoder: MetricEncoder) -> std::fmt::Result {
        self.0.iter().try_for_each(|(labels, metric)| metric.encode(encoder.encode_family(labels)?))
    }

    fn metric_type(&self) -> MetricType {
        M::TYPE
    }
}
