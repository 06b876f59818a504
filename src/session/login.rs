//! From credentials to an open session.

use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Link, Options, Protocol, Session, State, Token, keeper};
use crate::auth::{Credentials, Login};
use crate::backend::{Lease, Namespace};
use crate::config::Account;
use crate::directory::{Access, Directory};
use crate::error::{Error, Result};
use crate::gateway::Gateway;
use crate::statement::Lane;

/// How a client came in.
pub struct Arrival<'a> {
    pub protocol: Protocol,
    pub link: &'a Link,
    pub host: SocketAddr,
    /// The driver's name for itself.
    pub client: &'a str,
    pub backend: Option<&'a str>,
}

impl Gateway {
    /// Opens a session that lasts until it is ended.
    pub async fn log_in(self: &Arc<Self>, credentials: &Credentials, arrival: &Arrival<'_>) -> Result<Arc<Session>> {
        self.open_session(credentials, arrival, false).await
    }

    pub(super) async fn open_session(
        self: &Arc<Self>,
        credentials: &Credentials,
        arrival: &Arrival<'_>,
        is_tentative: bool,
    ) -> Result<Arc<Session>> {
        let opened = async {
            loop {
                let (login, access, mut lease) = self.check(credentials, arrival).await?;
                if let Some(own) = &mut lease {
                    Box::pin(own.enter(&Namespace::default(), arrival.protocol.needs_utc())).await?;
                }
                if let Some(session) = self.admit(&login, access, lease, arrival, is_tentative)? {
                    return Ok(session);
                }
            }
        };
        opened.await.inspect_err(|error| self.refused(credentials, arrival.host, error))
    }

    /// Records a login that failed.
    pub fn refused(&self, credentials: &Credentials, host: SocketAddr, error: &Error) {
        // An unknown name may be a password typed into the wrong field.
        let directory = self.directory();
        let user = match credentials {
            _ if credentials.provider(&directory).is_some() => None,
            Credentials::Password { user, .. } if directory.users.contains_key(user) => Some(user.as_str()),
            _ => None,
        };
        self.telemetry.session_refused(user, host, error);
    }

    /// Checks the credentials here and, for a passthrough backend, upstream too.
    async fn check(&self, credentials: &Credentials, arrival: &Arrival<'_>) -> Result<(Login, Access, Option<Lease>)> {
        let (directory, from) = (self.directory(), arrival.host.ip());
        if let Credentials::Password { user, .. } = credentials
            && let Some(user) = directory.users.get(user).cloned()
            && let Ok(access) = directory.access(&user, arrival.backend)
            && is_left_to_upstream(credentials, &access, &directory)
        {
            let (login, lease) = self.auth.delegate(directory, user, from, pass_through(credentials, &access)).await?;
            return Ok((login, access, Some(lease)));
        }
        let login = self.auth.verify(directory, credentials, from).await?;
        let access = login.directory().access(login.user(), arrival.backend)?;
        let is_passthrough = access.backend.config.is_passthrough();
        let lease = if is_passthrough { Some(pass_through(credentials, &access).await?) } else { None };
        Ok((login, access, lease))
    }

    fn admit(
        self: &Arc<Self>,
        login: &Login,
        access: Access,
        lease: Option<Lease>,
        arrival: &Arrival,
        is_tentative: bool,
    ) -> Result<Option<Arc<Session>>> {
        const CLIENT_LENGTH: usize = 100;
        let (token, lane) = (Token::mint(), Lane::new(lease.map(|lease| (access.clone(), lease))));
        let client = arrival.client[..arrival.client.floor_char_boundary(CLIENT_LENGTH)].into();
        let build = |id, users_disconnected| Session {
            id,
            token,
            protocol: arrival.protocol,
            host: arrival.host,
            client,
            gateway: self.clone(),
            lane,
            holdings: Mutex::default(),
            bytes: 0.into(),
            state: Mutex::new(State {
                access,
                ending: None,
                calls: 0,
                last_active: Instant::now(),
                links: 0,
                disconnected: None,
                users_disconnected,
                is_tentative,
                stays_tentative: false,
                options: Options::default(),
                transaction_since: None,
            }),
            changed: tokio::sync::Notify::new(),
            ended: crate::stop::Stop::default(),
        };
        let current = || self.auth.disabled.check(login.user()).map(|()| self.directory());
        let session = self.pool.open(login, arrival, current, build)?;
        if let Some(session) = &session {
            arrival.link.attach(session);
            self.telemetry.session_opened(session);
            self.tasks.spawn(keeper::keep(session.clone(), self.held.sessions.add(1)));
        }
        Ok(session)
    }
}

/// Whether only a passthrough backend can check the credentials.
pub(super) fn is_left_to_upstream(credentials: &Credentials, access: &Access, directory: &Directory) -> bool {
    access.backend.config.is_passthrough()
        && !access.user.has_password()
        && !credentials.is_key()
        && credentials.provider(directory).is_none()
}

async fn pass_through(credentials: &Credentials, access: &Access) -> Result<Lease> {
    if credentials.is_key() {
        let name = &access.backend.name;
        return Err(Error::Denied(format!(
            "the backend {name} takes your own login, and an API key is never passed on"
        )));
    }
    let login = match credentials.clone() {
        Credentials::Password { user, password } => {
            Account { username: Some(user), password: Some(password), ..Account::default() }
        }
        Credentials::Bearer(token) => Account { token: Some(token), ..Account::default() },
    };
    let lease = Box::pin(access.backend.leases.log_in(&login)).await;
    lease.map_err(|error| if matches!(error, Error::BadLogin(_)) { Error::wrong_password() } else { error })
}
