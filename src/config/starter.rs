//! The configurations that `serve` makes for a newcomer.

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};

use super::{Config, EngineConfig, Role, Secret, data};
use crate::auth::hash_password;

pub const USER: &str = "admin";

/// Writes a first configuration file, which only its owner can read.
pub fn write(file: &Path, password: &Secret) -> Result<()> {
    let text = include_str!("starter.toml").replace("PASSWORD_HASH", &hash_password(password));
    let created = OpenOptions::new().write(true).create_new(true).mode(0o600).open(file);
    created
        .and_then(|mut file| file.write_all(text.as_bytes()))
        .with_context(|| format!("cannot write {}", file.display()))
}

/// Sample tables in memory.
pub fn demo(password: &Secret) -> Result<Config> {
    in_memory("demo", include_str!("demo.sql").into(), Role::Admin, password)
}

/// Files as tables. The user is the gateway's admin, but only reads them.
pub fn data(tables: &[data::Table], password: &Secret) -> Result<Config> {
    in_memory("data", data::init_sql(tables)?, Role::Reader, password)
}

fn in_memory(backend: &str, init_sql: String, role: Role, password: &Secret) -> Result<Config> {
    let text = format!(
        "backends.{backend} = {{ kind = 'duckdb', path = ':memory:' }}
         users.{USER} = {{ role = 'admin', roles.{backend} = '{role}', password = {} }}",
        toml::Value::from(password.expose())
    );
    let mut config = Config::parse(&text, None)?;
    // Set after parsing, which would take a `${` in a file's name for a variable.
    if let Some(EngineConfig::Duckdb(duckdb)) = config.backends.get_mut(backend).map(|backend| &mut backend.engine) {
        duckdb.init_sql = Some(init_sql.into());
    }
    Ok(config)
}
