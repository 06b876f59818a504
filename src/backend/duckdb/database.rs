//! Opens the database, runs the operator's set-up, and locks the engine.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow};
use arrow_flight::sql::SqlInfo;
use duckdb_neo::Parameters;
use duckdb_neo::connection::Connection;
use duckdb_neo::environment::{Environment, StorageLocation};
use duckdb_neo::instance::{AttachBuilder, Instance, InstanceBuilder};
use duckdb_neo::vector::Unknown;
use parking_lot::Mutex;

use super::gate::{self, Gate, PRINTS_PROGRESS};
use super::trees::Trees;
use super::types::Types;
use super::{errand, lock, remote, scan};
use crate::backend::metadata::Facts;
use crate::config::DuckdbConfig;
use crate::error::Result;
use crate::memory;
use crate::sql::Dialect;

/// What a session may still `SET` once the engine is locked. The gate keeps the change to that session.
const SESSION_SETTINGS: &[&str] = &[
    "Calendar",
    "TimeZone",
    "default_collation",
    "default_null_order",
    "default_order",
    "enable_progress_bar",
    "errors_as_json",
    "explain_output",
    "ieee_floating_point_ops",
    "integer_division",
    "order_by_non_integer_literal",
    "pivot_limit",
    "preserve_identifier_case",
    "preserve_insertion_order",
    "scalar_subquery_error_on_multiple_rows",
    "schema",
    "search_path",
    PRINTS_PROGRESS,
];

pub struct Database {
    instance: Instance,
    pub gate: Gate,
    pub facts: Facts,
    pub types: Types,
    pub trees: Arc<Trees>,
    pub commits: Mutex<()>,
    // These come after `instance`, so that they outlast it.
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    locked_file: Option<File>,
    _spill: Spill,
    _lock: Option<File>,
}

impl Database {
    pub fn open(name: &str, config: &DuckdbConfig) -> anyhow::Result<Self> {
        let setting = |key: &str| format!("backends.{name}.{key}");
        let lock = config.file().map(lock::beside).transpose().with_context(|| setting("path"))?;
        let spill = Spill::new(config);
        let instance = InstanceBuilder::new()
            .option("temp_directory", spill.0.to_string_lossy())
            // Without it, some values change on their way to Arrow.
            .option("arrow_lossless_conversion", "true")
            .option("default_transaction_invalidation_policy", "SYNTACTIC_ERRORS_DO_NOT_INVALIDATE")
            .build(Environment::new()?)?;
        let location = config
            .file()
            .map_or(StorageLocation::InMemory, |file| StorageLocation::OnDisk(file.to_string_lossy().into()));
        let new_file = config.new_file();
        instance.attach(AttachBuilder::new(location).make_default()).map_err(words).with_context(|| setting("path"))?;
        let locked_file = config.file().map(lock::take_over).transpose().with_context(|| setting("path"))?;
        if let Some(file) = new_file {
            tracing::warn!(backend = name, ?file, "created a new, empty database, because the file did not exist");
        }

        let connection = instance.connect()?;
        let run = |sql: &str| -> anyhow::Result<()> {
            connection
                .parse(sql)
                .map_err(words)?
                .try_for_each(|statement| connection.execute(statement?, Parameters::None).map(drop))
                .map_err(words)
        };
        let text = |text: &str| Dialect::Duckdb.quote_text(text);
        // A compiled-in DuckDB has no time zones without it.
        let icu = cfg!(feature = "bundled").then_some("icu");
        for extension in icu.into_iter().chain(config.extensions.iter().map(String::as_str)).map(text) {
            let loaded =
                run(&format!("LOAD {extension}")).or_else(|_| run(&format!("INSTALL {extension}; LOAD {extension}")));
            loaded.with_context(|| setting("extensions"))?;
        }
        let has_weak_cipher = has_weak_cipher(config);
        run(&format!(
            "SET GLOBAL force_mbedtls_unsafe = {has_weak_cipher}; SET GLOBAL temp_file_encryption = {}",
            !config.allow_plaintext_spill
        ))?;
        // A lower limit can start a spill, so the cipher is chosen first.
        let default_memory = memory::for_a_database().map(|bytes| format!("{bytes} bytes"));
        for (key, option, value) in [
            ("memory_limit", "memory_limit", config.memory_limit.clone().or(default_memory)),
            ("threads", "threads", config.threads.map(|threads| threads.to_string())),
            ("max_temp_size", "max_temp_directory_size", config.max_temp_size.clone()),
        ] {
            if let Some(value) = value {
                run(&format!("SET GLOBAL {option} = {}", text(&value))).with_context(|| setting(key))?;
            }
        }
        errand::register(&connection)?;
        scan::register(&connection)?;
        remote::register(&connection)?;
        if let Some(sql) = &config.init_sql {
            gate::check_cipher(sql.expose(), has_weak_cipher).with_context(|| setting("init_sql"))?;
            run(sql.expose()).with_context(|| setting("init_sql"))?;
        }

        // The engine looks for stored secrets when it first needs one, which the lock would make an error.
        run("FROM duckdb_secrets()")?;
        let (gate, facts) = survey(&connection, config, has_weak_cipher)?;
        let list = |items: &mut dyn Iterator<Item = &str>| items.map(text).collect::<Vec<_>>().join(", ");
        run(&format!(
            "SET GLOBAL allowed_directories = [{}];
             SET GLOBAL autoinstall_known_extensions = false;
             SET GLOBAL autoload_known_extensions = false;
             SET GLOBAL enable_external_access = false;
             SET GLOBAL allowed_configs = [{}];
             SET GLOBAL lock_configuration = true",
            list(&mut config.allowed_paths.iter().map(String::as_str)),
            list(&mut SESSION_SETTINGS.iter().copied()),
        ))
        .with_context(|| setting("allowed_paths"))?;
        let (types, trees, commits) = Default::default();
        Ok(Self { instance, gate, facts, types, trees, commits, locked_file, _spill: spill, _lock: lock })
    }

    pub fn connect(&self) -> Result<Connection> {
        Ok(self.instance.connect()?)
    }

    /// Whether a fatal error has made the engine refuse all work until it is opened again.
    pub fn is_invalid(&self) -> bool {
        let probe =
            || self.instance.connect()?.query("SELECT txid_current()", Parameters::None)?.next_chunk().map(drop);
        probe().is_err_and(|error| error.message.contains("has been invalidated"))
    }

    /// Starts writing the blocks that the engine has put in its file, so that their commit waits less for the disk.
    /// A failure is left for that commit to report.
    pub fn write_behind(&self) {
        #[cfg(target_os = "linux")]
        if let Some(file) = self.locked_file.as_ref().map(std::os::fd::AsRawFd::as_raw_fd) {
            // SAFETY: the descriptor is open, and the call takes only numbers.
            unsafe { libc::sync_file_range(file, 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
        }
    }

    pub fn checkpoint(&self) -> Result<()> {
        self.connect()?.execute("CHECKPOINT", Parameters::None)?;
        Ok(())
    }
}

/// SQL can read spill files, and they hold every session's rows. `httpfs` brings the engine's proper cipher.
pub fn has_weak_cipher(config: &DuckdbConfig) -> bool {
    !config.allow_plaintext_spill && !config.extensions.iter().any(|name| name == "httpfs")
}

/// The engine's message without the SQL that it quotes, which may hold a secret.
pub fn words(error: duckdb_neo::Error) -> anyhow::Error {
    anyhow!("{}", error.message.split("\n\nLINE ").next().unwrap_or_default())
}

/// Where the engine spills. SQL may read this folder, so its name is random. The engine creates it at first need.
struct Spill(PathBuf);

impl Spill {
    fn new(config: &DuckdbConfig) -> Self {
        let beside = config.file().and_then(Path::parent).map(Path::to_owned);
        let parent = config.temp_directory.clone().or(beside).unwrap_or_else(std::env::temp_dir);
        Self(parent.join(format!("flightgate-spill-{:032x}", rand::random::<u128>())))
    }
}

impl Drop for Spill {
    fn drop(&mut self) {
        fs::remove_dir_all(&self.0).ok();
    }
}

/// Lists what the engine has, now that its extensions are loaded.
fn survey(connection: &Connection, config: &DuckdbConfig, has_weak_cipher: bool) -> anyhow::Result<(Gate, Facts)> {
    let mut result = connection.query(include_str!("survey.sql"), Parameters::None)?;
    let chunk = result.next_chunk()?.context("the engine described nothing")?;
    let list = |column| -> anyhow::Result<Vec<String>> {
        let text: Option<String> = chunk.get_vector_at::<Unknown>(column)?.get_value_slow(0)?.get()?;
        Ok(text.unwrap_or_default().split_whitespace().map(str::to_owned).collect())
    };
    let ids = [
        SqlInfo::SqlKeywords,
        SqlInfo::SqlNumericFunctions,
        SqlInfo::SqlStringFunctions,
        SqlInfo::SqlDatetimeFunctions,
        SqlInfo::SqlSystemFunctions,
    ];
    let facts = Facts {
        name: "DuckDB".into(),
        version: list(1)?.concat(),
        dialect: Dialect::Duckdb,
        transactions: true,
        ingest: true,
        lists: ids.into_iter().zip(2..).map(|(id, column)| Ok((id, list(column)?))).collect::<anyhow::Result<_>>()?,
        ..Facts::default()
    };
    Ok((Gate::new(list(0)?, &config.allowed_functions, has_weak_cipher), facts))
}
