//! Copies a database while it serves.
//!
//! The file and its write-ahead log are copied while no checkpoint can run, which gives what a crash at that moment
//! would leave. The copy is then opened, and the log folded into it. Unlike a copy made with SQL, this keeps everything
//! as it is stored, and no session can reach it on the way.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::Path;
use std::sync::Arc;

use super::database::Database;
use super::host::Settings;
use super::seat::Seat;
use crate::config::DuckdbConfig;
use crate::error::{Error, Result};
use crate::stop::Stop;

/// How much is copied between two looks at whether to stop.
const PIECE: u64 = 64 << 20;

/// Returns the size of `target`, which appears only once it is whole. It blocks.
pub fn back_up(seat: &Seat, Settings { name, config }: Settings, target: &Path) -> Result<u64> {
    let (Some(source), Some(folder)) = (config.file(), target.parent()) else {
        return Err(Error::Unsupported(format!("the backend {name} is in memory, and has no file to copy")));
    };
    let failed =
        |cause: &dyn std::fmt::Display| Error::Internal(format!("cannot write {}: {cause:#}", target.display()));
    let on_disk = |error: io::Error| failed(&error);
    fs::create_dir_all(folder).map_err(on_disk)?;
    let scratch = tempfile::Builder::new().prefix("unfinished-").tempdir_in(folder).map_err(on_disk)?;
    // The database takes its name from its file, and the log may refer to that name.
    let copy = scratch.path().join(source.file_name().unwrap_or_default());

    let stop = Arc::new(Stop::default());
    seat.call(&stop, |session| {
        // A transaction that has changed the catalog holds checkpoints off. This one is never committed.
        session.command("BEGIN")?;
        session.command(&format!("CREATE SCHEMA flightgate_backup_{:032x}", rand::random::<u128>()))?;
        let copied = copy_files(source, &copy, &stop);
        session.command("ROLLBACK")?;
        copied.map_err(on_disk)
    })?;

    let config = DuckdbConfig { path: copy.clone(), init_sql: None, ..config };
    Database::open(&name, &config).map_err(|cause| failed(&cause))?.checkpoint().map_err(|cause| failed(&cause))?;
    let publish = || {
        File::open(&copy)?.sync_all()?;
        fs::rename(&copy, target)?;
        File::open(folder)?.sync_all()?;
        Ok(fs::metadata(target)?.len())
    };
    publish().map_err(on_disk)
}

/// The log goes first: the blocks that it refers to are in the file by then.
fn copy_files(source: &Path, copy: &Path, stop: &Stop) -> io::Result<()> {
    match File::open(source.with_added_extension("wal")) {
        Ok(log) => copy_file(&log, &copy.with_added_extension("wal"), stop)?,
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        Err(error) => return Err(error),
    }
    copy_file(&File::open(source)?, copy, stop)
}

/// Copies as much as `source` holds now, however it grows meanwhile.
fn copy_file(source: &File, target: &Path, stop: &Stop) -> io::Result<()> {
    let (mut source, mut target) = (source.take(source.metadata()?.len()), File::create_new(target)?);
    while io::copy(&mut (&mut source).take(PIECE), &mut target)? > 0 {
        stop.check().map_err(io::Error::other)?;
    }
    Ok(())
}
