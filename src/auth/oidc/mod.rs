//! Logins with a JWT from an OpenID Connect provider.

mod keys;

use std::sync::Arc;

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Header, Validation};
use keys::Keys;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{User, UserId};
use crate::config::{Config, OidcConfig, Secret, Timeout, UserConfig};
use crate::error::{Error, Result};

/// Begins every such user's name. A configured name cannot hold a colon, so the two kinds never meet.
pub const PREFIX: &str = "oidc:";
const EVERYBODY: &str = "*";
const KEYS_LIFETIME: Timeout = Timeout::minutes(10);
/// How far the issuer's clock may be from ours.
const LEEWAY_SECONDS: u64 = 60;

/// Whether it has the shape of one: three parts, the first of them a JSON object in base64.
pub fn is_jwt(text: &str) -> bool {
    text.starts_with("eyJ") && text.split('.').count() == 3
}

/// What an issuer signed. A session keeps it, so that a reload can map it to a user again.
#[derive(Debug)]
pub struct Claims {
    issuer: String,
    all: Value,
}

impl Claims {
    /// By its name or, for a nested one, a JSON pointer.
    fn get(&self, name: &str) -> &Value {
        if name.starts_with('/') { self.all.pointer(name) } else { self.all.get(name) }.unwrap_or(&Value::Null)
    }

    fn text(&self, name: &str) -> Option<&str> {
        self.get(name).as_str().filter(|text| !text.is_empty())
    }
}

pub struct Provider {
    config: OidcConfig,
    keys: Arc<Keys>,
}

impl Provider {
    /// Asks the issuer nothing: its keys are fetched for the first token, or taken over from `previous`.
    pub fn new(config: &OidcConfig, previous: Option<&Self>) -> anyhow::Result<Self> {
        let keys = Keys::new(config)?;
        let kept = previous.map(|previous| previous.keys.clone()).filter(|old| old.source == keys.source);
        Ok(Self { config: config.clone(), keys: kept.unwrap_or_else(|| Arc::new(keys)) })
    }

    pub async fn verify(&self, token: &Secret) -> Result<Arc<Claims>> {
        let header = jsonwebtoken::decode_header(token.expose()).ok();
        // Anybody could sign with a published key as the shared secret.
        let header = header.filter(|header| header.alg.family() != AlgorithmFamily::Hmac);
        let header = header.ok_or_else(|| refused("its header names no RSA, ECDSA or EdDSA algorithm"))?;
        let lifetime = self.config.keys_lifetime.unwrap_or(KEYS_LIFETIME).duration();
        let checked = self.keys.find_map(&header, lifetime, |key| self.check(token, &header, key)).await?;
        let all = checked.unwrap_or_else(|| Err(refused("no key of oidc.issuer has signed it")))?;
        Ok(Arc::new(Claims { issuer: self.config.issuer.clone(), all }))
    }

    /// Gives nothing unless `key` signed the token.
    fn check(&self, token: &Secret, header: &Header, key: &DecodingKey) -> Option<Result<Value>> {
        let mut rules = Validation { leeway: LEEWAY_SECONDS, validate_nbf: true, ..Validation::new(header.alg) };
        rules.set_required_spec_claims(&["iss", "aud", "exp"]);
        rules.set_issuer(&[&self.config.issuer]);
        rules.set_audience(&[&self.config.audience]);
        let cause = match jsonwebtoken::decode(token.expose(), key, &rules).map_err(|error| error.into_kind()) {
            Ok(token) => return Some(Ok(token.claims)),
            Err(ErrorKind::ExpiredSignature) => "it has expired".into(),
            Err(ErrorKind::ImmatureSignature) => "it is not valid yet".into(),
            Err(ErrorKind::InvalidIssuer) => "its issuer is not oidc.issuer".into(),
            Err(ErrorKind::InvalidAudience) => "its audience is not oidc.audience".into(),
            Err(ErrorKind::MissingRequiredClaim(claim) | ErrorKind::InvalidClaimFormat(claim)) => {
                format!("it has no valid {claim} claim")
            }
            Err(_) => return None,
        };
        Some(Err(refused(&cause)))
    }

    /// The user that the claims make under `config`. On each backend it has the highest role of its groups.
    pub fn user(&self, claims: &Arc<Claims>, config: &Config) -> Result<Arc<User>> {
        let OidcConfig { issuer, name_claim, groups_claim, groups, .. } = &self.config;
        if claims.issuer != *issuer {
            return Err(refused("its issuer is not oidc.issuer"));
        }
        let subject = claims.text("sub").ok_or_else(|| refused("it has no valid sub claim"))?;
        let name = format!("{PREFIX}{}", name_claim.as_ref().and_then(|claim| claims.text(claim)).unwrap_or(subject));

        let claimed = claims.get(groups_claim.as_deref().unwrap_or("groups"));
        let claimed = claimed.as_array().map_or(std::slice::from_ref(claimed), Vec::as_slice);
        let mut own = UserConfig::default();
        for (_, group) in groups.iter().filter(|(name, _)| *name == EVERYBODY || claimed.iter().any(|it| it == *name)) {
            let group = group.as_user();
            own.role = own.role.max(group.role);
            for (backend, role) in config.grants(&group) {
                if !own.backends.contains(&backend) {
                    own.backends.push(backend.clone());
                }
                own.roles.entry(backend).and_modify(|highest| *highest = role.max(*highest)).or_insert(role);
            }
        }
        if own.backends.is_empty() {
            return Err(Error::Denied(format!("{name} is in none of oidc.groups")));
        }
        let digest = Sha256::new().chain_update(Sha256::digest(issuer)).chain_update(subject).finalize();
        let id = UserId(u128::from_be_bytes(std::array::from_fn(|index| digest[index])));
        Ok(Arc::new(User { id, claims: Some(claims.clone()), ..User::new(&name, &own, config, None) }))
    }
}

fn refused(cause: &str) -> Error {
    Error::BadLogin(format!("the JWT is refused: {cause}"))
}
