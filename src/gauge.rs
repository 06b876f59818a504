//! Counters that cannot drift: each addition is a value that subtracts itself when dropped.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

#[derive(Clone, Debug, Default)]
pub struct Gauge(Arc<AtomicUsize>);

impl Gauge {
    pub fn add(&self, amount: usize) -> Share {
        self.0.fetch_add(amount, Relaxed);
        Share { gauge: self.clone(), amount }
    }

    pub fn get(&self) -> usize {
        self.0.load(Relaxed)
    }
}

#[derive(Debug)]
#[must_use]
pub struct Share {
    gauge: Gauge,
    amount: usize,
}

impl Drop for Share {
    fn drop(&mut self) {
        self.gauge.0.fetch_sub(self.amount, Relaxed);
    }
}

/// Everything that sessions hold, across the gateway.
#[derive(Clone, Debug, Default)]
pub struct Held {
    pub sessions: Gauge,
    pub statements: Gauge,
    pub prepared_statements: Gauge,
    pub leases: Gauge,
    pub result_memory: Gauge,
    pub result_disk: Gauge,
}
