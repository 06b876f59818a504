//! A session's key in the pool.

use std::fmt;

use rand::TryRng;
use rand::rngs::SysRng;
use sha2::{Digest, Sha256};

const LENGTH: usize = 26;

/// It has no `Display`, and its `Debug` is its masked id, so that it cannot reach a log by accident.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Token([u8; LENGTH]);

/// 130 bits from the operating system's generator, as 26 base-32 characters.
pub fn random_text() -> String {
    let mut bits = [0; 17];
    SysRng.try_fill_bytes(&mut bits).expect("the operating system has a random generator");
    let mut text = base32::encode(base32::Alphabet::Rfc4648Lower { padding: false }, &bits);
    text.truncate(LENGTH);
    text
}

impl Token {
    pub fn mint() -> Self {
        Self::parse(&random_text()).expect("the text has a token's length")
    }

    pub fn parse(text: &str) -> Option<Self> {
        text.as_bytes().try_into().ok().map(Self)
    }

    /// For the reply that hands the token to its client.
    pub fn expose(&self) -> &str {
        str::from_utf8(&self.0).expect("it was made from text")
    }

    pub fn masked(&self) -> String {
        Self::mask(self.expose())
    }

    /// The name that logs and errors give to any bearer token.
    pub fn mask(text: &str) -> String {
        let [a, b, c, d, ..]: [u8; 32] = Sha256::digest(text).into();
        format!("sha256:{:08x}", u32::from_be_bytes([a, b, c, d]))
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.masked())
    }
}
