//! Seeing and ending sessions, for control statements and the admin service alike.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::{Ending, Pool, Protocol, Session, SessionId};
use crate::auth::User;
use crate::directory::Access;
use crate::error::{Error, Result};

/// One row of the process list.
pub struct Listing {
    pub id: SessionId,
    pub access: Access,
    pub host: SocketAddr,
    pub client: String,
    pub protocol: Protocol,
    pub db: Option<String>,
    pub command: &'static str,
    /// How long it has been in that state.
    pub time: Duration,
    pub transaction_time: Option<Duration>,
    pub bytes: u64,
    pub connected: bool,
    pub info: Option<String>,
    pub progress: Option<f64>,
}

/// The sessions that match all that is given.
#[derive(Debug, Default, PartialEq)]
pub struct Selection {
    pub id: Option<u64>,
    pub user: Option<String>,
    pub idle_for: Option<Duration>,
    pub disconnected: bool,
}

impl Session {
    pub fn listing(&self) -> Listing {
        let running = self.holdings.lock().current();
        let time = running.as_ref().map_or_else(|| self.last_active(), |running| running.started).elapsed();
        let info = running.as_ref().map(|running| running.subject.listed());
        let state = self.state.lock();
        let namespace = &state.options.namespace;
        let db: Vec<_> = namespace.catalog.iter().chain(&namespace.schema).map(String::as_str).collect();
        Listing {
            id: self.id,
            access: state.access.clone(),
            host: self.host,
            client: self.client.to_string(),
            protocol: self.protocol,
            db: (!db.is_empty()).then(|| db.join(".")),
            command: running.as_ref().map_or("Sleep", |running| if running.is_queued() { "Queued" } else { "Query" }),
            time,
            transaction_time: state.transaction_since.map(|since| since.elapsed()),
            bytes: self.bytes.load(Relaxed),
            connected: state.disconnected.is_none(),
            info,
            progress: running.and_then(|running| running.progress.get()),
        }
    }

    fn is_open_to(&self, viewer: &User) -> bool {
        viewer.is_admin || self.state.lock().access.user.id == viewer.id
    }

    fn matches(&self, selection: &Selection) -> bool {
        let is_idle = selection
            .idle_for
            .is_none_or(|least| self.state.lock().calls == 0 && self.last_active().elapsed() >= least);
        let state = self.state.lock();
        is_idle
            && selection.user.as_ref().is_none_or(|name| *name == state.access.user.name)
            && (!selection.disconnected || state.disconnected.is_some())
    }
}

impl Pool {
    /// Users reach their own sessions; admins, everybody's.
    pub fn select(&self, viewer: &User, selection: &Selection) -> Result<Vec<Arc<Session>>> {
        let mut sessions = match selection.id {
            None => self.sessions(),
            Some(id) => match self.get(id)? {
                session if session.is_open_to(viewer) => vec![session],
                _ => {
                    return Err(Error::KillDenied(format!(
                        "the session {id} is another user's; that needs the admin role"
                    )));
                }
            },
        };
        sessions.retain(|session| session.is_open_to(viewer) && session.matches(selection));
        Ok(sessions)
    }

    /// Returns the sessions that it ended.
    pub fn kill(&self, by: &User, selection: &Selection) -> Result<Vec<SessionId>> {
        if *selection == Selection::default() {
            return Err(Error::Invalid(
                "say which sessions to kill: an id, a user, an idle time, or the disconnected".into(),
            ));
        }
        let sessions = self.select(by, selection)?;
        Ok(sessions
            .iter()
            .filter(|session| session.end(Ending::Killed { by: by.name.clone() }))
            .map(|session| session.id)
            .collect())
    }

    /// Stops a session's statements, and returns how many.
    pub fn cancel(&self, by: &User, id: u64) -> Result<usize> {
        let reason = Error::Cancelled(format!("the statement was cancelled by {}", by.name));
        let sessions = self.select(by, &Selection { id: Some(id), ..Selection::default() })?;
        Ok(sessions.iter().map(|session| session.holdings.lock().cancel_active(&reason)).sum())
    }
}
