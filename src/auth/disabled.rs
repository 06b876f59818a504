//! The users whom an operator has barred. A file in `state_directory` carries them over a restart.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use arc_swap::ArcSwap;
use serde::{Deserialize, Serialize};

use super::{User, oidc};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::gateway::Gateway;
use crate::session::Ending;

const FILE: &str = "disabled-users.json";

type Bars = BTreeMap<String, Bar>;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Bar {
    /// The user's `added` setting. Another one means that the name was removed and added again unseen.
    added: Option<String>,
}

#[derive(Default)]
pub struct Disabled {
    bars: ArcSwap<Bars>,
    /// The file that holds just what `bars` does, if any. It is locked for each change.
    saved_in: tokio::sync::Mutex<Option<PathBuf>>,
}

impl Disabled {
    pub fn contains(&self, name: &str) -> bool {
        self.bars.load().contains_key(name)
    }

    pub fn names(&self) -> Vec<String> {
        self.bars.load().keys().cloned().collect()
    }

    pub fn check(&self, user: &User) -> Result<()> {
        if self.contains(&user.name) {
            return Err(Error::BadLogin(format!("the user {} is disabled", user.name)));
        }
        Ok(())
    }

    /// A file that cannot be read stops the start, since going on would let its users in.
    pub async fn load(&self, config: &Config) -> anyhow::Result<()> {
        let Some(file) = file(config) else { return Ok(()) };
        let bars = match std::fs::read(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Bars::new()),
            read => read.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)),
        };
        self.bars.store(Arc::new(bars.with_context(|| format!("state_directory: cannot read {}", file.display()))?));
        *self.saved_in.lock().await = Some(file);
        self.follow(config).await;
        Ok(())
    }

    /// Forgets the users that `config` no longer has, so that a name which comes back starts enabled.
    pub async fn follow(&self, config: &Config) {
        let mut saved_in = self.saved_in.lock().await;
        let old = self.bars.load_full();
        let mut bars = Bars::clone(&old);
        bars.retain(|name, bar| match config.users.get(name) {
            Some(user) => user.added.is_none() || user.added == bar.added,
            None => name.starts_with(oidc::PREFIX),
        });
        if bars != *old || (!bars.is_empty() && *saved_in != file(config)) {
            self.bars.store(Arc::new(bars));
            if let Err(error) = self.save(config, &mut saved_in).await {
                tracing::warn!(%error, "cannot record the disabled users");
            }
        }
    }

    async fn save(&self, config: &Config, saved_in: &mut Option<PathBuf>) -> Result<()> {
        *saved_in = None;
        let Some(file) = file(config) else { return Ok(()) };
        let (bars, path) = (self.bars.load_full(), file.clone());
        tokio::task::spawn_blocking(move || write(&path, &bars)).await?.map_err(|error| {
            Error::Unavailable(format!(
                "this holds only until the gateway stops: cannot write {} (state_directory): {error}",
                file.display()
            ))
        })?;
        *saved_in = Some(file);
        Ok(())
    }
}

impl Gateway {
    /// Bars a user's logins and ends its sessions, or lifts the bar. Returns how many sessions it ended.
    pub async fn set_disabled(&self, by: &User, name: &str, is_disabled: bool) -> Result<usize> {
        let disabled = &self.auth.disabled;
        let mut saved_in = disabled.saved_in.lock().await;
        let config = &self.directory().config;
        let added = match config.users.get(name) {
            Some(user) => user.added.clone(),
            None if name.starts_with(oidc::PREFIX) => None,
            None => return Err(Error::NotFound(format!("there is no user {name:?}"))),
        };
        let mut bars = Bars::clone(&disabled.bars.load());
        if !is_disabled {
            bars.remove(name);
        } else if name == by.name {
            return Err(Error::Invalid("you cannot disable yourself, since you could not undo it".into()));
        } else {
            bars.insert(name.to_owned(), Bar { added });
        }
        // Admission looks under the pool's lock, so a login either sees the bar or is among these sessions.
        disabled.bars.store(Arc::new(bars));
        let mut sessions = self.pool.sessions();
        sessions.retain(|session| {
            is_disabled
                && session.access().user.name == name
                && session.end(Ending::UserDisabled { by: by.name.clone() })
        });
        disabled.save(config, &mut saved_in).await?;
        Ok(sessions.len())
    }
}

fn file(config: &Config) -> Option<PathBuf> {
    config.state_directory.as_ref().map(|folder| folder.join(FILE))
}

/// Replaces the file in one step.
fn write(file: &Path, bars: &Bars) -> io::Result<()> {
    let folder = file.parent().unwrap_or(file);
    std::fs::create_dir_all(folder)?;
    let mut new = tempfile::NamedTempFile::new_in(folder)?;
    new.write_all(&serde_json::to_vec_pretty(bars)?)?;
    new.as_file().sync_all()?;
    new.persist(file)?;
    std::fs::File::open(folder)?.sync_all()
}
