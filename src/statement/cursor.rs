//! Tickets, and reading the results that they name.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arrow_schema::SchemaRef;
use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};
use tokio::time::Instant;

use super::spool::Spool;
use super::{Answer, Handle, Running};
use crate::error::{Error, Result};
use crate::ipc::Message;
use crate::session::{Caller, Session, SessionId};

/// Names a result, and the session that ran its statement.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    pub(super) session: SessionId,
    pub(super) statement: Handle,
}

impl Ticket {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let (session, statement) = bytes.split_first_chunk().ok_or_else(unknown_ticket)?;
        Ok(Self { session: SessionId(u32::from_be_bytes(*session)), statement: Handle::parse(statement) })
    }
}

impl From<Ticket> for Bytes {
    fn from(ticket: Ticket) -> Self {
        [&ticket.session.0.to_be_bytes()[..], &ticket.statement.0].concat().into()
    }
}

pub(super) fn unknown_ticket() -> Error {
    Error::NotFound(
        "there is no such result: the ticket is unknown, it was read already, or its session has ended".into(),
    )
}

/// A result being read. Dropping it stops the statement.
pub struct Cursor {
    pub schema: SchemaRef,
    pub encoded_schema: Bytes,
    /// It ends in an error unless it gave every row.
    pub messages: BoxStream<'static, Result<Message>>,
}

struct Reading {
    found: Found,
    reader: Arc<Session>,
}

struct Found {
    owner: Arc<Session>,
    running: Arc<Running>,
}

impl Found {
    fn spool(&self) -> &Spool {
        self.running.result.get().expect("only a statement with a result is found")
    }

    fn renew(&self) -> Option<Duration> {
        let timeout = self.owner.access().user.result_timeout.duration();
        self.spool().expiry(Some(Instant::now() + timeout)).map(|_| timeout)
    }
}

impl Drop for Reading {
    fn drop(&mut self) {
        let Found { owner, running } = &self.found;
        owner.touch();
        if !Arc::ptr_eq(owner, &self.reader) {
            self.reader.touch();
            self.reader.holdings.lock().end(running, None);
        }
        running.stop.fire(Error::Cancelled("the client stopped reading".into()));
    }
}

impl Caller {
    pub fn fetch(&self, ticket: Ticket) -> Result<Cursor> {
        let found = self.find(ticket)?;
        let spool = found.spool();
        spool.claim()?;
        let (schema, encoded_schema) = (spool.schema.clone(), spool.encoded_schema.clone());
        if !Arc::ptr_eq(&found.owner, self) {
            // So that the stream keeps this session busy, and ends with it.
            self.holdings.lock().add(&found.running);
        }
        let messages = stream::try_unfold(Reading { found, reader: Arc::clone(self) }, |reading| async {
            let running = &reading.found.running;
            let Some(entry) = running.stop.guard(reading.found.spool().pop()).await? else { return Ok(None) };
            let message = entry.load().await?;
            running.add_bytes(message.size() as u64);
            reading.reader.bytes.fetch_add(message.size() as u64, Relaxed);
            Ok(Some((message, reading)))
        });
        Ok(Cursor { schema, encoded_schema, messages: messages.boxed() })
    }

    /// Stops a statement and drops its result.
    pub fn cancel(&self, ticket: Ticket) -> Result<()> {
        let reason = Error::Cancelled(format!("the statement was cancelled by {}", self.access().user.name));
        self.find(ticket)?.running.stop.fire(reason);
        Ok(())
    }

    /// Starts `result_timeout` afresh, and returns it. There is none for a result that is being read.
    pub fn renew(&self, ticket: Ticket) -> Result<Option<Duration>> {
        Ok(self.find(ticket)?.renew())
    }

    /// Waits up to `patience` for a result's first rows. While there are none, also gives the engine's progress.
    pub async fn poll(&self, ticket: Ticket, patience: Duration) -> Result<(Answer, Option<Option<f64>>)> {
        let found = self.find(ticket)?;
        let (spool, running) = (found.spool(), &found.running);
        found.renew();
        let ready = tokio::time::timeout(patience, running.stop.guard(spool.ready())).await;
        let is_ready = ready.ok().transpose()?.is_some() || running.rows() > 0;
        let answer =
            Answer { ticket, schema: spool.schema.clone(), encoded_schema: spool.encoded_schema.clone(), rows: None };
        Ok((answer, (!is_ready).then(|| running.progress.get())))
    }

    /// Any session of the same user may use a ticket. To any other it does not exist.
    fn find(&self, ticket: Ticket) -> Result<Found> {
        let owner = if ticket.session == self.id {
            Arc::clone(self)
        } else {
            let owner = self.gateway.pool.get(ticket.session.0.into()).ok();
            owner.filter(|owner| owner.access().user.id == self.access().user.id).ok_or_else(unknown_ticket)?
        };
        let running = owner.holdings.lock().find(ticket.statement)?;
        running.result.get().ok_or_else(unknown_ticket)?;
        Ok(Found { owner, running })
    }
}
