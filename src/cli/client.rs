//! How operator commands reach the admin RPC.

use std::env;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Channel, Endpoint};

use crate::auth::Credentials;
use crate::config::{Secret, starter};
use crate::proto::admin::admin_client::AdminClient;

pub const ENVIRONMENT: &str = "\
Operator commands read:
  FLIGHTGATE_ADMIN     the admin address [default: http://127.0.0.1:32011]
  FLIGHTGATE_USER      an admin's name [default: admin]
  FLIGHTGATE_PASSWORD  that admin's password [default: ask]";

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
    let url = if url.contains("://") { url } else { format!("http://{url}") };
    let http = url.replacen("grpc://", "http://", 1).replacen("grpc+tls://", "https://", 1);
    let endpoint = Endpoint::from_shared(http).with_context(|| format!("{variable}: {url:?} is not a URL"))?;
    let channel = endpoint.connect_timeout(Duration::from_secs(10)).connect().await;
    channel.map_err(|error| anyhow!("cannot reach a gateway at {url} ({variable}): {}", anyhow!(error).root_cause()))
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

/// Connects, and makes one call.
pub async fn call<T>(call: impl AsyncFnOnce(&mut Client) -> Result<tonic::Response<T>, tonic::Status>) -> Result<T> {
    let channel = connect("FLIGHTGATE_ADMIN", "http://127.0.0.1:32011").await?;
    let authorize = Authorize(authorization()?);
    let mut client = AdminClient::with_interceptor(channel, authorize).max_decoding_message_size(usize::MAX);
    Ok(call(&mut client).await.map_err(|status| anyhow!("{}", status.message()))?.into_inner())
}
