//! The RSA key with which a client hides its password where there is no TLS.

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::error::Unspecified;
use aws_lc_rs::rsa::{KeySize, OAEP_SHA1_MGF1SHA1, OaepPrivateDecryptingKey, PrivateDecryptingKey};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;

use crate::error::{Error, Result};

/// Made when a client first asks for it, which takes a tenth of a second, and never stored.
#[derive(Default)]
pub struct Key(OnceCell<(PrivateDecryptingKey, String)>);

impl Key {
    pub async fn public_pem(&self) -> Result<&str> {
        let failed = |_| Error::Internal("cannot make an RSA key".into());
        let (_, pem) = self.0.get_or_try_init(|| async { spawn_blocking(generate).await?.map_err(failed) }).await?;
        Ok(pem)
    }

    /// Gives nothing for bytes that were not encrypted to this key.
    pub async fn decrypt(&self, ciphertext: &[u8]) -> Option<Vec<u8>> {
        let key = self.0.get().map(|(key, _)| key.clone()).filter(|key| key.key_size_bytes() == ciphertext.len())?;
        let ciphertext = ciphertext.to_vec();
        let decrypt = move || {
            let (key, mut room) = (OaepPrivateDecryptingKey::new(key).ok()?, vec![0; ciphertext.len()]);
            Some(key.decrypt(&OAEP_SHA1_MGF1SHA1, &ciphertext, &mut room, None).ok()?.to_vec())
        };
        spawn_blocking(decrypt).await.ok()?
    }
}

fn generate() -> Result<(PrivateDecryptingKey, String), Unspecified> {
    let key = PrivateDecryptingKey::generate(KeySize::Rsa2048)?;
    let der = key.public_key().as_der()?;
    let lines: Vec<_> = der.as_ref().chunks(48).map(|line| STANDARD.encode(line)).collect();
    Ok((key, format!("-----BEGIN PUBLIC KEY-----\n{}\n-----END PUBLIC KEY-----\n", lines.join("\n"))))
}
