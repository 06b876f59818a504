//! Who a client is.

mod password;
mod throttle;
mod user;

use std::net::IpAddr;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use password::{Checker, Password};
pub use password::{hash_password, is_password_hash};
use throttle::Throttle;
pub use user::{User, UserId};

use crate::config::Secret;
use crate::directory::Directory;
use crate::error::{Error, Result};

#[derive(Clone, Debug)]
pub enum Credentials {
    Password { user: String, password: Secret },
    Bearer(Secret),
}

impl Credentials {
    /// Reads the value of an `authorization` header.
    pub fn from_header(header: &[u8]) -> Result<Self> {
        let malformed = |cause: &str| Error::BadLogin(format!("the authorization header is malformed: {cause}"));
        let (scheme, value) = str::from_utf8(header).unwrap_or_default().trim().split_once(' ').unwrap_or_default();
        if scheme.eq_ignore_ascii_case("bearer") {
            return Ok(Self::Bearer(value.trim().to_owned().into()));
        }
        if !scheme.eq_ignore_ascii_case("basic") {
            return Err(malformed("expected Basic and a login, or Bearer and a token"));
        }
        // ADBC leaves the padding out.
        let login =
            STANDARD_NO_PAD.decode(value.trim().trim_end_matches('=')).map_err(|_| malformed("it is not base64"))?;
        let login = String::from_utf8(login).map_err(|_| malformed("it is not UTF-8"))?;
        let (user, password) = login.split_once(':').ok_or_else(|| malformed("expected user:password"))?;
        Ok(Self::Password { user: user.to_owned(), password: password.to_owned().into() })
    }

    pub fn to_header(&self) -> String {
        match self {
            Self::Password { user, password } => {
                format!("Basic {}", STANDARD.encode(format!("{user}:{}", password.expose())))
            }
            Self::Bearer(token) => format!("Bearer {}", token.expose()),
        }
    }
}

/// Proof that credentials were checked against `directory`. Only this module can make one.
pub struct Login {
    user: Arc<User>,
    directory: Arc<Directory>,
}

impl Login {
    pub fn user(&self) -> &Arc<User> {
        &self.user
    }

    pub fn directory(&self) -> &Arc<Directory> {
        &self.directory
    }
}

#[derive(Default)]
pub struct Auth {
    checker: Checker,
    throttle: Throttle,
}

impl Auth {
    pub async fn verify(&self, directory: Arc<Directory>, credentials: &Credentials, from: IpAddr) -> Result<Login> {
        let (name, password) = match credentials {
            Credentials::Password { user, password } => (user, password),
            Credentials::Bearer(token) => return Err(crate::session::Pool::unknown(token.expose())),
        };
        let user = directory.users.get(name).cloned();
        let stored = user.as_ref().and_then(|user| user.password.as_deref());
        let mut attempt = self.throttle.admit(from, name, directory.config.limits.max_failed_logins).await?;
        let remembered = stored.and_then(|stored| stored.remembers(password));
        if remembered == Some(false) {
            // Counted before the slow check, or guesses sent side by side would all get past the throttle.
            attempt.fail();
        }
        let is_right = remembered == Some(true) || self.checker.check(stored, password).await?;
        match user {
            Some(user) if is_right => Ok(Login { user, directory }),
            _ => {
                attempt.fail();
                Err(Error::wrong_password())
            }
        }
    }

    /// For a user who has no password here. `upstream_login` must be the upstream's check of the same credentials.
    pub async fn delegate<T>(
        &self,
        directory: Arc<Directory>,
        user: Arc<User>,
        from: IpAddr,
        upstream_login: impl Future<Output = Result<T>>,
    ) -> Result<(Login, T)> {
        let mut attempt = self.throttle.admit(from, &user.name, directory.config.limits.max_failed_logins).await?;
        let proof = upstream_login.await.inspect_err(|_| attempt.fail())?;
        Ok((Login { user, directory }, proof))
    }
}
