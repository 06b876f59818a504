use std::sync::Arc;

use super::Password;
use super::oidc::Claims;
use crate::config::{Config, Role, Timeout, UserConfig};

/// A user's identity. It outlasts changes to the user's settings, but not the removal of the name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct UserId(pub u128);

/// A user with the settings that one reading of the configuration gave it.
#[derive(Debug)]
pub struct User {
    pub id: UserId,
    pub name: String,
    /// Whether the user runs the gateway itself. Its role on a backend is in `grants`.
    pub is_admin: bool,
    /// Backends by name, the default first.
    pub grants: Vec<(String, Role)>,
    pub max_connections: usize,
    pub max_running: usize,
    pub wait_timeout: Timeout,
    pub disconnected_timeout: Timeout,
    pub query_timeout: Timeout,
    pub result_timeout: Timeout,
    /// For a user who comes from a JWT, and not from the configuration.
    pub claims: Option<Arc<Claims>>,
    pub(super) password: Option<Arc<Password>>,
}

impl User {
    /// `previous` is the user of the same name that this one replaces.
    pub fn new(name: &str, own: &UserConfig, config: &Config, previous: Option<&Self>) -> Self {
        let limits = &config.limits;
        let password = Password::from_config(own).map(|password| {
            let unchanged =
                previous.and_then(|previous| previous.password.clone()).filter(|old| old.is_stored_as(&password));
            unchanged.unwrap_or_else(|| Arc::new(password))
        });
        Self {
            id: previous.map_or_else(|| UserId(rand::random()), |previous| previous.id),
            name: name.to_owned(),
            is_admin: own.role == Role::Admin,
            grants: config.grants(own),
            max_connections: own.max_user_connections.unwrap_or(limits.max_user_connections),
            max_running: own.max_user_running.unwrap_or(limits.max_user_running).get(),
            wait_timeout: own.wait_timeout.unwrap_or(limits.wait_timeout),
            disconnected_timeout: own.disconnected_timeout.unwrap_or(limits.disconnected_timeout),
            query_timeout: own.query_timeout.unwrap_or(limits.query_timeout),
            result_timeout: own.result_timeout.unwrap_or(limits.result_timeout),
            claims: None,
            password,
        }
    }

    pub fn role_on(&self, backend: &str) -> Option<Role> {
        self.grants.iter().find(|(name, _)| name == backend).map(|(_, role)| *role)
    }

    pub fn has_password(&self) -> bool {
        self.password.is_some()
    }
}
