//! Changes the users in a configuration file, and keeps its comments and layout.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, bail, ensure};
use toml_edit::{Array, DocumentMut, InlineTable, Item, Table, TableLike, value};

use super::{Role, Secret};
use crate::auth::{KeyDigest, hash_password};

/// The file alone: editing it needs none of the secrets that it points to.
pub struct ConfigFile {
    path: PathBuf,
    document: DocumentMut,
    crlf: bool,
    /// Edits take turns, or one could undo another, and bring a revoked key back.
    _lock: File,
}

pub struct UserSummary {
    pub name: String,
    pub role: String,
    pub backends: Vec<String>,
    pub keys: Vec<String>,
}

impl ConfigFile {
    pub fn open(path: &Path) -> Result<Self> {
        let read = fs::canonicalize(path).and_then(|path| {
            // The folder, since saving replaces the file.
            let lock = File::open(path.parent().unwrap_or(&path))?;
            lock.lock()?;
            Ok((fs::read_to_string(&path)?, path, lock))
        });
        let (text, path, _lock) = read.with_context(|| format!("cannot read {}", path.display()))?;
        let document =
            text.parse().map_err(|error: toml_edit::TomlError| anyhow!("{}: {}", path.display(), error.message()))?;
        Ok(Self { path, document, crlf: text.contains("\r\n"), _lock })
    }

    pub fn users(&self) -> Vec<UserSummary> {
        let summary = |(name, user): (&str, &Item)| {
            let listed = user.get("backends").and_then(Item::as_array);
            let listed = listed.map(|list| list.iter().filter_map(|name| Some(name.as_str()?.to_owned())).collect());
            UserSummary {
                name: name.to_owned(),
                role: user.get("role").and_then(Item::as_str).map_or(Role::default().to_string(), str::to_owned),
                backends: listed.unwrap_or_else(|| self.backends()),
                keys: user.get("keys").map(key_names).unwrap_or_default(),
            }
        };
        self.entries("users").map(summary).collect()
    }

    pub fn add_user(&mut self, name: &str, role: Role, backends: &[String]) -> Result<()> {
        ensure!(!name.is_empty() && !name.contains(':'), "a user's name cannot be empty or hold a colon");
        let known = self.backends();
        if let Some(unknown) = backends.iter().find(|backend| !known.contains(backend)) {
            bail!("there is no backend {unknown:?}; the file has {}", known.join(", "));
        }
        ensure!(
            !backends.is_empty() || known.len() < 2,
            "name the user's backends with --backend: {}",
            known.join(", ")
        );
        let users = self.users_mut()?;
        ensure!(!users.contains_key(name), "the user {name:?} exists already");
        let mut user = Table::new();
        user["role"] = value(role.to_string());
        if !backends.is_empty() {
            user["backends"] = value(Array::from_iter(backends));
        }
        user["added"] = value(humantime::format_rfc3339_millis(SystemTime::now()).to_string());
        users.insert(name, Item::Table(user));
        Ok(())
    }

    pub fn set_password(&mut self, name: &str, password: &Secret) -> Result<()> {
        ensure!(!password.expose().is_empty(), "the password is empty");
        let user = self.user_mut(name)?;
        for other in ["password", "password_env", "password_file", "password_hash_env", "password_hash_file"] {
            user.remove(other);
        }
        let item = user.entry("password_hash").or_insert(Item::None);
        let mut hash = toml_edit::Value::from(hash_password(password));
        if let Some(old) = item.as_value() {
            *hash.decor_mut() = old.decor().clone();
        }
        *item = Item::Value(hash);
        Ok(())
    }

    pub fn add_key(&mut self, user: &str, name: &str, key: &Secret) -> Result<()> {
        let keys = self.keys_mut(user)?;
        ensure!(!keys.iter().any(|key| key_name(key) == Some(name)), "{user} has a key named {name:?} already");
        let entry = InlineTable::from_iter([("name", name), ("sha256", KeyDigest::of(key).as_str())]);
        keys.push_formatted(toml_edit::Value::from(entry).decorated("\n  ", ""));
        keys.set_trailing_comma(true);
        if !keys.trailing().as_str().is_some_and(|text| text.contains('\n')) {
            keys.set_trailing("\n");
        }
        Ok(())
    }

    pub fn revoke_key(&mut self, user: &str, name: &str) -> Result<()> {
        let keys = self.keys_mut(user)?;
        let before = keys.len();
        keys.retain(|key| key_name(key) != Some(name));
        ensure!(keys.len() < before, "{user} has no key named {name:?}");
        Ok(())
    }

    /// Makes the list, if the user has none.
    pub fn keys_mut(&mut self, user: &str) -> Result<&mut Array> {
        let keys = self.user_mut(user)?.entry("keys").or_insert(value(Array::new()));
        keys.make_value();
        keys.as_array_mut().with_context(|| format!("users.{user}.keys is not a list"))
    }

    pub fn remove_user(&mut self, name: &str) -> Result<()> {
        self.user_mut(name)?;
        let admins = self.users().into_iter().filter(|user| user.role.eq_ignore_ascii_case(&Role::Admin.to_string()));
        ensure!(
            !admins.map(|admin| admin.name).eq([name]),
            "{name} is the last admin; add another first, with `flightgate user add NAME --role admin`"
        );
        self.users_mut()?.remove(name);
        Ok(())
    }

    pub fn user_mut(&mut self, name: &str) -> Result<&mut dyn TableLike> {
        let user = self.users_mut()?.get_mut(name).and_then(Item::as_table_like_mut);
        user.with_context(|| format!("there is no user {name:?}"))
    }

    /// Replaces the file in one step, with the same owner and mode.
    pub fn save(self) -> Result<()> {
        let text = self.document.to_string();
        let text = if self.crlf { text.replace("\r\n", "\n").replace('\n', "\r\n") } else { text };
        let replace = || -> std::io::Result<()> {
            let old = fs::metadata(&self.path)?;
            let mut new = tempfile::NamedTempFile::new_in(self.path.parent().unwrap_or(&self.path))?;
            new.write_all(text.as_bytes())?;
            fchown(&new, Some(old.uid()), Some(old.gid()))?;
            new.as_file().set_permissions(old.permissions())?;
            new.as_file().sync_all()?;
            new.persist(&self.path)?;
            Ok(())
        };
        replace().with_context(|| format!("cannot write {}", self.path.display()))
    }

    fn backends(&self) -> Vec<String> {
        self.entries("backends").map(|(name, _)| name.to_owned()).collect()
    }

    fn entries(&self, table: &str) -> impl Iterator<Item = (&str, &Item)> {
        self.document.get(table).and_then(Item::as_table_like).into_iter().flat_map(TableLike::iter)
    }

    fn users_mut(&mut self) -> Result<&mut dyn TableLike> {
        let mut headless = Table::new();
        headless.set_implicit(true);
        self.document
            .entry("users")
            .or_insert(Item::Table(headless))
            .as_table_like_mut()
            .context("users is not a table")
    }
}

fn key_name(key: &toml_edit::Value) -> Option<&str> {
    key.as_inline_table()?.get("name")?.as_str()
}

fn key_names(keys: &Item) -> Vec<String> {
    let keys = keys.clone().into_value().ok();
    keys.iter().filter_map(|keys| keys.as_array()).flatten().filter_map(key_name).map(str::to_owned).collect()
}
