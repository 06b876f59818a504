//! The settings for TLS, single sign-on, API keys and proxies.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use ipnet::IpNet;
use serde::Deserialize;

use super::load::resolve;
use super::{Config, Role, Timeout, UserConfig};
use crate::auth::{KeyDigest, Provider};
use crate::net::tls::Tls;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TlsConfig {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// With it, every client must present a certificate that it signed.
    pub client_ca: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OidcConfig {
    pub issuer: String,
    pub audience: String,
    /// Trusted in place of the system's roots.
    pub ca: Option<PathBuf>,
    pub name_claim: Option<String>,
    pub groups_claim: Option<String>,
    pub keys_lifetime: Option<Timeout>,
    #[serde(default)]
    pub groups: BTreeMap<String, GroupConfig>,
}

/// What a group's members may do. The keys mean what they mean for a user.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GroupConfig {
    role: Role,
    backends: Vec<String>,
    roles: BTreeMap<String, Role>,
}

impl GroupConfig {
    pub fn as_user(&self) -> UserConfig {
        let Self { role, backends, roles } = self.clone();
        UserConfig { role, backends, roles, ..UserConfig::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ApiKey {
    pub name: String,
    pub sha256: KeyDigest,
}

/// One address, or a network.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Network(pub IpNet);

impl TryFrom<String> for Network {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        network.map(Self).map_err(|_| format!("{text:?} is not an address or a network such as \"10.0.0.0/8\""))
    }
}

impl Config {
    /// Makes the paths absolute, and keeps sessions from the files that decide who gets in.
    pub(super) fn complete_security_paths(&mut self) {
        let complete = |path: &mut PathBuf| *path = resolve(&self.folder, path);
        let mut private = Vec::new();
        if let Some(tls) = &mut self.tls {
            complete(&mut tls.certificate);
            private.extend([&mut tls.key].into_iter().chain(&mut tls.client_ca));
        }
        private.extend(self.oidc.as_mut().and_then(|oidc| oidc.ca.as_mut()));
        for path in private {
            complete(path);
            self.secret_files.push(path.clone());
        }
    }

    pub(super) fn validate_security(&self) -> Result<()> {
        self.tls.as_ref().map(Tls::load).transpose()?;
        let mut digests = BTreeSet::new();
        for (name, user) in &self.users {
            for key in user.keys.iter().flatten() {
                ensure!(
                    digests.insert(&key.sha256),
                    "users.{name}.keys: the key {:?} is listed twice in this file",
                    key.name
                );
            }
        }
        let Some(oidc) = &self.oidc else { return Ok(()) };
        Provider::new(oidc, None)?;
        ensure!(!oidc.audience.is_empty(), "oidc.audience: it is empty");
        ensure!(!oidc.groups.is_empty(), "oidc.groups: there is none, so nobody could log in; \"*\" holds everybody");
        oidc.groups.iter().try_for_each(|(name, group)| {
            self.validate_grants(&format!("oidc.groups.{name}"), "\"oidc:NAME\"", &group.as_user())
        })
    }
}
