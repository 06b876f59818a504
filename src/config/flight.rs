//! The settings of a Flight SQL upstream.

use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Result, ensure};
use http::Uri;
use http::uri::Authority;
use serde::Deserialize;

use super::BackendConfig;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FlightConfig {
    pub urls: Vec<Location>,
    /// Each is a host, or a host and port, in which `*` stands for any text.
    #[serde(default)]
    pub trusted_endpoint_hosts: Vec<String>,
    pub tls_ca: Option<PathBuf>,
}

impl FlightConfig {
    /// Whether the upstream's credentials may be sent there.
    pub fn trusts(&self, location: &Location) -> bool {
        let matches = |pattern: &String| {
            let pattern = pattern.to_ascii_lowercase();
            // `10.0.*` means addresses, not a name such as `10.0.example.com`.
            let is_numeric = pattern.contains('.') && !pattern.contains(char::is_alphabetic);
            (!is_numeric || location.host().parse::<IpAddr>().is_ok())
                && [location.host(), location.authority.as_str()].iter().any(|text| is_match(&pattern, text))
        };
        self.urls.contains(location) || self.trusted_endpoint_hosts.iter().any(matches)
    }

    pub(super) fn validate(&self, name: &str, backend: &BackendConfig) -> Result<()> {
        ensure!(!self.urls.is_empty(), "backends.{name}.urls: there is none");
        for (key, account) in backend.accounts() {
            let key = format!("backends.{name}{key}");
            ensure!(account.uri.is_none(), "{key}.uri: a Flight backend takes urls");
            let (has_user, has_token) = (account.username.is_some(), account.token.is_some());
            ensure!(!(has_user && has_token), "{key}.token: give a username or a token, not both");
            ensure!(has_user || account.password.is_none(), "{key}.username: a password needs one");
        }
        Ok(())
    }
}

fn is_match(pattern: &str, text: &str) -> bool {
    let Some((start, pattern)) = pattern.split_once('*') else { return pattern == text };
    text.strip_prefix(start).is_some_and(|text| (0..=text.len()).any(|skip| is_match(pattern, &text[skip..])))
}

/// Where a Flight server listens.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct Location {
    /// The host, in lower case, and the port.
    pub authority: Authority,
    pub tls: bool,
}

impl Location {
    pub fn host(&self) -> &str {
        self.authority.host().trim_matches(['[', ']'])
    }

    pub fn is_unspecified(&self) -> bool {
        self.host().parse::<IpAddr>().is_ok_and(|address| address.is_unspecified())
    }
}

impl FromStr for Location {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // The text is not quoted, since it may hold a password.
        const EXPECTED: &str = "expected grpc://host:port or grpc+tls://host:port";
        let uri: Uri = text.to_ascii_lowercase().parse().map_err(|_| EXPECTED)?;
        let tls = match uri.scheme_str() {
            Some("grpc" | "grpc+tcp") => false,
            Some("grpc+tls") => true,
            _ => return Err(EXPECTED),
        };
        let is_bare = uri.path() == "/" && uri.query().is_none() && !text.contains('@');
        let authority = uri.authority().filter(|authority| authority.port().is_some() && !authority.host().is_empty());
        Ok(Self { authority: authority.filter(|_| is_bare).ok_or(EXPECTED)?.clone(), tls })
    }
}

impl TryFrom<String> for Location {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}://{}", if self.tls { "grpc+tls" } else { "grpc" }, self.authority)
    }
}

#[cfg(test)]
mod tests {
    use super::FlightConfig;

    #[test]
    fn credentials_go_only_to_the_urls_and_the_patterns() {
        let text = "urls = ['grpc://fe:8070']\ntrusted_endpoint_hosts = ['*.Pods.local', '10.0.*', 'be-*:8050', '::1']";
        let config: FlightConfig = toml::from_str(text).unwrap();
        let trusts = |address: &&str| config.trusts(&format!("grpc+tcp://{address}").parse().unwrap());
        assert!(["FE:8070", "a.b.pods.local:1", "10.0.3.7:1", "be-2:8050", "[::1]:1"].iter().all(trusts));
        assert!(!["fe:8071", "pods.local:1", "a.pods.local.test:1", "10.0.test:1", "be-2:1"].iter().any(trusts));
    }
}
