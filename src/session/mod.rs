//! Sessions: the one pool that admits them, their state, and their one way of ending.

mod drain;
mod ending;
mod keeper;
mod ledger;
mod link;
mod listing;
mod login;
mod pool;
#[cfg(test)]
mod tests;
mod token;

use std::fmt;
use std::net::SocketAddr;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

pub use ending::{Ended, Ending};
pub use link::Link;
pub use listing::{Listing, Selection};
pub use login::Arrival;
use parking_lot::Mutex;
pub use pool::Pool;
pub use token::{Token, random_text};
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::backend::Namespace;
use crate::config::Timeout;
use crate::directory::{Access, Directory, Removed};
use crate::error::{Error, Result};
use crate::gateway::Gateway;
use crate::gauge::{Gauge, Share};
use crate::sql::TimeoutName;
use crate::statement::{Holdings, Lane};
use crate::stop::Stop;

/// It fits MySQL's thread id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionId(pub u32);

impl fmt::Display for SessionId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Protocol {
    Flight,
    Mysql,
}

impl Protocol {
    /// MySQL's timestamps carry no offset. They go out in UTC, so those that come in must be read in UTC too.
    pub fn needs_utc(self) -> bool {
        self == Self::Mysql
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Flight => "flight",
            Self::Mysql => "mysql",
        }
    }
}

pub struct Session {
    pub id: SessionId,
    pub token: Token,
    pub protocol: Protocol,
    pub host: SocketAddr,
    pub client: Box<str>,
    pub gateway: Arc<Gateway>,
    /// Where its statements take turns on the backend.
    pub lane: Lane,
    pub holdings: Mutex<Holdings>,
    /// Of results sent.
    pub bytes: AtomicU64,
    state: Mutex<State>,
    /// Wakes the keeper when a deadline may have come nearer.
    changed: Notify,
    ended: Stop,
}

struct State {
    access: Access,
    ending: Option<Ending>,
    calls: usize,
    last_active: Instant,
    /// Open TCP connections that have used the session.
    links: usize,
    disconnected: Option<(Instant, Share)>,
    /// The user's disconnected sessions.
    users_disconnected: Gauge,
    is_tentative: bool,
    /// It may hold the transaction of another client than the one that has its token.
    stays_tentative: bool,
    options: Options,
    transaction_since: Option<Instant>,
}

/// What a session has set for itself.
#[derive(Clone, Default)]
pub struct Options {
    wait_timeout: Option<Timeout>,
    query_timeout: Option<Timeout>,
    pub native_types: bool,
    /// For listings; the lane has the one that is applied.
    pub namespace: Namespace,
}

impl State {
    fn limit(&self, name: TimeoutName) -> Timeout {
        match name {
            TimeoutName::Wait => self.access.user.wait_timeout,
            TimeoutName::Query => self.access.user.query_timeout,
        }
    }

    /// The limit is applied on each use, since a reload can lower it.
    fn timeout(&self, name: TimeoutName) -> Timeout {
        let own = match name {
            TimeoutName::Wait => self.options.wait_timeout,
            TimeoutName::Query => self.options.query_timeout,
        };
        own.filter(|own| self.access.user.is_admin || *own < self.limit(name)).unwrap_or(self.limit(name))
    }
}

impl Session {
    pub fn access(&self) -> Access {
        self.state.lock().access.clone()
    }

    pub fn native_types(&self) -> bool {
        self.state.lock().options.native_types
    }

    pub fn change_options(&self, change: impl FnOnce(&mut Options)) {
        change(&mut self.state.lock().options);
    }

    pub fn timeout(&self, name: TimeoutName) -> Timeout {
        self.state.lock().timeout(name)
    }

    /// `None` goes back to the user's own.
    pub fn set_timeout(&self, name: TimeoutName, timeout: Option<Timeout>) -> Result<()> {
        let mut state = self.state.lock();
        let limit = state.limit(name);
        if timeout.is_some_and(|timeout| timeout > limit) && !state.access.user.is_admin {
            return Err(Error::Denied(format!("a {} above {limit} needs the admin role", name.as_str())));
        }
        match name {
            TimeoutName::Wait => state.options.wait_timeout = timeout,
            TimeoutName::Query => state.options.query_timeout = timeout,
        }
        self.changed.notify_one();
        Ok(())
    }

    /// Goes back to the user's own timeouts and to portable types.
    pub fn reset_options(&self) {
        self.change_options(|options| {
            *options = Options { namespace: options.namespace.clone(), ..Options::default() }
        });
        self.changed.notify_one();
    }

    /// Moves to another of the user's backends.
    pub fn choose_backend(&self, name: &str) -> Result<()> {
        let mut state = self.state.lock();
        // Read under the lock, so that a reload's `follow` comes wholly before or after.
        let access = self.gateway.directory().access(&state.access.user, Some(name))?;
        if access.backend.config.is_passthrough() {
            return Err(Error::Denied(format!("the backend {name} takes your own login, so name it when you log in")));
        }
        state.access = access;
        Ok(())
    }

    /// Takes up a reloaded configuration.
    pub fn follow(self: &Arc<Self>, directory: &Directory) {
        let mut state = self.state.lock();
        let new = match directory.successor(&state.access) {
            Ok(new) => new,
            Err(removed) => {
                drop(state);
                self.end(if matches!(removed, Removed::User) { Ending::UserRemoved } else { Ending::BackendRemoved });
                return;
            }
        };
        let old = std::mem::replace(&mut state.access, new.clone());
        drop(state);
        self.changed.notify_one();
        self.rebind(&old, &new);
    }

    pub fn set_transaction_since(&self, since: Option<Instant>) {
        self.state.lock().transaction_since = since;
    }

    /// Whether it was opened by a call that carried a credential, and its token has not been used since. Such a
    /// session ends with its TCP connection.
    pub fn is_tentative(&self) -> bool {
        self.state.lock().is_tentative
    }

    /// Refuses `what` in a tentative session, which must hold nothing that could be lost unseen.
    pub fn require_lasting(&self, what: &str) -> Result<()> {
        if !self.is_tentative() {
            return Ok(());
        }
        Err(Error::Denied(format!(
            "{what} needs a session that outlasts its connection: log in with a handshake (a user name and password), \
             and send its bearer token in place of a credential on every call"
        )))
    }

    pub fn ending(&self) -> Option<Ending> {
        self.state.lock().ending.clone()
    }

    /// Returns once the session has ended, with what its statements were told.
    pub async fn ended(&self) -> Error {
        self.ended.fired().await
    }

    /// Ends the session, unless it has ended. Its slots are free on return; its keeper does the rest of the teardown.
    pub fn end(&self, ending: Ending) -> bool {
        if !self.gateway.pool.remove(self, &ending) {
            return false;
        }
        self.gateway.telemetry.session_ended(self, &ending);
        let reason = Error::Cancelled(format!("the session has ended: {ending}"));
        {
            let mut state = self.state.lock();
            state.ending = Some(ending);
            state.disconnected = None;
        }
        self.holdings.lock().close(reason.clone());
        self.ended.fire(reason);
        self.changed.notify_one();
        true
    }

    /// Marks the session as in use, until the returned value is dropped.
    pub fn enter(self: &Arc<Self>) -> Result<Caller> {
        let mut state = self.state.lock();
        if let Some(ending) = &state.ending {
            return Err(ending.refusal(&self.token));
        }
        state.calls += 1;
        Ok(Caller { session: self.clone(), is_guest: false })
    }

    pub fn touch(&self) {
        self.state.lock().last_active = Instant::now();
    }

    /// When the session was last in use. That is now while a call is in progress, or a reader waits for rows.
    pub fn last_active(&self) -> Instant {
        let streams = self.holdings.lock().last_active();
        let state = self.state.lock();
        if state.calls > 0 { Instant::now() } else { state.last_active.max(streams.unwrap_or(state.last_active)) }
    }

    fn link(&self) {
        let mut state = self.state.lock();
        state.links += 1;
        state.disconnected = None;
    }

    fn unlink(&self) {
        let mut state = self.state.lock();
        state.links -= 1;
        if state.links == 0 && state.ending.is_none() {
            state.disconnected = Some((Instant::now(), state.users_disconnected.add(1)));
            self.changed.notify_one();
        }
    }
}

/// A call in progress. Only an open session gives one, and every statement needs one.
pub struct Caller {
    session: Arc<Session>,
    /// It came through a proxy with a credential, so it may not be from the client that was offered the token.
    is_guest: bool,
}

impl Deref for Caller {
    type Target = Arc<Session>;

    fn deref(&self) -> &Arc<Session> {
        &self.session
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        let mut state = self.session.state.lock();
        state.calls -= 1;
        state.last_active = Instant::now();
    }
}
