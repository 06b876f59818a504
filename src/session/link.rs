//! What sessions need to know of a TCP connection: that it is open, and which sessions end with it.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::{Arrival, Caller, Ending, Session, Token};
use crate::auth::Credentials;
use crate::error::Result;
use crate::gateway::Gateway;

/// A door keeps one for each connection, and drops it when the connection closes.
#[derive(Default)]
pub struct Link {
    attached: Mutex<HashMap<Token, Weak<Session>>>,
    /// The sessions of clients that send a credential on every call, by the credential's digest.
    by_credential: tokio::sync::Mutex<HashMap<[u8; 32], Arc<Session>>>,
}

impl Link {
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
        for session in self.attached.get_mut().values().filter_map(Weak::upgrade) {
            session.unlink();
        }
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
        let key =
            Sha256::digest(format!("{}\n{}", credentials.to_header(), arrival.backend.unwrap_or_default())).into();
        let mut sessions = arrival.link.by_credential.lock().await;
        if let Some(session) = sessions.get(&key).cloned() {
            match session.enter() {
                Ok(caller) => {
                    drop(sessions);
                    // A credential is checked whenever it is sent; a passthrough one was left to the upstream.
                    let access = caller.access();
                    if access.user.has_password() || !access.backend.config.is_passthrough() {
                        let login = self.auth.verify(self.directory(), credentials, arrival.host.ip()).await;
                        login.inspect_err(|error| self.refused(credentials, arrival.host, error))?;
                    }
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
}
