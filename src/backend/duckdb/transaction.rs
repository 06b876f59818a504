//! Begins and ends transactions, the session's and those that the gateway puts around a statement.

use std::sync::Arc;

use super::errand;
use super::errors::is_starved_commit;
use super::run::{Call, Session};
use crate::config::Role;
use crate::error::{Error, Result};

impl Call<'_> {
    /// Unless the session has one open, a reader gets a read-only transaction, and a change of rows one to `commit`.
    pub fn transact<T>(&self, changes_rows: bool, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let is_reader = self.context.role == Role::Reader;
        if self.in_transaction || !(is_reader || changes_rows) {
            return work();
        }
        self.session.steer(if is_reader { "BEGIN READ ONLY" } else { "BEGIN" })?;
        let outcome = work();
        // A late interrupt must not leave the transaction open.
        self.job.interrupt_with(Arc::new(|| ()));
        if outcome.is_ok() {
            self.commit()?;
        } else {
            self.session.steer("ROLLBACK").ok();
        }
        outcome
    }

    /// Commits take turns, so that none can follow one that has failed before the engine is told to stop.
    pub fn commit(&self) -> Result<()> {
        let _turn = (self.context.role > Role::Reader).then(|| self.session.database.commits.lock());
        if let Err(stopped) = self.job.check() {
            self.session.steer("ROLLBACK")?;
            return Err(stopped);
        }
        self.session.steer("COMMIT")
    }
}

impl Session {
    /// Begins or ends a transaction. If that fails, none is open when the next call starts.
    pub fn steer(&self, sql: &str) -> Result<()> {
        self.command(sql).inspect_err(|error| {
            self.note_failure(error);
            self.owes_rollback.set(true);
            self.settle().ok();
        })
    }

    /// Even a rollback needs memory, so it may have to be tried again.
    pub fn settle(&self) -> Result<()> {
        if self.owes_rollback.get() {
            match self.command("ROLLBACK") {
                Err(error) if !error.to_string().contains("no transaction is active") => return Err(error),
                _ => self.owes_rollback.set(false),
            }
        }
        Ok(())
    }

    /// The engine does not undo the rows and keys that a commit had appended when its memory ran out, and the next
    /// commit would mix them with its own. The write-ahead log has none of them, so the database is opened again.
    pub fn note_failure(&self, error: &Error) {
        if is_starved_commit(error)
            && let Ok(connection) = self.database.connect()
        {
            errand::fail_fatally(&connection);
        }
    }
}
