//! The configurations that `serve` makes for a newcomer.

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};

use super::{Config, EngineConfig, Secret};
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
    let text = format!(
        "backends.demo = {{ kind = 'duckdb', path = ':memory:' }}\nusers.{USER} = {{ role = 'admin', password = {} }}",
        toml::Value::from(password.expose())
    );
    let mut config = Config::parse(&text, None)?;
    if let Some(EngineConfig::Duckdb(duckdb)) = config.backends.get_mut("demo").map(|backend| &mut backend.engine) {
        duckdb.init_sql = Some(include_str!("demo.sql").to_owned().into());
    }
    Ok(config)
}
