//! The counts behind the metrics and `flightgate usage`. They are kept by identity; names come in when they are read.

use std::collections::BTreeMap;

use dashmap::DashMap;
use parking_lot::Mutex;
use prometheus_client::metrics::histogram::Histogram;

use crate::auth::{User, UserId};
use crate::backend::BackendId;

const DURATION_BUCKETS: [f64; 14] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0, 600.0, 3600.0];

/// What some statements came to.
#[derive(Clone, Copy, Default)]
pub struct Work {
    pub statements: u64,
    pub errors: u64,
    pub rows: u64,
    pub bytes: u64,
    pub seconds: f64,
}

impl Work {
    fn add(&mut self, more: Self) {
        self.statements += more.statements;
        self.errors += more.errors;
        self.rows += more.rows;
        self.bytes += more.bytes;
        self.seconds += more.seconds;
    }
}

/// Counts by a label. Labels are constants, so there are only so many.
#[derive(Clone)]
pub struct Tally(pub BTreeMap<&'static str, u64>);

impl Tally {
    /// These labels show from the start, since a rate misses the count with which a series first appears.
    fn of(labels: &[&'static str]) -> Self {
        Self(labels.iter().map(|label| (*label, 0)).collect())
    }

    pub fn count(&mut self, label: &'static str) {
        *self.0.entry(label).or_default() += 1;
    }

    pub fn total(&self) -> u64 {
        self.0.values().sum()
    }
}

#[derive(Clone)]
pub struct Totals {
    pub work: Work,
    pub logins: Tally,
    pub refusals: Tally,
    pub endings: Tally,
    pub reloads: Tally,
    pub last_reload_failed: bool,
}

impl Default for Totals {
    fn default() -> Self {
        Self {
            work: Work::default(),
            logins: Tally::of(&["flight", "mysql"]),
            refusals: Tally::of(&["bad_login", "busy", "denied", "over_quota", "unavailable"]),
            endings: Tally::of(&["closed", "connection_closed", "disconnected_timeout", "killed", "wait_timeout"]),
            reloads: Tally::of(&["failed", "ok"]),
            last_reload_failed: false,
        }
    }
}

#[derive(Clone)]
pub struct BackendMeters {
    pub work: Work,
    pub outcomes: Tally,
    pub durations: Histogram,
}

impl Default for BackendMeters {
    fn default() -> Self {
        let outcomes =
            ["busy", "cancelled", "denied", "internal", "invalid", "ok", "timed_out", "too_large", "unavailable"];
        Self { work: Work::default(), outcomes: Tally::of(&outcomes), durations: Histogram::new(DURATION_BUCKETS) }
    }
}

#[derive(Clone, Default)]
pub struct Usage {
    pub name: String,
    pub is_removed: bool,
    pub sessions: u64,
    pub work: Work,
}

#[derive(Default)]
pub struct Meters {
    pub totals: Mutex<Totals>,
    /// Only the backends in force.
    pub backends: DashMap<BackendId, BackendMeters>,
    users: DashMap<UserId, Usage>,
}

impl Meters {
    pub fn count_statement(&self, user: &User, backend: BackendId, outcome: &'static str, work: Work) {
        self.totals.lock().work.add(work);
        self.change_usage(user, |usage| usage.work.add(work));
        if let Some(mut meters) = self.backends.get_mut(&backend) {
            meters.work.add(work);
            meters.outcomes.count(outcome);
            meters.durations.observe(work.seconds);
        }
    }

    pub fn change_usage(&self, user: &User, change: impl FnOnce(&mut Usage)) {
        change(&mut self.users.entry(user.id).or_insert_with(|| Usage { name: user.name.clone(), ..Usage::default() }));
    }

    /// Of every user who has had a session, by name.
    pub fn usage(&self) -> Vec<Usage> {
        let mut all: Vec<_> = self.users.iter().filter(|usage| usage.sessions > 0).map(|usage| usage.clone()).collect();
        all.sort_by(|one, other| (&one.name, one.is_removed).cmp(&(&other.name, other.is_removed)));
        all
    }
}
