//! API keys. A key is as random as a session's token, so a quick digest is enough to store it by.

use serde::Deserialize;
use sha2::{Digest, Sha256};

use crate::config::Secret;
use crate::session::{Token, random_text};

/// Tells a key from a password or a token, here and for tools that scan for leaked secrets.
const PREFIX: &str = "fgk_";

pub fn mint_key() -> Secret {
    format!("{PREFIX}{}", random_text()).into()
}

pub fn is_key(text: &str) -> bool {
    text.strip_prefix(PREFIX).and_then(Token::parse).is_some()
}

/// In lower-case hex, as `sha256sum` prints it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct KeyDigest(String);

impl KeyDigest {
    pub fn of(key: &Secret) -> Self {
        Self(Sha256::digest(key.expose()).iter().map(|byte| format!("{byte:02x}")).collect())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for KeyDigest {
    type Error = &'static str;

    fn try_from(hex: String) -> Result<Self, Self::Error> {
        let is_digest = hex.len() == 64 && hex.bytes().all(|digit| digit.is_ascii_hexdigit());
        is_digest
            .then(|| Self(hex.to_lowercase()))
            .ok_or("expected 64 hex digits; `flightgate user key add` writes them")
    }
}
