//! Checks passwords, and remembers the right one so that Argon2 runs once for each user.

use std::sync::{Arc, OnceLock};

use argon2::password_hash::phc::PasswordHash;
use argon2::{Argon2, PasswordHasher, PasswordVerifier};
use aws_lc_rs::hmac;
use tokio::sync::Semaphore;

use super::throttle::Attempt;
use crate::config::{Secret, UserConfig};
use crate::error::{Error, Result};

pub fn hash_password(password: &Secret) -> String {
    let hash: Result<PasswordHash, _> = Argon2::default().hash_password(password.expose().as_bytes());
    hash.expect("the default parameters are valid").to_string()
}

pub fn is_password_hash(text: &str) -> bool {
    PasswordHash::new(text).is_ok_and(|hash| hash.algorithm.as_str().starts_with("argon2") && hash.hash.is_some())
}

/// One user's stored secret. What it remembers goes with it when the secret, or the identity, changes.
#[derive(Debug)]
pub struct Password {
    stored: Stored,
    key: hmac::Key,
    verified: OnceLock<hmac::Tag>,
}

#[derive(Debug, PartialEq)]
enum Stored {
    Hash(Secret),
    Plain(Secret),
}

impl Password {
    pub fn from_config(user: &UserConfig) -> Option<Self> {
        let stored = user.password_hash.clone().map(Stored::Hash).or(user.password.clone().map(Stored::Plain))?;
        let key = hmac::Key::new(hmac::HMAC_SHA256, &rand::random::<[u8; 32]>());
        let password = Self { stored, key, verified: OnceLock::new() };
        if let Stored::Plain(plain) = &password.stored {
            password.remember(plain);
        }
        Some(password)
    }

    pub fn is_stored_as(&self, other: &Self) -> bool {
        self.stored == other.stored
    }

    /// Whether `given` is right, once the right one is known.
    pub fn remembers(&self, given: &Secret) -> Option<bool> {
        self.verified.get().map(|tag| hmac::verify(&self.key, given.expose().as_bytes(), tag.as_ref()).is_ok())
    }

    fn remember(&self, right: &Secret) {
        self.verified.get_or_init(|| hmac::sign(&self.key, right.expose().as_bytes()));
    }
}

/// Bounds the hashes that run at once: each takes a core, and 19 MiB.
pub struct Checker(Arc<Semaphore>);

impl Default for Checker {
    fn default() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self(Arc::new(Semaphore::new(cores.div_ceil(2))))
    }
}

impl Checker {
    /// Takes as long for an unknown user as for a wrong password.
    pub async fn check(&self, stored: Option<&Password>, given: &Secret, attempt: &mut Attempt<'_>) -> Result<bool> {
        let turn = self.0.clone().acquire_owned().await.map_err(|closed| Error::Internal(closed.to_string()))?;
        attempt.confirm()?;
        // Another login may have verified it during the wait.
        if stored.and_then(|stored| stored.remembers(given)) == Some(true) {
            return Ok(true);
        }
        let hash = match stored.map(|stored| &stored.stored) {
            Some(Stored::Hash(hash)) => Some(hash.clone()),
            _ => None,
        };
        let password = given.clone();
        let (is_right, _turn) = tokio::task::spawn_blocking(move || match hash {
            Some(hash) => {
                (Argon2::default().verify_password(password.expose().as_bytes(), hash.expose()).is_ok(), turn)
            }
            None => (std::hint::black_box(hash_password(&password)).is_empty(), turn),
        })
        .await?;
        // Before the turn is given up, so that the next in line sees it.
        match stored.filter(|_| is_right) {
            Some(stored) => stored.remember(given),
            None => attempt.fail(),
        }
        Ok(is_right)
    }
}
