//! The settings for TLS.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::load::resolve;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TlsConfig {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// With it, every client must present a certificate that it signed.
    pub client_ca: Option<PathBuf>,
}

impl TlsConfig {
    pub(super) fn resolve_paths(&mut self, folder: &Path) {
        for path in [&mut self.certificate, &mut self.key].into_iter().chain(&mut self.client_ca) {
            *path = resolve(folder, path);
        }
    }
}
