//! Bounds the connections that have not logged in, in number and in time.
//!
//! When the lobby is full the oldest one goes. Refusing the newest would let a few idle sockets lock everybody out.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::config::Limits;

/// Time enough for a real client to log in.
const GRACE: Duration = Duration::from_secs(1);

/// One for all listeners, since they draw on the same descriptors.
#[derive(Default)]
pub struct Lobby(Mutex<Waiting>);

#[derive(Default)]
struct Waiting {
    arrivals: u64,
    /// In order of arrival, each with the signal that turns it out.
    peers: BTreeMap<u64, (Instant, Arc<Notify>)>,
}

/// The other end of a connection. The connection is closed unless its door calls `logged_in` in time.
pub struct Peer {
    pub address: SocketAddr,
    lobby: Arc<Lobby>,
    number: u64,
    arrived: Instant,
    login_timeout: Duration,
    turned_out: Arc<Notify>,
    is_known: AtomicBool,
    closing: CancellationToken,
}

impl Lobby {
    pub fn enter(self: &Arc<Self>, address: SocketAddr, limits: &Limits, closing: &CancellationToken) -> Peer {
        let (mut waiting, arrived, turned_out) = (self.0.lock(), Instant::now(), Arc::new(Notify::new()));
        while waiting.peers.len() >= limits.max_pending_logins.get() {
            waiting.turn_out_oldest();
        }
        waiting.arrivals += 1;
        let number = waiting.arrivals;
        waiting.peers.insert(number, (arrived, turned_out.clone()));
        Peer {
            address,
            lobby: self.clone(),
            number,
            arrived,
            login_timeout: limits.login_timeout.duration(),
            turned_out,
            is_known: false.into(),
            // Its own, since each poll of a token takes its lock.
            closing: closing.child_token(),
        }
    }

    /// Frees a descriptor, if it can. A newcomer is spared, or it would lose the one that it has just been given.
    pub fn turn_out_idler(&self) {
        let mut waiting = self.0.lock();
        if waiting.peers.first_key_value().is_some_and(|(_, (arrived, _))| arrived.elapsed() > GRACE) {
            waiting.turn_out_oldest();
        }
    }
}

impl Waiting {
    fn turn_out_oldest(&mut self) {
        if let Some((_, (_, turned_out))) = self.peers.pop_first() {
            turned_out.notify_one();
        }
    }
}

impl Peer {
    /// A credential or a session's token was accepted on this connection.
    pub fn logged_in(&self) {
        if !self.is_known.load(Relaxed) {
            self.is_known.store(true, Relaxed);
            self.leave_lobby();
        }
    }

    /// Returns half-way to the deadline, unless the peer has logged in. An HTTP door then asks it to leave, so that a
    /// health check or a late login moves to a new connection instead of being cut off. It also returns when the
    /// gateway is about to exit.
    pub async fn lingers(&self) {
        let late = async {
            sleep_until(self.arrived + self.login_timeout / 2).await;
            self.unless_known().await;
        };
        self.closing.run_until_cancelled(late).await;
    }

    /// Returns when the connection must be closed, with the cause.
    pub(super) async fn unwelcome(&self) -> &'static str {
        let crowded = timeout_at(self.arrived + self.login_timeout, self.turned_out.notified()).await.is_ok();
        self.unless_known().await;
        if crowded { "limits.max_pending_logins, or no descriptors left" } else { "limits.login_timeout" }
    }

    async fn unless_known(&self) {
        if self.is_known.load(Relaxed) {
            std::future::pending().await
        }
    }

    fn leave_lobby(&self) {
        self.lobby.0.lock().peers.remove(&self.number);
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.leave_lobby();
    }
}
