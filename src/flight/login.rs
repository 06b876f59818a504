//! From a call's headers to its session.

use std::time::Duration;

use http::header::{AUTHORIZATION, USER_AGENT};
use http::{HeaderMap, HeaderValue};

use super::Connection;
use super::wire::Body;
use crate::auth::Credentials;
use crate::error::{Error, Result};
use crate::session::{Arrival, Caller, Protocol, Token};

/// Some clients report an error if a handshake is answered before they have ended their side of it.
const HANDSHAKE_END: Duration = Duration::from_secs(2);

impl Connection {
    /// Returns the token of the client's session.
    pub(super) async fn handshake(&self, headers: &HeaderMap, body: Body) -> Result<Token> {
        tokio::time::timeout(HANDSHAKE_END, body.discard()).await.ok();
        match credentials(headers)? {
            login @ Credentials::Password { .. } => {
                Ok(Box::pin(self.gateway.log_in(&login, &self.arrival(headers))).await?.token)
            }
            // JDBC and ODBC go on sending their own token and ignore ours, so a lasting session would leak.
            Credentials::Bearer(_) => Ok(self.resolve(headers).await?.0.token),
        }
    }

    /// Also returns the token to offer, if this call opened its session.
    pub(super) async fn resolve(&self, headers: &HeaderMap) -> Result<(Caller, Option<Token>)> {
        let credentials = credentials(headers)?;
        if let Some(token) = session_token(&credentials) {
            return Ok((self.gateway.pool.resolve(&token, &self.link)?, None));
        }
        let (caller, is_new) = Box::pin(self.gateway.resolve_credential(&credentials, &self.arrival(headers))).await?;
        let token = is_new.then_some(caller.token);
        Ok((caller, token))
    }

    fn arrival<'a>(&'a self, headers: &'a HeaderMap) -> Arrival<'a> {
        let text = |value: &'a HeaderValue| str::from_utf8(value.as_bytes()).ok();
        Arrival {
            protocol: Protocol::Flight,
            link: &self.link,
            host: self.gateway.directory().config.listen.client(self.peer.address, headers),
            client: headers.get(USER_AGENT).and_then(text).unwrap_or_default(),
            backend: headers.get("backend").and_then(text),
        }
    }
}

/// ADBC can send its credential beside the token that it has taken up. The token wins.
fn credentials(headers: &HeaderMap) -> Result<Credentials> {
    let all = headers.get_all(AUTHORIZATION).iter().map(|value| Credentials::from_header(value.as_bytes()));
    all.max_by_key(|credentials| credentials.as_ref().ok().map(|credentials| session_token(credentials).is_some()))
        .unwrap_or_else(|| {
            Err(Error::BadLogin("the call has no authorization header; log in with a user name and password".into()))
        })
}

fn session_token(credentials: &Credentials) -> Option<Token> {
    let Credentials::Bearer(token) = credentials else { return None };
    Token::parse(token.expose())
}

/// In the initial headers, because ADBC does not look in the trailers.
pub fn offer(token: &Token, headers: &mut HeaderMap) {
    if let Ok(mut value) = HeaderValue::try_from(format!("Bearer {}", token.expose())) {
        value.set_sensitive(true);
        headers.insert(AUTHORIZATION, value);
    }
}
