//! Admission: the three quotas, tested and taken in one step.

use std::collections::HashMap;

use super::Protocol;
use crate::auth::UserId;
use crate::error::{Error, Result};
use crate::gauge::Gauge;

#[derive(Clone, Copy, Debug)]
pub struct Quotas {
    pub total: usize,
    pub flight: usize,
    pub user: usize,
}

#[derive(Default)]
pub struct Ledger {
    total: usize,
    flight: usize,
    /// Only users who have a session.
    users: HashMap<UserId, UserCount>,
}

#[derive(Default)]
struct UserCount {
    sessions: usize,
    disconnected: Gauge,
}

/// One session's place under all three quotas. It cannot be copied, so it is released once.
#[must_use]
pub struct Slot {
    user: UserId,
    protocol: Protocol,
    pub users_disconnected: Gauge,
}

impl Ledger {
    pub fn admit(&mut self, user: UserId, protocol: Protocol, quotas: Quotas) -> Result<Slot> {
        let (own, disconnected) = self.of_user(user);
        let is_flight = protocol == Protocol::Flight;
        let full = [
            ("max_connections", self.total, quotas.total),
            ("max_user_connections", own, quotas.user),
            ("flight_max_connections", self.flight, if is_flight { quotas.flight } else { usize::MAX }),
        ];
        if let Some((setting, _, limit)) = full.into_iter().find(|(_, used, limit)| used >= limit) {
            // Clients of Apache Doris match on the words up to the count.
            return Err(Error::OverQuota(format!(
                "Reach limit of connections. Total: {}, User: {}, Current: {}. {setting} = {limit} is used up; \
                 {disconnected} of this user's {own} sessions are disconnected",
                quotas.total, quotas.user, self.total
            )));
        }
        self.total += 1;
        self.flight += usize::from(is_flight);
        let count = self.users.entry(user).or_default();
        count.sessions += 1;
        Ok(Slot { user, protocol, users_disconnected: count.disconnected.clone() })
    }

    pub fn release(&mut self, slot: Slot) {
        self.total -= 1;
        self.flight -= usize::from(slot.protocol == Protocol::Flight);
        match self.users.get_mut(&slot.user) {
            Some(count) if count.sessions > 1 => count.sessions -= 1,
            _ => drop(self.users.remove(&slot.user)),
        }
    }

    /// All sessions, and the Flight ones.
    pub fn totals(&self) -> (usize, usize) {
        (self.total, self.flight)
    }

    /// A user's sessions, and the disconnected ones.
    pub fn of_user(&self, user: UserId) -> (usize, usize) {
        self.users.get(&user).map_or((0, 0), |count| (count.sessions, count.disconnected.get()))
    }
}
