//! The types of single settings.

use std::fmt;
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde::de::{Deserializer, Error};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    #[default]
    Reader,
    Writer,
    Admin,
}

impl fmt::Display for Role {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Reader => "reader",
            Self::Writer => "writer",
            Self::Admin => "admin",
        })
    }
}

/// Text that is never printed. Its equality is for comparing configurations, not for checking a login.
#[derive(Clone, Debug, Deserialize)]
#[serde(transparent)]
pub struct Secret(SecretString);

impl Secret {
    /// Without what an editor puts around a file's one line.
    pub fn from_file_text(text: &str) -> Self {
        text.trim_start_matches('\u{FEFF}').trim_end_matches(['\r', '\n']).to_owned().into()
    }

    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.expose() == other.expose()
    }
}

/// A length of time, where 0 means never. It is ordered so that never is the longest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timeout(Duration);

impl Timeout {
    /// Far enough never to come, and near enough to add to any instant.
    pub const NEVER: Self = Self::minutes(1000 * 365 * 24 * 60);

    pub const fn minutes(minutes: u64) -> Self {
        Self(Duration::from_secs(minutes * 60))
    }

    pub fn new(duration: Duration) -> Self {
        if duration.is_zero() { Self::NEVER } else { Self(duration).min(Self::NEVER) }
    }

    pub fn from_seconds(seconds: f64) -> Result<Self, String> {
        Duration::try_from_secs_f64(seconds).map(Self::new).map_err(|_| format!("{seconds} is not a number of seconds"))
    }

    pub fn duration(self) -> Duration {
        self.0
    }

    /// Whole seconds, rounded up so that only never is 0.
    pub fn seconds(self) -> u64 {
        if self == Self::NEVER { 0 } else { self.0.as_secs_f64().ceil() as u64 }
    }
}

impl std::str::FromStr for Timeout {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse() {
            Ok(seconds) => Self::from_seconds(seconds),
            Err(_) => humantime::parse_duration(text)
                .map(Self::new)
                .map_err(|_| format!("{text:?} is not a duration such as \"30s\", \"15m\" or \"8h\"")),
        }
    }
}

impl fmt::Display for Timeout {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        if *self == Self::NEVER {
            formatter.write_str("never")
        } else {
            humantime::format_duration(self.0).fmt(formatter)
        }
    }
}

impl<'de> Deserialize<'de> for Timeout {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "expected a duration such as \"15m\", or a number of seconds")]
        enum Written {
            Seconds(f64),
            Text(String),
        }
        match Written::deserialize(deserializer)? {
            Written::Seconds(seconds) => Self::from_seconds(seconds),
            Written::Text(text) => text.parse(),
        }
        .map_err(D::Error::custom)
    }
}

pub fn address<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SocketAddr, D::Error> {
    let text = String::deserialize(deserializer)?;
    let address = text.to_socket_addrs().ok().and_then(Iterator::min);
    address.ok_or_else(|| D::Error::custom(format!("{text:?} is not an address such as \"127.0.0.1:32010\"")))
}

pub fn some_address<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<SocketAddr>, D::Error> {
    address(deserializer).map(Some)
}
