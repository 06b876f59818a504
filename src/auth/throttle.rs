//! Slows down password guessing.
//!
//! Failures count for one name from one address, so a stranger cannot lock a user out. Past a burst, every attempt
//! waits its turn, the right password too: a quick answer would tell a guesser which one was right.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::error::{Error, Result};

/// This much of the allowance may be used at once.
const BURST: Duration = Duration::from_secs(10);
const LONGEST_WAIT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Throttle {
    keys: RandomState,
    /// When each key's failures will have been paid off.
    debts: Mutex<HashMap<u64, Instant>>,
}

pub struct Attempt<'a> {
    throttle: &'a Throttle,
    key: u64,
    /// What a failure costs, until it has been charged.
    price: Option<Duration>,
}

impl Throttle {
    pub async fn admit(&self, from: IpAddr, name: &str, per_minute: NonZeroU32) -> Result<Attempt<'_>> {
        let key = self.keys.hash_one((from, name));
        let mut attempt = Attempt { throttle: self, key, price: Some(Duration::from_secs(60) / per_minute.get()) };
        let debt = self.debts.lock().get(&key).map_or(Duration::ZERO, |until| until.duration_since(Instant::now()));
        let wait = debt.saturating_sub(BURST);
        if wait > LONGEST_WAIT {
            return Err(Error::Busy(format!(
                "more than {per_minute} failed logins a minute from {from} (limits.max_failed_logins); try again later"
            )));
        }
        if !wait.is_zero() {
            attempt.fail();
            tokio::time::sleep(wait).await;
        }
        Ok(attempt)
    }
}

impl Attempt<'_> {
    pub fn fail(&mut self) {
        let Some(price) = self.price.take() else { return };
        let (mut debts, now) = (self.throttle.debts.lock(), Instant::now());
        if debts.len() == debts.capacity() {
            debts.retain(|_, until| *until > now);
        }
        let until = debts.entry(self.key).or_insert(now);
        *until = now.max(*until) + price;
    }
}
