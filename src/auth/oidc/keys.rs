//! An issuer's signing keys: found by discovery, kept for a while, and fetched again when none of them fits.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use arc_swap::ArcSwapOption;
use backon::{ExponentialBuilder, Retryable};
use http_body_util::{BodyExt, Limited};
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{DecodingKey, Header};
use reqwest::{Certificate, Client, Url};
use rustls::pki_types::CertificateDer;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::Instant;

use crate::config::OidcConfig;
use crate::error::{Error, Result};
use crate::net::tls::read_certificates;

/// Strangers can cause fetches, so these are spaced out. A token waits for the next one rather than be refused.
const FETCH_GAP: Duration = Duration::from_secs(1);
/// For a whole fetch, with its retries.
const FETCH_DEADLINE: Duration = Duration::from_secs(5);
/// How long old keys go on serving, after they could not be renewed, before that is tried again.
const OUTAGE_GAP: Duration = Duration::from_secs(30);
const LARGEST_DOCUMENT: usize = 1 << 20;

pub struct Keys {
    pub source: Source,
    /// With the moment when they were asked for.
    known: ArcSwapOption<(Instant, Vec<Key>)>,
    /// Held during a fetch.
    last: Mutex<Option<Attempt>>,
}

#[derive(PartialEq)]
pub struct Source {
    issuer: String,
    roots: Option<Vec<CertificateDer<'static>>>,
}

struct Key {
    id: Option<String>,
    key: DecodingKey,
}

struct Attempt {
    began: Instant,
    /// Stays `None` if its caller left before the end.
    worked: Option<bool>,
}

impl Keys {
    pub fn new(config: &OidcConfig) -> anyhow::Result<Self> {
        secure_url(&config.issuer).context("oidc.issuer")?;
        let roots = config.ca.as_deref().map(read_certificates).transpose().context("oidc.ca")?;
        let source = Source { issuer: config.issuer.clone(), roots };
        Ok(Self { source, known: ArcSwapOption::empty(), last: Mutex::default() })
    }

    /// Tries the keys that `header` may mean. It gives nothing only after trying those that the issuer has now.
    pub async fn find_map<T>(
        &self,
        header: &Header,
        lifetime: Duration,
        attempt: impl Fn(&DecodingKey) -> Option<T>,
    ) -> Result<Option<T>> {
        let arrived = Instant::now();
        let find = || {
            let known = self.known.load_full()?;
            let mut meant = known.1.iter().filter(|key| header.kid.is_none() || key.id == header.kid);
            meant.find_map(|key| attempt(&key.key))
        };
        if self.known.load().as_ref().is_some_and(|known| known.0.elapsed() > lifetime) {
            self.renew(arrived).await;
        }
        if let Some(found) = find() {
            return Ok(Some(found));
        }
        if !self.fetch_since(arrived, self.last.lock().await).await {
            return Err(Error::Unavailable("the keys of oidc.issuer cannot be fetched; the log has the cause".into()));
        }
        Ok(find())
    }

    /// One call renews the keys, and the others go on with the old ones, so that an outage stalls nobody else.
    async fn renew(&self, now: Instant) {
        let Ok(last) = self.last.try_lock() else { return };
        if !last.as_ref().is_some_and(|last| last.worked == Some(false) && last.began.elapsed() < OUTAGE_GAP) {
            self.fetch_since(now, last).await;
        }
    }

    /// Returns whether a fetch that began after `moment` worked. All who wait for one share it.
    async fn fetch_since(&self, moment: Instant, mut last: MutexGuard<'_, Option<Attempt>>) -> bool {
        match *last {
            Some(Attempt { began, worked: Some(worked) }) if began >= moment => return worked,
            Some(Attempt { began, .. }) => tokio::time::sleep_until(began + FETCH_GAP).await,
            None => {}
        }
        let attempt = last.insert(Attempt { began: Instant::now(), worked: None });
        let retries = ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).with_max_times(2);
        let fetched = tokio::time::timeout(FETCH_DEADLINE, (|| self.source.fetch()).retry(retries)).await;
        let fetched = fetched.context("it did not answer in time").flatten();
        let worked = *attempt.worked.insert(fetched.is_ok());
        match fetched {
            Ok(keys) => self.known.store(Some(Arc::new((attempt.began, keys)))),
            Err(error) => tracing::warn!(error = format!("{error:#}"), "cannot fetch the keys of oidc.issuer"),
        }
        worked
    }
}

impl Source {
    async fn fetch(&self) -> anyhow::Result<Vec<Key>> {
        #[derive(Deserialize)]
        struct Discovery {
            issuer: String,
            jwks_uri: String,
        }
        #[derive(Deserialize)]
        struct KeySet {
            keys: Vec<serde_json::Value>,
        }
        let url = format!("{}/.well-known/openid-configuration", self.issuer.trim_end_matches('/'));
        let Discovery { issuer, jwks_uri } = self.get(&url).await?;
        ensure!(issuer == self.issuer, "it calls itself {issuer:?}, and oidc.issuer must be exactly that");
        let KeySet { keys } = self.get(&jwks_uri).await?;
        // A key of a kind that is unknown here must not spoil the others.
        let keys = keys.into_iter().filter_map(|key| serde_json::from_value::<Jwk>(key).ok());
        let keys = keys.filter(|jwk| jwk.common.public_key_use != Some(PublicKeyUse::Encryption));
        Ok(keys.filter_map(|jwk| Some(Key { key: DecodingKey::from_jwk(&jwk).ok()?, id: jwk.common.key_id })).collect())
    }

    async fn get<T: DeserializeOwned>(&self, url: &str) -> anyhow::Result<T> {
        let url = secure_url(url)?;
        // A redirect could lead to plain HTTP.
        let mut client = Client::builder().redirect(reqwest::redirect::Policy::none());
        if is_loopback(&url) {
            client = client.no_proxy();
        }
        if let Some(roots) = &self.roots {
            let roots: reqwest::Result<Vec<_>> = roots.iter().map(|root| Certificate::from_der(root)).collect();
            client = client.tls_certs_only(roots?);
        }
        let response = client.build()?.get(url.clone()).send().await?;
        ensure!(response.status().is_success(), "{url} answered {}", response.status());
        let body = Limited::new(reqwest::Body::from(response), LARGEST_DOCUMENT).collect().await;
        let body = body.map_err(anyhow::Error::from_boxed).with_context(|| url.clone())?;
        serde_json::from_slice(&body.to_bytes()).with_context(|| url)
    }
}

fn secure_url(text: &str) -> anyhow::Result<Url> {
    let is_secure = |url: &Url| url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url));
    Url::parse(text)
        .ok()
        .filter(is_secure)
        .with_context(|| format!("{text:?} is not an https URL, nor http on loopback"))
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}
