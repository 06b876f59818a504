//! Loads a driver, and logs in with it.

use std::collections::HashSet;

use adbc_core::error::Status;
use adbc_core::options::{AdbcVersion, OptionDatabase};
use adbc_core::{Database, Driver, LOAD_FLAG_DEFAULT};
use adbc_driver_manager::{ManagedConnection, ManagedDriver};
use anyhow::{anyhow, ensure};

use super::postgres;
use crate::config::{Account, AdbcConfig, Secret};
use crate::error::{Error, Result};

pub struct Login {
    pub backend: String,
    driver: ManagedDriver,
    config: AdbcConfig,
    service: Account,
}

impl Login {
    pub fn new(backend: String, config: AdbcConfig, service: Account) -> anyhow::Result<Self> {
        ensure!(service.uri.is_some() || !config.options.is_empty(), "backends.{backend}.uri: this is missing");
        ensure!(service.token.is_none(), "backends.{backend}.token: ADBC has no such login; use the driver's options");
        let load = |version| ManagedDriver::load_from_name(&config.driver, None, version, LOAD_FLAG_DEFAULT, None);
        let driver = load(AdbcVersion::V110).or_else(|error| load(AdbcVersion::V100).map_err(|_| error));
        let driver = driver.map_err(|error| {
            anyhow!("backends.{backend}.driver: cannot load {}: {}", config.driver.display(), error.message)
        })?;
        Ok(Self { backend, driver, config, service })
    }

    /// Each session has a database handle of its own: a shared one would keep a login, and a stale list of types.
    pub fn connect(&self, account: &Account) -> Result<ManagedConnection> {
        // Either would pass for somebody else: the URI's own user, or one whose password libpq finds by itself.
        let names_nobody = *account != self.service && account.uri.is_none() && account.username.is_none();
        if names_nobody || account.password.as_ref().is_some_and(|password| password.expose().is_empty()) {
            return Err(self.refused());
        }
        let uri = account.uri.as_ref().or(self.service.uri.as_ref()).map(Secret::expose);
        let (username, password) = (account.username.as_deref(), account.password.as_ref().map(Secret::expose));
        let with_login = uri.and_then(|uri| postgres::uri_with_login(uri, username, password));
        let own = match &with_login {
            Some(uri) => vec![(OptionDatabase::Uri, Some(uri.as_str()))],
            None => vec![
                (OptionDatabase::Uri, uri),
                (OptionDatabase::Username, username),
                (OptionDatabase::Password, password),
            ],
        };
        let options = self.config.options.iter().map(|(key, value)| (key.as_str().into(), Some(value.expose())));
        let options: Vec<_> = options.chain(own).filter_map(|(key, value)| Some((key, value?))).collect();
        let values = options.iter().map(|(key, value)| (key.clone(), (*value).into()));
        let connection =
            self.driver.clone().new_database_with_opts(values).and_then(|database| database.new_connection());
        connection.map_err(|error| {
            let backend = &self.backend;
            let secrets = self.config.options.values().map(Secret::expose).chain(uri).chain(password);
            tracing::warn!(backend, cause = without(&error.message, secrets), "cannot open a session");
            if matches!(error.status, Status::Unauthenticated | Status::Unauthorized)
                || postgres::is_refused_login(&error.message)
            {
                return self.refused();
            }
            Error::Unavailable(format!(
                "cannot connect to the backend {backend} (backends.{backend}.uri); the gateway's log has the cause"
            ))
        })
    }

    fn refused(&self) -> Error {
        let backend = &self.backend;
        Error::BadLogin(format!(
            "the backend {backend} refused the gateway's login (backends.{backend}.uri, username, password, roles or users)"
        ))
    }
}

/// Masks every word that a secret holds. A driver that cannot parse a URI quotes any part of it.
fn without<'a>(message: &str, secrets: impl Iterator<Item = &'a str>) -> String {
    let is_gap = |character: char| !character.is_alphanumeric();
    let hidden: HashSet<_> = secrets.flat_map(|secret| secret.split(is_gap)).filter(|word| !word.is_empty()).collect();
    let mask = |piece: &str| {
        let word = piece.trim_end_matches(is_gap);
        if hidden.contains(word) { piece.replacen(word, "*", 1) } else { piece.to_owned() }
    };
    message.trim().split_inclusive(is_gap).map(mask).collect()
}
