//! Reads the configuration: the file, then the environment's overrides, then the secrets that either points to.

use std::path::{Component, Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, anyhow, bail, ensure};
use toml::{Table, Value};

use super::{BackendConfig, Config, EngineConfig, Secret};
use crate::sql::Dialect;

/// Each has an `_env` and a `_file` form.
const SECRET_KEYS: &[&str] = &["password", "password_hash", "token", "uri", "metrics_token"];

impl Config {
    pub fn load(file: &Path) -> Result<Self> {
        let text = fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
        Self::parse(&text, Some(file))
    }

    /// Reads `text` as if it stood in `file`.
    pub fn parse(text: &str, file: Option<&Path>) -> Result<Self> {
        let origin = file.map_or("the built-in configuration".into(), |file| file.display().to_string());
        let mut table: Table = text.parse().map_err(|error: toml::de::Error| {
            // The parser's own text quotes the line, which may hold a secret.
            let line =
                error.span().map_or(0, |span| text.bytes().take(span.start).filter(|byte| *byte == b'\n').count());
            anyhow!("{origin}, line {}: {}", line + 1, error.message())
        })?;
        let overrides = apply_overrides(&mut table)?;
        Self::from_table(table, file).map_err(|error| {
            let message = format!("{error:#}");
            let key = message.split(':').next().unwrap_or_default();
            let variable = overrides.iter().find(|(path, _)| format!("{path}.").starts_with(&format!("{key}.")));
            anyhow!("{message} (from {})", variable.map_or(&origin, |(_, variable)| variable))
        })
    }

    fn from_table(mut table: Table, file: Option<&Path>) -> Result<Self> {
        let current = env::current_dir()?;
        let file = file.map(|file| current.join(file));
        let folder = resolve(&current, file.as_deref().and_then(Path::parent).unwrap_or(&current));
        let mut secret_files = Vec::new();
        read_secrets(&mut table, "", &folder, &mut secret_files)?;
        if let Some(Value::Table(backends)) = table.get_mut("backends") {
            for (name, backend) in backends {
                if let Value::Table(backend) = backend {
                    *backend = group_backend_keys(name, std::mem::take(backend))?;
                }
            }
        }
        let config: Self = serde_path_to_error::deserialize(table)
            .map_err(|error| anyhow!("{}: {}", ungrouped(&error.path().to_string()), error.inner().message()))?;
        let mut config = Self { file, folder, secret_files, ..config };
        config.complete_own_paths();
        config.complete_backends()?;
        config.validate()?;
        Ok(config)
    }

    fn complete_own_paths(&mut self) {
        let state = self.state_directory.as_deref().or(self.file.as_ref().map(|_| self.folder.as_path()));
        self.state_directory = state.map(|path| resolve(&self.folder, path));
        self.log.audit_file = self.log.audit_file.as_ref().map(|path| resolve(&self.folder, path));
        self.complete_security_paths();
    }

    /// Makes paths absolute, and fills in the variables of `init_sql`.
    fn complete_backends(&mut self) -> Result<()> {
        for (name, backend) in &mut self.backends {
            if let EngineConfig::Flight(flight) = &mut backend.engine {
                flight.tls_ca = flight.tls_ca.as_ref().map(|path| resolve(&self.folder, path));
                self.secret_files.extend(flight.tls_ca.clone());
            }
            if let EngineConfig::Adbc(adbc) = &mut backend.engine
                && (adbc.driver.extension().is_some() || adbc.driver.components().count() > 1)
            {
                adbc.driver = self.folder.join(&adbc.driver);
            }
            let EngineConfig::Duckdb(duckdb) = &mut backend.engine else { continue };
            if duckdb.file().is_some() {
                duckdb.path = resolve(&self.folder, &duckdb.path);
            }
            duckdb.temp_directory = duckdb.temp_directory.as_ref().map(|path| resolve(&self.folder, path));
            for path in duckdb.allowed_paths.iter_mut().filter(|path| !path.contains("://")) {
                *path = resolve(&self.folder, Path::new(path)).to_string_lossy().into_owned();
            }
            if let Some(sql) = &mut duckdb.init_sql {
                *sql = fill_variables(sql.expose()).with_context(|| format!("backends.{name}.init_sql"))?;
            }
        }
        Ok(())
    }
}

/// The absolute form of `path`, with links followed as far as it exists.
pub fn resolve(folder: &Path, path: &Path) -> PathBuf {
    folder.join(path).components().fold(PathBuf::new(), |mut resolved, component| {
        if component == Component::ParentDir {
            resolved.pop();
        } else {
            resolved.push(component);
        }
        fs::canonicalize(&resolved).unwrap_or(resolved)
    })
}

/// Applies each `FLIGHTGATE_A__B`, and returns the keys that were set, each with its variable.
fn apply_overrides(root: &mut Table) -> Result<Vec<(String, String)>> {
    let mut applied = Vec::new();
    for (variable, text) in env::vars_os().filter_map(|(name, text)| Some((name.into_string().ok()?, text))) {
        let Some(rest) = variable.strip_prefix("FLIGHTGATE_").filter(|rest| rest.contains("__")) else { continue };
        let text = text.into_string().map_err(|_| anyhow!("{variable} is not UTF-8"))?;
        let (mut table, mut path) = (&mut *root, Vec::new());
        let mut parts = rest.split("__").peekable();
        while let Some(part) = parts.next() {
            let key = table.keys().find(|key| key.eq_ignore_ascii_case(part)).cloned().unwrap_or(part.to_lowercase());
            path.push(key.clone());
            if parts.peek().is_none() {
                let secret = secret_key(&key);
                // One form of a secret replaces the others.
                table.retain(|other, _| secret.is_none() || secret_key(other) != secret);
                let typed = text.parse::<Value>().ok().filter(|_| secret.is_none());
                table.insert(key, typed.unwrap_or(Value::String(text)));
                break;
            }
            let inner = table.entry(key).or_insert(Table::new().into()).as_table_mut();
            table = inner.with_context(|| format!("{}: this is not a table (from {variable})", path.join(".")))?;
        }
        applied.push((path.join("."), variable));
    }
    Ok(applied)
}

/// The secret that `key` is a form of.
fn secret_key(key: &str) -> Option<&'static str> {
    let plain = key.strip_suffix("_env").or(key.strip_suffix("_file")).unwrap_or(key);
    SECRET_KEYS.iter().copied().find(|secret| *secret == plain)
}

/// Replaces each `_env` and `_file` form by the secret itself.
fn read_secrets(table: &mut Table, path: &str, folder: &Path, files: &mut Vec<PathBuf>) -> Result<()> {
    for (key, mut value) in std::mem::take(table) {
        let path = format!("{path}{key}");
        let key = match (&mut value, secret_key(&key)) {
            (Value::Table(inner), _) => {
                read_secrets(inner, &format!("{path}."), folder, files)?;
                key
            }
            (Value::String(text), Some(secret)) => {
                if key.ends_with("_env") {
                    *text = env::var(&text).map_err(|_| anyhow!("{path}: the variable {text} is not set"))?;
                } else if key.ends_with("_file") {
                    let file = folder.join(&text);
                    let content = fs::read_to_string(&file).with_context(|| format!("{path}: cannot read {text}"))?;
                    *text = Secret::from_file_text(&content).expose().to_owned();
                    files.push(file);
                }
                secret.to_owned()
            }
            (_, Some(_)) => bail!("{path}: expected a string in quotes"),
            (_, None) => key,
        };
        ensure!(table.insert(key.clone(), value).is_none(), "{path}: {key} is given in more than one form");
    }
    Ok(())
}

fn group_backend_keys(name: &str, mut flat: Table) -> Result<Table> {
    let Some(Value::String(kind)) = flat.remove("kind") else {
        bail!("backends.{name}.kind: expected \"duckdb\", \"flight\" or \"adbc\"");
    };
    let mut take = |keys: &[&str]| -> Table { keys.iter().filter_map(|key| flat.remove_entry(*key)).collect() };
    let mut grouped = take(BackendConfig::COMMON_KEYS);
    if kind != "duckdb" {
        grouped.insert("account".into(), take(BackendConfig::ACCOUNT_KEYS).into());
        grouped.insert("upstream".into(), take(BackendConfig::UPSTREAM_KEYS).into());
    }
    grouped.insert("engine".into(), Table::from_iter([(kind, flat.into())]).into());
    Ok(grouped)
}

/// A key's path as the file spells it.
fn ungrouped(path: &str) -> String {
    match path.split('.').collect::<Vec<_>>().as_slice() {
        ["backends", name, "engine"] => format!("backends.{name}.kind"),
        ["backends", name, "engine", _, rest @ ..] | ["backends", name, "account" | "upstream", rest @ ..] => {
            [&["backends", name], rest].concat().join(".")
        }
        _ => path.to_owned(),
    }
}

/// Replaces each `${NAME}` by that variable's value, as a quoted literal.
fn fill_variables(sql: &str) -> Result<Secret> {
    let mut pieces = sql.split("${");
    let mut filled = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (name, rest) = piece.split_once('}').context("a ${ is not closed")?;
        ensure!(
            !(filled.ends_with('\'') && rest.starts_with('\'')),
            "${{{name}}} brings its own quotes; remove those around it"
        );
        let value = env::var(name).map_err(|_| anyhow!("the variable {name} is not set"))?;
        filled.extend([&Dialect::Duckdb.quote_text(&value), rest]);
    }
    Ok(filled.into())
}
