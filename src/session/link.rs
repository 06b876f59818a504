//! What sessions need to know of a TCP connection: that it is open, and which sessions end with it.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::login::is_left_to_upstream;
use super::{Arrival, Caller, Ending, Pool, Session, SessionId, Token};
use crate::auth::Credentials;
use crate::error::{Error, Result};
use crate::gateway::Gateway;

/// A door keeps one for each connection, and drops it when the connection closes.
#[derive(Default)]
pub struct Link {
    /// It comes from a trusted proxy, which carries many clients and keeps connections as it likes.
    is_proxy: bool,
    session_id: Option<SessionId>,
    attached: Mutex<HashMap<Token, Weak<Session>>>,
    /// The sessions of clients that send a credential on every call, by the credential's digest.
    by_credential: tokio::sync::Mutex<HashMap<[u8; 32], Arc<Session>>>,
}

impl Link {
    pub fn new(is_proxy: bool) -> Self {
        Self { is_proxy, session_id: None, attached: Mutex::default(), by_credential: tokio::sync::Mutex::default() }
    }

    /// For a protocol that tells a client its session's id before it has logged in.
    pub fn with_session_id(pool: &Pool) -> Self {
        let mut link = Self::default();
        link.session_id = Some(pool.next_id());
        link
    }

    pub fn session_id(&self) -> Option<SessionId> {
        self.session_id
    }

    pub(super) fn attach(&self, session: &Arc<Session>) {
        let mut attached = self.attached.lock();
        if attached.contains_key(&session.token) {
            return;
        }
        // One connection can outlive any number of sessions.
        if attached.len() == attached.capacity() {
            attached.retain(|_, session| session.strong_count() > 0);
        }
        attached.insert(session.token, Arc::downgrade(session));
        session.link();
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        for session in self.by_credential.get_mut().values().filter(|session| session.is_tentative()) {
            session.end(Ending::ConnectionClosed);
        }
        // A proxy's client may still be there, so a session that came through one never counts as disconnected.
        if !self.is_proxy {
            self.attached.get_mut().values().filter_map(Weak::upgrade).for_each(|session| session.unlink());
        }
    }
}

impl Session {
    pub(super) fn take_up_token(&self) {
        let mut state = self.state.lock();
        state.is_tentative &= state.stays_tentative;
    }
}

impl Caller {
    /// Comes before a transaction begins. Whoever has the token must not inherit a guest's, and write into it unawares.
    pub fn keep_from_token(&self) -> Result<()> {
        if !self.is_guest {
            return Ok(());
        }
        self.state.lock().stays_tentative = true;
        self.is_tentative().then_some(()).ok_or_else(|| {
            Error::Unavailable("another client with this credential has just taken the session; try again".into())
        })
    }
}

impl Gateway {
    /// Starts a call that carries a credential in place of a token. Calls on one connection with one credential share
    /// a session. Also returns whether this call opened it, and so should be offered its token.
    pub async fn resolve_credential(
        self: &Arc<Self>,
        credentials: &Credentials,
        arrival: &Arrival<'_>,
    ) -> Result<(Caller, bool)> {
        let (link, backend) = (arrival.link, arrival.backend.unwrap_or_default());
        let key = Sha256::digest(format!("{}\n{}\n{backend}", arrival.host.ip(), credentials.to_header())).into();
        let mut sessions = link.by_credential.lock().await;
        // Once a proxy's client has taken up the token, a call with the credential is another client's.
        if let Some(session) = sessions.get(&key).filter(|session| !link.is_proxy || session.is_tentative()).cloned() {
            match session.enter() {
                Ok(mut caller) => {
                    drop(sessions);
                    self.check_again(credentials, &caller, arrival).await?;
                    caller.is_guest = link.is_proxy;
                    return Ok((caller, false));
                }
                // The client hears of a kill once. After any other ending it lost nothing, and just goes on.
                Err(refusal) if matches!(session.ending(), Some(Ending::Killed { .. })) => {
                    sessions.remove(&key);
                    return Err(refusal);
                }
                Err(_) => {}
            }
        }
        if sessions.len() == sessions.capacity() {
            sessions.retain(|_, session| matches!(session.ending(), None | Some(Ending::Killed { .. })));
        }
        let session = self.open_session(credentials, arrival, true).await?;
        sessions.insert(key, session.clone());
        Ok((session.enter()?, true))
    }

    /// A credential is checked whenever it is sent, unless it was the upstream's to check.
    async fn check_again(&self, credentials: &Credentials, session: &Session, arrival: &Arrival<'_>) -> Result<()> {
        let (access, directory) = (session.access(), self.directory());
        if is_left_to_upstream(credentials, &access, &directory) {
            return Ok(());
        }
        let login = self.auth.verify(directory, credentials, arrival.host.ip()).await;
        // A reload may have given a key to somebody else.
        let same =
            login.and_then(|login| (login.user().id == access.user.id).then_some(()).ok_or_else(Error::wrong_password));
        same.inspect_err(|error| self.refused(credentials, arrival.host, error))
    }
}
