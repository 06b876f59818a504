//! Who a client is.

mod disabled;
mod key;
mod oidc;
mod password;
mod throttle;
mod user;

use std::net::IpAddr;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use disabled::Disabled;
pub use key::{KeyDigest, mint_key};
pub use oidc::Provider;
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

    fn secret(&self) -> &Secret {
        let (Self::Password { password: secret, .. } | Self::Bearer(secret)) = self;
        secret
    }

    /// A key is known by its shape, whether it comes as a bearer token or as the password. So is a JWT.
    pub fn is_key(&self) -> bool {
        key::is_key(self.secret().expose())
    }

    /// The provider that must check these, if they are a JWT.
    pub fn provider<'a>(&self, directory: &'a Directory) -> Option<&'a Provider> {
        directory.oidc.as_ref().filter(|_| oidc::is_jwt(self.secret().expose()))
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
    pub disabled: Disabled,
}

impl Auth {
    /// The one check of credentials, for every door and the admin address.
    pub async fn verify(&self, directory: Arc<Directory>, credentials: &Credentials, from: IpAddr) -> Result<Login> {
        // Keys and signatures cannot be guessed, so only passwords are throttled.
        let user = match credentials {
            _ if credentials.is_key() => key_owner(&directory, credentials)?,
            _ if let Some(provider) = credentials.provider(&directory) => {
                provider.user(&Box::pin(provider.verify(credentials.secret())).await?, &directory.config)?
            }
            Credentials::Password { user, password } => self.check_password(&directory, user, password, from).await?,
            Credentials::Bearer(token) => return Err(crate::session::Pool::unknown(token.expose())),
        };
        self.disabled.check(&user)?;
        Ok(Login { user, directory })
    }

    async fn check_password(
        &self,
        directory: &Directory,
        name: &str,
        password: &Secret,
        from: IpAddr,
    ) -> Result<Arc<User>> {
        let user = directory.users.get(name).cloned();
        let stored = user.as_ref().and_then(|user| user.password.as_deref());
        let mut attempt = self.throttle.admit(from, name, directory.config.limits.max_failed_logins).await?;
        let remembered = stored.and_then(|stored| stored.remembers(password));
        if remembered == Some(false) {
            // Counted before the slow check, or guesses sent side by side would all get past the throttle.
            attempt.fail();
        }
        let is_right = remembered == Some(true) || self.checker.check(stored, password, &mut attempt).await?;
        user.filter(|_| is_right).ok_or_else(Error::wrong_password)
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
        let proof = upstream_login.await;
        // Guesses sent side by side were all admitted, so those past the allowance must not learn their outcome.
        attempt.confirm()?;
        let proof = proof.inspect_err(|_| attempt.fail())?;
        Ok((Login { user, directory }, proof))
    }
}

fn key_owner(directory: &Directory, credentials: &Credentials) -> Result<Arc<User>> {
    let owner = directory.keys.get(&KeyDigest::of(credentials.secret()));
    let owner = owner.filter(|owner| !matches!(credentials, Credentials::Password { user, .. } if *user != owner.name));
    owner.cloned().ok_or_else(|| Error::BadLogin("the API key is unknown, revoked, or another user's".into()))
}
