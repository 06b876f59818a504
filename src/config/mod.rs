//! The settings. `docs/configuration.md` describes each one.

mod backend;
pub mod data;
pub mod edit;
mod flight;
mod limits;
mod load;
mod security;
pub mod starter;
#[cfg(test)]
mod tests;
mod values;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
pub use backend::{Account, AdbcConfig, BackendConfig, DuckdbConfig, EngineConfig, Pooling};
pub use flight::{FlightConfig, Location};
pub use limits::Limits;
pub use security::{ApiKey, Network, OidcConfig, TlsConfig};
use serde::Deserialize;
pub use values::{Role, Secret, Timeout};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// For what the gateway writes itself. Once loaded it is absolute, and absent only where there is no file.
    pub state_directory: Option<PathBuf>,
    pub listen: Listen,
    pub tls: Option<TlsConfig>,
    pub oidc: Option<OidcConfig>,
    pub limits: Limits,
    pub log: Log,
    pub backends: BTreeMap<String, BackendConfig>,
    pub users: BTreeMap<String, UserConfig>,
    /// The file that this was read from.
    #[serde(skip)]
    pub file: Option<PathBuf>,
    /// Where relative paths start.
    #[serde(skip)]
    pub folder: PathBuf,
    /// The files that no session may reach, beside `file`.
    #[serde(skip)]
    pub secret_files: Vec<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Listen {
    #[serde(deserialize_with = "values::address")]
    pub flight: SocketAddr,
    #[serde(deserialize_with = "values::address")]
    pub admin: SocketAddr,
    #[serde(deserialize_with = "values::some_address")]
    pub mysql: Option<SocketAddr>,
    pub allow_plaintext: bool,
    pub trusted_proxies: Vec<Network>,
    pub metrics_token: Option<Secret>,
}

impl Default for Listen {
    fn default() -> Self {
        let loopback = |port| SocketAddr::from(([127, 0, 0, 1], port));
        Self {
            flight: loopback(32010),
            admin: loopback(32011),
            mysql: None,
            allow_plaintext: false,
            trusted_proxies: Vec::new(),
            metrics_token: None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Log {
    pub format: LogFormat,
    pub level: LogLevel,
    pub audit_file: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Error,
    Warn,
    #[default]
    Info,
    /// Adds a line for each statement.
    Debug,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct UserConfig {
    pub password: Option<Secret>,
    pub password_hash: Option<Secret>,
    /// Even an empty list stands in for a password, so that revoking the last key leaves the file valid.
    pub keys: Option<Vec<ApiKey>>,
    /// When `flightgate user add` wrote this table.
    pub added: Option<String>,
    pub role: Role,
    pub backends: Vec<String>,
    pub roles: BTreeMap<String, Role>,
    pub max_user_connections: Option<usize>,
    pub max_user_running: Option<std::num::NonZeroUsize>,
    pub wait_timeout: Option<Timeout>,
    pub query_timeout: Option<Timeout>,
    pub result_timeout: Option<Timeout>,
    pub disconnected_timeout: Option<Timeout>,
}

impl Config {
    pub fn flight_max_connections(&self) -> usize {
        let all = self.limits.max_connections;
        self.limits.flight_max_connections.unwrap_or(if self.listen.mysql.is_some() { all.div_ceil(2) } else { all })
    }

    /// Whether a client may go without TLS, at a door where that is its choice.
    pub fn allows_plaintext(&self) -> bool {
        self.tls.as_ref().is_none_or(|tls| self.listen.allow_plaintext && tls.client_ca.is_none())
    }

    /// The folder that backups go to.
    pub fn backups(&self) -> Option<PathBuf> {
        self.state_directory.as_ref().map(|state| load::resolve(state, Path::new("backups")))
    }

    /// A user's backends, the default first, each with the user's role there.
    pub fn grants(&self, user: &UserConfig) -> Vec<(String, Role)> {
        let only = self.backends.keys().filter(|_| user.backends.is_empty() && self.backends.len() == 1);
        let role = |backend| user.roles.get(backend).copied().unwrap_or(user.role);
        user.backends.iter().chain(only).map(|backend| (backend.clone(), role(backend))).collect()
    }

    /// Puts back the settings that only a start can apply, and names those that had changed.
    pub fn keep_fixed(&mut self, old: &Self) -> Vec<&'static str> {
        fn keep<T: PartialEq + Clone>(name: &'static str, new: &mut T, old: &T) -> Option<&'static str> {
            (std::mem::replace(new, old.clone()) != *old).then_some(name)
        }
        let changed = [
            keep("listen.flight", &mut self.listen.flight, &old.listen.flight),
            keep("listen.admin", &mut self.listen.admin, &old.listen.admin),
            keep("listen.mysql", &mut self.listen.mysql, &old.listen.mysql),
            keep("limits.max_memory", &mut self.limits.max_memory, &old.limits.max_memory),
            keep("log.format", &mut self.log.format, &old.log.format),
        ];
        changed.into_iter().flatten().collect()
    }

    /// Whether some user is served by that account of `backend`.
    pub fn is_used(&self, backend: &str, account: &Account) -> bool {
        self.users.iter().any(|(name, user)| {
            let role = self.grants(user).into_iter().find(|(granted, _)| granted == backend);
            role.is_some_and(|(_, role)| self.backends[backend].account(backend, name, role) == Ok(account))
        })
    }

    /// Checks what no single value shows.
    fn validate(&self) -> anyhow::Result<()> {
        let Listen { flight, admin, mysql, allow_plaintext, .. } = self.listen;
        let may_be_public = allow_plaintext || self.tls.is_some();
        for (key, address) in [("flight", Some(flight)), ("admin", Some(admin)), ("mysql", mysql)] {
            if let Some(address) = address.filter(|address| !address.ip().is_loopback() && !may_be_public) {
                bail!("listen.{key}: {address} is beyond loopback, so it needs [tls] or listen.allow_plaintext = true");
            }
        }
        let metrics_token = self.listen.metrics_token.as_ref();
        ensure!(metrics_token.is_none_or(|token| !token.expose().is_empty()), "listen.metrics_token: it is empty");
        let least = bytesize::ByteSize::mib(128);
        ensure!(self.limits.max_memory.is_none_or(|size| size >= least), "limits.max_memory: it is below {least}");
        ensure!(!self.backends.is_empty(), "backends: there is none; add a table such as [backends.local]");
        for (name, backend) in &self.backends {
            if let EngineConfig::Flight(flight) = &backend.engine {
                flight.validate(name, backend)?;
            }
            let shares_file =
                |(other, config): &(&String, &BackendConfig)| *other < name && config.file() == backend.file();
            if let Some((other, _)) = backend.file().and_then(|_| self.backends.iter().find(shares_file)) {
                bail!("backends.{name}.path: the backend {other} has the same file");
            }
            if let Some(duckdb) = backend.duckdb() {
                self.validate_paths(duckdb).with_context(|| format!("backends.{name}.allowed_paths"))?;
            }
        }
        self.users.iter().try_for_each(|(name, user)| self.validate_user(name, user))?;
        self.validate_security()
    }

    fn validate_paths(&self, duckdb: &DuckdbConfig) -> anyhow::Result<()> {
        let databases = self.backends.values().filter_map(|backend| match &backend.engine {
            EngineConfig::Duckdb(other) if other != duckdb => other.file(),
            _ => None,
        });
        let backups = self.backups();
        let own = self
            .file
            .iter()
            .chain(&self.secret_files)
            .chain(&self.state_directory)
            .chain(&self.log.audit_file)
            .chain(&backups);
        let private: Vec<&Path> = own.map(PathBuf::as_path).chain(databases).collect();
        for folder in duckdb.allowed_folders() {
            if let Some(file) = private.iter().find(|file| load::resolve(&self.folder, file).starts_with(folder)) {
                bail!("{} holds {}, which sessions must not reach", folder.display(), file.display());
            }
        }
        Ok(())
    }

    /// For a user or a group, whose table is at `path`.
    fn validate_grants(&self, path: &str, name: &str, user: &UserConfig) -> anyhow::Result<()> {
        let grants = self.grants(user);
        ensure!(!grants.is_empty(), "{path}.backends: there are several backends, so list this user's");
        if let Some(other) = user.roles.keys().find(|key| !grants.iter().any(|(backend, _)| backend == *key)) {
            bail!("{path}.roles.{other}: that is not one of this user's backends");
        }
        for (backend, role) in &grants {
            let config = self.backends.get(backend);
            let config = config.with_context(|| format!("{path}.backends: there is no backend {backend:?}"))?;
            config.account(backend, name, *role).with_context(|| path.to_owned())?;
        }
        Ok(())
    }

    fn validate_user(&self, name: &str, user: &UserConfig) -> anyhow::Result<()> {
        ensure!(!name.is_empty() && !name.contains(':'), "users.{name}: a name cannot be empty or hold a colon");
        self.validate_grants(&format!("users.{name}"), name, user)?;
        let needs_password = user.keys.is_none()
            && self.grants(user).iter().any(|(backend, _)| !self.backends[backend].is_passthrough());
        match (&user.password, &user.password_hash) {
            (Some(_), Some(_)) => bail!("users.{name}: give a password or a password_hash, not both"),
            (None, None) if needs_password => bail!("users.{name}: needs password_hash, password_env or password_file"),
            (Some(password), _) if password.expose().is_empty() => bail!("users.{name}: the password is empty"),
            (_, Some(hash)) if !crate::auth::is_password_hash(hash.expose()) => {
                bail!("users.{name}.password_hash: this is no Argon2 hash; `flightgate user passwd {name}` makes one")
            }
            _ => Ok(()),
        }
    }
}
