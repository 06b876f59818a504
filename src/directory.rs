//! The configuration in force, with its users and backends. It never changes: a reload replaces it whole.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use tokio_util::task::TaskTracker;

use crate::auth::{KeyDigest, Provider, User};
use crate::backend::{self, Backend};
use crate::config::{Account, Config, Role};
use crate::error::{Error, Result};
use crate::gauge::Held;
use crate::net::tls::Tls;

pub struct Directory {
    pub config: Config,
    pub tls: Option<Tls>,
    pub oidc: Option<Provider>,
    pub users: HashMap<String, Arc<User>>,
    /// The owner of each API key.
    pub keys: HashMap<KeyDigest, Arc<User>>,
    pub backends: BTreeMap<String, Arc<Backend>>,
}

impl Directory {
    /// A name that `previous` has keeps its identity. A backend whose settings are the same is kept as it is.
    pub async fn build(
        config: Config,
        previous: Option<&Self>,
        held: &Held,
        tasks: &TaskTracker,
    ) -> anyhow::Result<Self> {
        let tls = config.tls.as_ref().map(Tls::load).transpose()?;
        anyhow::ensure!(
            previous.is_none_or(|previous| previous.tls.is_some() == tls.is_some()),
            "tls: turning it on or off needs a restart"
        );
        let provider = previous.and_then(|previous| previous.oidc.as_ref());
        let oidc = config.oidc.as_ref().map(|oidc| Provider::new(oidc, provider)).transpose()?;
        // Last, because it is the one step that a failure would have to undo.
        let old = previous.map(|previous| previous.backends.clone()).unwrap_or_default();
        let backends = backend::open_all(&config.backends, &old, held, tasks).await?;
        Ok(Self { tls, oidc, ..Self::new(config, backends, previous) })
    }

    pub fn new(config: Config, backends: BTreeMap<String, Arc<Backend>>, previous: Option<&Self>) -> Self {
        let users = config.users.iter().map(|(name, own)| {
            let old = previous.and_then(|previous| previous.users.get(name));
            (name.clone(), Arc::new(User::new(name, own, &config, old.map(Arc::as_ref))))
        });
        let users: HashMap<_, _> = users.collect();
        let keys = config
            .users
            .iter()
            .flat_map(|(name, own)| own.keys.iter().flatten().map(|key| (key.sha256.clone(), users[name].clone())));
        Self { keys: keys.collect(), users, backends, config, tls: None, oidc: None }
    }

    /// The Flight or ADBC backend that SQL means by `name`, which may be in another letter case.
    pub fn upstream_named(&self, name: &str) -> Option<&Arc<Backend>> {
        let alike = self.backends.values().filter(|backend| backend.name.eq_ignore_ascii_case(name));
        alike.filter(|backend| backend.config.upstream.is_some()).max_by_key(|backend| backend.name == name)
    }

    /// What `user` may do on the backend that it names, or on its default one.
    pub fn access(&self, user: &Arc<User>, backend: Option<&str>) -> Result<Access> {
        let name = backend.or(user.grants.first().map(|(name, _)| name.as_str())).unwrap_or_default();
        let backend = self.backends.get(name).ok_or_else(|| not_granted(user, name))?;
        let access = Access { user: user.clone(), backend: backend.clone() };
        access.grant()?;
        Ok(access)
    }

    /// What became of `access`. There is none if its user or its backend was removed.
    pub fn successor(&self, access: &Access) -> Result<Access, Removed> {
        let user = match &access.user.claims {
            Some(claims) => self.oidc.as_ref().and_then(|provider| provider.user(claims, &self.config).ok()),
            None => self.users.get(&access.user.name).cloned(),
        };
        let user = user.filter(|user| user.id == access.user.id).ok_or(Removed::User)?;
        let backend = self.backends.get(&access.backend.name).filter(|backend| backend.id == access.backend.id);
        Ok(Access { user, backend: backend.ok_or(Removed::Backend)?.clone() })
    }
}

pub enum Removed {
    User,
    Backend,
}

/// A user on a backend.
#[derive(Clone)]
pub struct Access {
    pub user: Arc<User>,
    pub backend: Arc<Backend>,
}

impl Access {
    /// The user's role and upstream account. This fails once a reload has taken the grant away.
    pub fn grant(&self) -> Result<(Role, &Account)> {
        let Self { user, backend } = self;
        let role = user.role_on(&backend.name).ok_or_else(|| not_granted(user, &backend.name))?;
        Ok((role, backend.config.account(&backend.name, &user.name, role)?))
    }
}

fn not_granted(user: &User, backend: &str) -> Error {
    let granted: Vec<_> = user.grants.iter().map(|(name, _)| name.as_str()).collect();
    Error::Denied(format!(
        "{} has no grant on the backend {backend:?}; its backends are: {}",
        user.name,
        granted.join(", ")
    ))
}
