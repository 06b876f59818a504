//! How operator commands reach the admin RPC.

use std::env;
use std::error::Error;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};

use crate::auth::Credentials;
use crate::config::{Secret, starter};
use crate::net::tls::read_pem;
use crate::proto::admin::admin_client::AdminClient;

pub const ENVIRONMENT: &str = "\
Operator commands read:
  FLIGHTGATE_ADMIN     the admin address [default: http://127.0.0.1:32011]
  FLIGHTGATE_USER      an admin's name [default: admin]
  FLIGHTGATE_PASSWORD  that admin's password, API key or JWT [default: ask]
  FLIGHTGATE_TLS_CA    a PEM file to trust for https [default: the system's roots]
  FLIGHTGATE_TLS_CERTIFICATE, FLIGHTGATE_TLS_KEY  a client certificate, where one is required";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub type Client = AdminClient<InterceptedService<Channel, Authorize>>;

#[derive(Clone)]
pub struct Authorize(AsciiMetadataValue);

impl Interceptor for Authorize {
    fn call(&mut self, mut request: tonic::Request<()>) -> Result<tonic::Request<()>, tonic::Status> {
        request.metadata_mut().insert("authorization", self.0.clone());
        Ok(request)
    }
}

pub fn password_from_environment() -> Option<Secret> {
    env::var("FLIGHTGATE_PASSWORD").ok().filter(|password| !password.is_empty()).map(Secret::from)
}

/// Connects to the address in the environment's `variable`.
pub async fn connect(variable: &str, default: &str) -> Result<Channel> {
    let url = env::var(variable).unwrap_or(default.into());
    let tls = tls_from_environment()?;
    let scheme = if tls.is_some() { "https" } else { "http" };
    let url = if url.contains("://") { url } else { format!("{scheme}://{url}") };
    let http = url.replacen("grpc://", "http://", 1).replacen("grpc+tls://", "https://", 1);
    let mut endpoint = Endpoint::from_shared(http).with_context(|| format!("{variable}: {url:?} is not a URL"))?;
    if endpoint.uri().scheme() == Some(&http::uri::Scheme::HTTPS) {
        let tls = tls.unwrap_or_else(|| ClientTlsConfig::new().with_native_roots());
        endpoint = endpoint.tls_config(tls.timeout(CONNECT_TIMEOUT)).context("cannot set up TLS (FLIGHTGATE_TLS_*)")?;
    }
    let channel = endpoint.connect_timeout(CONNECT_TIMEOUT).connect().await;
    channel.map_err(|error| anyhow!("cannot reach a gateway at {url} ({variable}): {}", anyhow!(error).root_cause()))
}

/// Gives nothing if none of the variables is set.
fn tls_from_environment() -> Result<Option<ClientTlsConfig>> {
    let read = |variable: &'static str| {
        let file = env::var_os(variable).filter(|file| !file.is_empty());
        file.map(|file| read_pem(file.as_ref()).context(variable)).transpose()
    };
    let identity = match (read("FLIGHTGATE_TLS_CERTIFICATE")?, read("FLIGHTGATE_TLS_KEY")?) {
        (Some(certificate), Some(key)) => Some(Identity::from_pem(certificate, key)),
        (None, None) => None,
        _ => bail!("set both FLIGHTGATE_TLS_CERTIFICATE and FLIGHTGATE_TLS_KEY, or neither"),
    };
    let tls = match read("FLIGHTGATE_TLS_CA")? {
        Some(ca) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca)),
        None if identity.is_none() => return Ok(None),
        None => ClientTlsConfig::new().with_native_roots(),
    };
    Ok(Some(identity.into_iter().fold(tls, ClientTlsConfig::identity)))
}

/// The `authorization` header of the user that the environment names.
pub fn authorization() -> Result<AsciiMetadataValue> {
    let user = env::var("FLIGHTGATE_USER").unwrap_or(starter::USER.into());
    let password = match password_from_environment() {
        Some(password) => password,
        None => rpassword::prompt_password(format!("Password for {user}: "))
            .context("cannot ask for a password; set FLIGHTGATE_PASSWORD")?
            .into(),
    };
    Ok(Credentials::Password { user, password }.to_header().parse()?)
}

pub async fn connect_admin() -> Result<Channel> {
    connect("FLIGHTGATE_ADMIN", "127.0.0.1:32011").await
}

/// Connects, and makes one call.
pub async fn call<T>(call: impl AsyncFnOnce(&mut Client) -> Result<tonic::Response<T>, tonic::Status>) -> Result<T> {
    let channel = connect_admin().await?;
    let authorize = Authorize(authorization()?);
    let mut client = AdminClient::with_interceptor(channel, authorize).max_decoding_message_size(usize::MAX);
    let reply = call(&mut client).await.map_err(|status| match status.source() {
        // It did not come from a gateway. A refused certificate, or plain text at a TLS port, shows only now.
        Some(_) => anyhow!(
            "lost the connection to FLIGHTGATE_ADMIN: {}. With TLS it needs https, and may need a client certificate",
            anyhow!(status).root_cause()
        ),
        None => anyhow!("{}", status.message()),
    });
    Ok(reply?.into_inner())
}
