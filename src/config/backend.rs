//! A backend's settings.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::{FlightConfig, Role, Secret, Timeout};
use crate::error::{Error, Result};
use crate::sql::Dialect;

/// The file has one flat table for a backend. The loader moves the keys of its `kind` under `engine`, and those of
/// its service account under `account`, so that an error can name any key.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BackendConfig {
    pub engine: EngineConfig,
    pub session_sql: Option<Secret>,
    pub max_running: Option<NonZeroUsize>,
    #[serde(default)]
    pub account: Account,
    /// Absent for the embedded engine.
    pub upstream: Option<UpstreamConfig>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EngineConfig {
    Duckdb(DuckdbConfig),
    Flight(FlightConfig),
    Adbc(AdbcConfig),
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DuckdbConfig {
    pub path: PathBuf,
    #[serde(default)]
    pub allowed_paths: Vec<String>,
    #[serde(default)]
    pub allowed_functions: Vec<String>,
    pub memory_limit: Option<String>,
    pub threads: Option<NonZeroUsize>,
    pub temp_directory: Option<PathBuf>,
    pub max_temp_size: Option<String>,
    /// Spares the cost of encrypting spill files, and lets any user of the backend read them.
    #[serde(default)]
    pub allow_plaintext_spill: bool,
    #[serde(default)]
    pub extensions: Vec<String>,
    /// Secret, because the loader has put variables' values into it.
    pub init_sql: Option<Secret>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AdbcConfig {
    /// A manifest's name, or the path of a manifest or a library.
    pub driver: PathBuf,
    /// Database options of the driver's own.
    #[serde(default)]
    pub options: BTreeMap<String, Secret>,
}

/// What Flight and ADBC backends have in common.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct UpstreamConfig {
    pub roles: BTreeMap<Role, Account>,
    pub users: BTreeMap<String, Account>,
    pub passthrough: bool,
    pub dialect: Option<Dialect>,
    pub max_sessions: NonZeroUsize,
    pub spare_sessions: usize,
    pub lease_timeout: Timeout,
    pub pooling: Pooling,
    pub max_attempts: NonZeroUsize,
}

impl Default for UpstreamConfig {
    fn default() -> Self {
        let count = |count| NonZeroUsize::new(count).expect("defaults are positive");
        Self {
            roles: BTreeMap::new(),
            users: BTreeMap::new(),
            passthrough: false,
            dialect: None,
            max_sessions: count(50),
            spare_sessions: 0,
            lease_timeout: Timeout::minutes(1),
            pooling: Pooling::Session,
            max_attempts: count(3),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Pooling {
    Session,
    Statement,
}

/// How the gateway logs in to an upstream.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Account {
    pub username: Option<String>,
    pub password: Option<Secret>,
    pub token: Option<Secret>,
    pub uri: Option<Secret>,
}

impl BackendConfig {
    pub const COMMON_KEYS: &[&str] = &["session_sql", "max_running"];
    pub const ACCOUNT_KEYS: &[&str] = &["username", "password", "token", "uri"];
    pub const UPSTREAM_KEYS: &[&str] = &[
        "roles",
        "users",
        "passthrough",
        "dialect",
        "max_sessions",
        "spare_sessions",
        "lease_timeout",
        "pooling",
        "max_attempts",
    ];

    pub fn kind(&self) -> &'static str {
        match self.engine {
            EngineConfig::Duckdb(_) => "duckdb",
            EngineConfig::Flight(_) => "flight",
            EngineConfig::Adbc(_) => "adbc",
        }
    }

    pub fn duckdb(&self) -> Option<&DuckdbConfig> {
        if let EngineConfig::Duckdb(duckdb) = &self.engine { Some(duckdb) } else { None }
    }

    /// An embedded database's file.
    pub fn file(&self) -> Option<&Path> {
        self.duckdb()?.file()
    }

    pub fn is_passthrough(&self) -> bool {
        self.upstream.as_ref().is_some_and(|upstream| upstream.passthrough)
    }

    /// No more statements run than there are upstream sessions, so that they wait in the fair queue, not for a lease.
    pub fn max_running(&self) -> usize {
        self.max_running.or(self.upstream.as_ref().map(|upstream| upstream.max_sessions)).map_or(64, NonZeroUsize::get)
    }

    /// Every account, with what follows the backend's name in its key.
    pub fn accounts(&self) -> Vec<(String, &Account)> {
        let mut accounts = vec![(String::new(), &self.account)];
        if let Some(UpstreamConfig { roles, users, .. }) = &self.upstream {
            accounts.extend(roles.iter().map(|(role, account)| (format!(".roles.{role}"), account)));
            accounts.extend(users.iter().map(|(user, account)| (format!(".users.{user}"), account)));
        }
        accounts
    }

    /// The account that serves a user. On an upstream only an account can hold a reader to its role.
    pub fn account(&self, backend: &str, user: &str, role: Role) -> Result<&Account> {
        let Some(upstream) = self.upstream.as_ref().filter(|upstream| !upstream.passthrough) else {
            return Ok(&self.account);
        };
        match upstream.users.get(user).or(upstream.roles.get(&role)) {
            Some(account) => Ok(account),
            None if role > Role::Reader => Ok(&self.account),
            None => Err(Error::Denied(format!(
                "a reader needs an upstream account that cannot write: set backends.{backend}.roles.reader, \
                 backends.{backend}.users.{user} or backends.{backend}.passthrough"
            ))),
        }
    }
}

impl DuckdbConfig {
    /// The database's file, unless it is in memory.
    pub fn file(&self) -> Option<&Path> {
        (self.path != Path::new(":memory:")).then_some(&self.path)
    }

    /// The file that opening the database would create.
    pub fn new_file(&self) -> Option<&Path> {
        self.file().filter(|file| !file.exists())
    }

    /// The `allowed_paths` that are not URLs.
    pub fn allowed_folders(&self) -> impl Iterator<Item = &Path> {
        self.allowed_paths.iter().filter(|path| !path.contains("://")).map(Path::new)
    }
}
