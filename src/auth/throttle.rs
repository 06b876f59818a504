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
    from: IpAddr,
    per_minute: NonZeroU32,
    is_charged: bool,
}

impl Throttle {
    pub async fn admit(&self, from: IpAddr, name: &str, per_minute: NonZeroU32) -> Result<Attempt<'_>> {
        let key = self.keys.hash_one((network(from), name));
        let mut attempt = Attempt { throttle: self, key, from, per_minute, is_charged: false };
        let wait = attempt.wait()?;
        if !wait.is_zero() {
            attempt.fail();
            tokio::time::sleep(wait).await;
        }
        Ok(attempt)
    }
}

/// One IPv6 client has a whole /64 to choose from.
fn network(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V4(_) => address,
        IpAddr::V6(address) => IpAddr::V6((address.to_bits() & (u128::MAX << 64)).into()),
    }
}

impl Attempt<'_> {
    /// Refuses an attempt that waited for its check while others used the allowance up.
    pub fn confirm(&self) -> Result<()> {
        if self.is_charged { Ok(()) } else { self.wait().map(drop) }
    }

    fn wait(&self) -> Result<Duration> {
        let Self { throttle, key, from, per_minute, .. } = self;
        let debt = throttle.debts.lock().get(key).map_or(Duration::ZERO, |until| until.duration_since(Instant::now()));
        if debt > BURST + LONGEST_WAIT {
            return Err(Error::Busy(format!(
                "more than {per_minute} failed logins a minute from {from} (limits.max_failed_logins); try again later"
            )));
        }
        Ok(debt.saturating_sub(BURST))
    }

    pub fn fail(&mut self) {
        if std::mem::replace(&mut self.is_charged, true) {
            return;
        }
        let (mut debts, now) = (self.throttle.debts.lock(), Instant::now());
        if debts.len() == debts.capacity() {
            debts.retain(|_, until| *until > now);
        }
        let until = debts.entry(self.key).or_insert(now);
        *until = now.max(*until) + Duration::from_secs(60) / self.per_minute.get();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EACH_SECOND: NonZeroU32 = NonZeroU32::new(60).unwrap();

    /// Fails one login, and returns how long it was held up.
    async fn guess(throttle: &Throttle, from: &str) -> Duration {
        let began = Instant::now();
        throttle.admit(from.parse().unwrap(), "ana", EACH_SECOND).await.unwrap().fail();
        began.elapsed()
    }

    #[tokio::test(start_paused = true)]
    async fn past_a_burst_guesses_come_at_the_set_rate_until_they_stop() {
        let throttle = Throttle::default();
        for number in 0..30 {
            let held_up = guess(&throttle, &format!("2001:db8::{number}")).await;
            assert_eq!(held_up.as_secs(), u64::from(number > BURST.as_secs()));
        }
        assert_eq!(guess(&throttle, "2001:db8:0:1::1").await, Duration::ZERO);
        tokio::time::sleep(BURST).await;
        assert_eq!(guess(&throttle, "2001:db8::1").await, Duration::ZERO);
    }
}
