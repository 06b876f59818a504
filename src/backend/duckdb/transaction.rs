//! Begins and ends transactions, the session's and those that the gateway puts around a statement.

use std::sync::Arc;

use super::errand;
use super::errors::{is_out_of_memory, is_starved_commit};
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
        let Err(error) = self.session.command("COMMIT") else { return Ok(()) };
        self.session.note_failure(&error);
        // The statement needs memory of its own, both before the commit and after it.
        match (is_out_of_memory(&error), self.session.roll_back()) {
            (true, Ok(false)) => Ok(()),
            (true, Err(_)) => Err(Error::Unavailable(format!("the transaction's outcome is unknown: {error}"))),
            _ => Err(error),
        }
    }
}

impl Session {
    /// Begins or rolls back. If that fails, no transaction is open when the next call starts.
    pub fn steer(&self, sql: &str) -> Result<()> {
        self.command(sql).inspect_err(|_| drop(self.roll_back()))
    }

    pub fn settle(&self) -> Result<()> {
        if self.owes_rollback.get() { self.roll_back().map(drop) } else { Ok(()) }
    }

    /// Returns whether a transaction was open. Even a rollback needs memory, so it may have to be tried again.
    fn roll_back(&self) -> Result<bool> {
        let outcome = match self.command("ROLLBACK") {
            Err(error) if error.to_string().contains("no transaction is active") => Ok(false),
            outcome => outcome.map(|()| true),
        };
        self.owes_rollback.set(outcome.is_err());
        outcome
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
