//! The certificates that every listener presents and accepts.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

use crate::config::TlsConfig;

/// A client's connection, plain or encrypted.
pub type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

#[derive(Clone)]
pub struct Tls(TlsAcceptor);

impl Tls {
    pub fn load(config: &TlsConfig) -> Result<Self> {
        let chain = read_certificates(&config.certificate).context("tls.certificate")?;
        // The parser's own text can quote a line of the key.
        let key = PrivateKeyDer::from_pem_slice(&read_pem(&config.key).context("tls.key")?).ok();
        let key = key.with_context(|| format!("tls.key: {} holds no unencrypted PEM key", config.key.display()))?;
        let provider = Arc::new(aws_lc_rs::default_provider());
        let clients = match config.client_ca.as_deref().map(read_roots).transpose().context("tls.client_ca")? {
            Some(roots) => WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build()?,
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let server = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let server = server.with_client_cert_verifier(clients).with_single_cert(chain, key);
        let mut server = server.context("tls.key: it cannot be used with the first certificate of tls.certificate")?;
        // MySQL clients name no protocol, and are served all the same.
        server.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(Self(Arc::new(server).into()))
    }

    /// Runs the handshake, which may begin in mid-stream: the door must not have read any of it.
    pub async fn accept(&self, stream: TcpStream) -> io::Result<Stream> {
        let host = stream.peer_addr()?;
        let accepted = self.0.accept(stream).await.inspect_err(|error| {
            // The other kinds are clients that just left, such as a load balancer's probes.
            if error.kind() == ErrorKind::InvalidData {
                tracing::info!(%host, %error, "TLS handshake failed");
            }
        });
        Ok(Either::Right(Box::new(accepted?)))
    }
}

/// For a protocol whose first bytes are the handshake, where there is TLS.
pub async fn secure(tls: Option<Tls>, stream: TcpStream) -> io::Result<Stream> {
    match tls {
        Some(tls) => Box::pin(tls.accept(stream)).await,
        None => Ok(Either::Left(stream)),
    }
}

pub fn read_pem(file: &Path) -> Result<Vec<u8>> {
    let text = std::fs::read_to_string(file).with_context(|| format!("cannot read {} as PEM", file.display()))?;
    Ok(text.trim_start_matches('\u{FEFF}').into())
}

pub fn read_certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let certificates = CertificateDer::pem_slice_iter(&read_pem(file)?).collect::<Result<Vec<_>, _>>();
    let certificates = certificates.unwrap_or_default();
    ensure!(!certificates.is_empty(), "{} is not a file of PEM certificates", file.display());
    Ok(certificates)
}

fn read_roots(file: &Path) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    read_certificates(file)?.into_iter().try_for_each(|certificate| roots.add(certificate))?;
    Ok(roots)
}
