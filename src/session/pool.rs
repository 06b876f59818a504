//! The open sessions of every door.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use dashmap::DashMap;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::ledger::{Ledger, Quotas, Slot};
use super::{Arrival, Caller, Ended, Ending, Link, Session, SessionId, Token};
use crate::auth::{Login, UserId};
use crate::directory::Directory;
use crate::error::{Error, Result};
use crate::gateway::Phases;
use crate::gauge::Gauge;

const REMEMBERED_ENDINGS: usize = 4096;

#[derive(Default)]
pub struct Pool {
    /// Every call looks here, without the lock. It is written only under the lock.
    tokens: DashMap<Token, Arc<Session>>,
    books: Mutex<Books>,
}

#[derive(Default)]
struct Books {
    ledger: Ledger,
    sessions: BTreeMap<SessionId, (Arc<Session>, Slot)>,
    last_id: u32,
    endings: VecDeque<Ended>,
    refuses_logins: bool,
}

impl Pool {
    /// Admits a login. Gives no session if the configuration has changed since the login was checked.
    /// `current` runs under the lock, and may still refuse.
    pub(super) fn open(
        &self,
        login: &Login,
        arrival: &Arrival,
        current: impl FnOnce() -> Result<Arc<Directory>>,
        build: impl FnOnce(SessionId, Gauge) -> Session,
    ) -> Result<Option<Arc<Session>>> {
        let config = &login.directory().config;
        let quotas = Quotas {
            total: config.limits.max_connections,
            flight: config.flight_max_connections(),
            user: login.user().max_connections,
        };
        let mut books = self.books.lock();
        if books.refuses_logins {
            return Err(Phases::refusal());
        }
        if !Arc::ptr_eq(login.directory(), &current()?) {
            return Ok(None);
        }
        let slot = books.ledger.admit(login.user().id, arrival.protocol, quotas)?;
        let promised = arrival.link.session_id().filter(|id| !books.sessions.contains_key(id));
        let id = promised.unwrap_or_else(|| books.next_id());
        let session = Arc::new(build(id, slot.users_disconnected.clone()));
        books.sessions.insert(session.id, (session.clone(), slot));
        self.tokens.insert(session.token, session.clone());
        Ok(Some(session))
    }

    pub(super) fn next_id(&self) -> SessionId {
        self.books.lock().next_id()
    }

    /// Returns whether the session was still open.
    pub(super) fn remove(&self, session: &Session, ending: &Ending) -> bool {
        let user = session.access().user.name.clone();
        let mut books = self.books.lock();
        if self.tokens.remove(&session.token).is_none() {
            return false;
        }
        if let Some((_, slot)) = books.sessions.remove(&session.id) {
            books.ledger.release(slot);
        }
        if books.endings.len() == REMEMBERED_ENDINGS {
            books.endings.pop_front();
        }
        books.endings.push_back(Ended {
            id: session.id,
            token: session.token,
            user,
            ending: ending.clone(),
            at: Instant::now(),
        });
        true
    }

    /// Starts a call under a bearer token, which arrived on `link`.
    pub fn resolve(&self, token: &Token, link: &Link) -> Result<Caller> {
        let Some(session) = self.tokens.get(token).map(|session| session.clone()) else {
            let ending =
                self.books.lock().endings.iter().rfind(|ended| ended.token == *token).map(|ended| ended.ending.clone());
            return Err(ending.map_or_else(|| Self::unknown(token.expose()), |ending| ending.refusal(token)));
        };
        link.attach(&session);
        session.take_up_token();
        session.enter()
    }

    pub fn unknown(token: &str) -> Error {
        let masked = Token::mask(token);
        Error::NoSession(format!(
            "there is no session {masked}: it ended long ago, or was never opened here. Log in again"
        ))
    }

    pub fn get(&self, id: u64) -> Result<Arc<Session>> {
        let session =
            u32::try_from(id).ok().and_then(|id| Some(self.books.lock().sessions.get(&SessionId(id))?.0.clone()));
        session.ok_or_else(|| Error::NotFound(format!("there is no session with the id {id}")))
    }

    /// In order of id.
    pub fn sessions(&self) -> Vec<Arc<Session>> {
        self.books.lock().sessions.values().map(|(session, _)| session.clone()).collect()
    }

    /// Newest first.
    pub fn endings(&self, limit: usize) -> Vec<Ended> {
        self.books.lock().endings.iter().rev().take(limit).cloned().collect()
    }

    /// All sessions, and the Flight ones.
    pub fn totals(&self) -> (usize, usize) {
        self.books.lock().ledger.totals()
    }

    /// A user's sessions, and the disconnected ones.
    pub fn of_user(&self, user: UserId) -> (usize, usize) {
        self.books.lock().ledger.of_user(user)
    }

    pub fn refuse_logins(&self) {
        self.books.lock().refuses_logins = true;
    }
}

impl Books {
    fn next_id(&mut self) -> SessionId {
        loop {
            self.last_id = self.last_id.wrapping_add(1).max(1);
            if !self.sessions.contains_key(&SessionId(self.last_id)) {
                return SessionId(self.last_id);
            }
        }
    }
}
