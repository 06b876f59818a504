//! A statement's turn in its session's lane: the one place that calls a backend.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use tokio::sync::OwnedMutexGuard;

use super::admission::Admission;
use super::clock::Clock;
use super::lane::Line;
use super::queue::Place;
use super::record::{Record, Subject};
use super::remote::Scans;
use super::{Handle, control};
use crate::backend::metadata::Facts;
use crate::backend::{Connection, Context, Description, Ingest, Lease, Outcome, Parameters, Rows};
use crate::config::Role;
use crate::directory::Access;
use crate::error::{Error, Result};
use crate::session::{Caller, Session};
use crate::sql::{Kind, Residue, Statement, TimeoutName};
use crate::stop::Stop;

/// How long a write that was told to stop has to say whether it took effect.
const WRITE_GRACE: Duration = Duration::from_secs(1);

impl Caller {
    /// Runs `work` when the session's earlier statements are out of the way. It runs in a task of its own, so a call
    /// that is dropped stops it in good order, and a panic fails only this call.
    pub(super) async fn in_turn<T, F>(
        &self,
        subject: Subject,
        origin: Option<Handle>,
        work: impl FnOnce(Turn) -> F,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let record = Record::open(self, subject, origin);
        let stop = record.running.stop.clone();
        let mut interest = StopOnDrop(Some(&stop));
        let line = stop.guard(self.lane.enter()).await.inspect_err(|error| record.finish(Some(error)))?;
        let work = AssertUnwindSafe(Box::pin(work(Turn::new(record.clone(), line)))).catch_unwind();
        let outcome = self.gateway.tasks.spawn(async move {
            let panicked = |_| Err(Error::panicked());
            work.await.unwrap_or_else(panicked).inspect_err(|error| {
                record.finish(Some(error));
                record.running.stop.fire(error.clone());
            })
        });
        let outcome = outcome.await?;
        interest.0 = None;
        outcome
    }
}

struct StopOnDrop<'a>(Option<&'a Stop>);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        if let Some(stop) = self.0 {
            stop.fire(Error::Cancelled("the client dropped the call".into()));
        }
    }
}

pub struct Turn {
    pub(super) place: Option<Place>,
    pub(super) line: OwnedMutexGuard<Line>,
    pub(super) record: Arc<Record>,
    pub(super) access: Access,
    pub(super) clock: Clock,
    /// A call was left before its end, so the backend may still be at it.
    unfinished: bool,
    scans: Scans,
}

impl Turn {
    fn new(record: Arc<Record>, line: OwnedMutexGuard<Line>) -> Self {
        let (session, stop) = (&record.session, record.running.stop.clone());
        let clock = Clock::new(stop, session.timeout(TimeoutName::Query));
        let access = session.access();
        let scans = Scans::new(&session.gateway, &access.user);
        Self { place: None, line, access, clock, unfinished: false, scans, record }
    }

    pub fn session(&self) -> &Arc<Session> {
        &self.record.session
    }

    pub fn record(&self) -> &Arc<Record> {
        &self.record
    }

    /// Runs one statement of any kind.
    pub async fn statement(&mut self, statement: &Arc<Statement>, parameters: Parameters) -> Result<Outcome> {
        match &statement.kind {
            Kind::Control(control) => {
                let batch = control::run(self.session(), control)?;
                self.clock.limit = self.session().timeout(TimeoutName::Query);
                return Ok(batch.map_or(Outcome::Count(0), |batch| Outcome::Rows(batch.into())));
            }
            Kind::Transaction(step) => return self.transaction_statement(step).await.map(|()| Outcome::Count(0)),
            _ if !parameters.is_unbound() && parameters.rows() == 0 => return self.run_for_no_rows(statement).await,
            _ => {}
        }
        self.admit(Admission::Slot).await?;
        let is_read = statement.kind == Kind::Read;
        self.join_transaction(is_read).await?;
        self.line.pinned |= self.access.backend.engine.may_keep_state(statement);
        let own = statement.clone();
        let outcome = self
            .call(!is_read, |connection, context| {
                async move { connection.execute(&own, parameters, context).await }.boxed()
            })
            .await?;
        self.unfinished = matches!(outcome, Outcome::Rows(_));
        if statement.residue == Residue::Certain
            && !self.unfinished
            && statement.tokens().next().is_some_and(|verb| verb.is("USE"))
        {
            self.note_namespace().await;
        }
        Ok(outcome)
    }

    pub async fn describe(&mut self, statement: Arc<Statement>) -> Result<Description> {
        self.admit(Admission::Unpaused).await?;
        self.call(false, |connection, context| async move { connection.describe(&statement, context).await }.boxed())
            .await
    }

    /// A statement runs once for each row of its parameters, so for none it gives an empty outcome.
    async fn run_for_no_rows(&mut self, statement: &Arc<Statement>) -> Result<Outcome> {
        if !statement.returns_rows {
            return Ok(Outcome::Count(0));
        }
        let columns = self.describe(statement.clone()).await?.columns;
        Ok(Outcome::Rows(Rows::from_batches(columns.unwrap_or_else(super::prepared::placeholder), Vec::new())))
    }

    pub async fn ingest(&mut self, target: Ingest, rows: Rows) -> Result<u64> {
        self.admit(Admission::Slot).await?;
        self.join_transaction(false).await?;
        // Rows can be sent only once, so a cheap call goes first, to find an upstream session that has died.
        if self.access.backend.config.upstream.is_some() && self.line.lease.as_ref().is_some_and(Lease::is_untried) {
            let asked = self.call(false, |connection, context| connection.namespace(context)).await;
            asked.err().filter(|_| self.line.lease.is_none()).map_or(Ok(()), Err)?;
        }
        self.line.pinned |= target.temporary;
        // A stopped write has time to finish, but must get no more rows, nor their end.
        let batches = stream::try_unfold((rows.batches, self.clock.stop.clone()), |(mut batches, stop)| async {
            Ok(stop.guard(batches.try_next()).await?.map(|batch| (batch, (batches, stop))))
        });
        let rows = Rows { batches: batches.boxed(), ..rows };
        let count = self.call_once(true, |connection, context| connection.ingest(target, rows, context)).await?;
        self.record.running.add_rows(count);
        Ok(count)
    }

    /// Asks for rows without changing anything.
    pub async fn rows(
        &mut self,
        ask: impl for<'a> FnOnce(&'a mut dyn Connection, &'a Context) -> BoxFuture<'a, Result<Rows>> + Clone,
    ) -> Result<Rows> {
        let rows = self.call(false, ask).await?;
        self.unfinished = true;
        Ok(rows)
    }

    /// Reads a result to its end, and counts its rows.
    pub async fn drain(&mut self, rows: Rows) -> Result<u64> {
        let count = self.clock.run(WRITE_GRACE, rows.drain()).await;
        self.call_ended(count.is_ok(), true);
        count
    }

    pub async fn facts(&mut self) -> Result<Arc<Facts>> {
        if let Some(facts) = self.access.backend.leases.facts() {
            return Ok(facts.clone());
        }
        self.admit(Admission::Unpaused).await?;
        // The lease may be from before a reload.
        let facts = self.line.binding.as_ref().and_then(|(_, tenancy)| tenancy.leases().facts());
        facts.cloned().ok_or_else(|| Error::Internal("the backend did not describe itself".into()))
    }

    /// Calls the backend, once `admit` has given the turn a lease. One that died while it was idle is replaced.
    pub async fn call<T>(
        &mut self,
        is_write: bool,
        call: impl for<'a> FnOnce(&'a mut dyn Connection, &'a Context) -> BoxFuture<'a, Result<T>> + Clone,
    ) -> Result<T> {
        let was_idle = self.line.lease.as_ref().is_some_and(Lease::is_untried);
        let mut outcome = self.call_once(is_write, call.clone()).await;
        let Line { lease, binding, namespace, pinned, .. } = &mut *self.line;
        if was_idle
            && outcome.is_err()
            && let Some((_, tenancy)) = binding
            && let Some(dead) = lease.take_if(|lease| lease.connection().was_refused())
        {
            let new = self.clock.stop.guard(Box::pin(tenancy.replace(dead, namespace))).await;
            *lease = Some(new.inspect_err(|_| *pinned = false)?);
            outcome = self.call_once(is_write, call).await;
        }
        outcome.map_err(|error| self.with_loss(error))
    }

    /// Where a failed call has cost the session its state, that is what its client must hear.
    fn with_loss(&mut self, error: Error) -> Error {
        self.notice_loss();
        match self.line.loss.take() {
            Some(loss) => Error::Unavailable(format!("{loss}. The statement's own error: {error}")),
            None => error,
        }
    }

    async fn call_once<T>(
        &mut self,
        is_write: bool,
        call: impl for<'a> FnOnce(&'a mut dyn Connection, &'a Context) -> BoxFuture<'a, Result<T>>,
    ) -> Result<T> {
        let running = &self.record.running;
        let context = Context {
            role: self.access.grant()?.0,
            native_types: self.record.session.native_types(),
            stop: running.stop.clone(),
            progress: running.progress.clone(),
            remotes: Some(self.scans.remotes()),
        };
        let lease = self.line.lease.as_mut().ok_or_else(|| Error::Internal("a call has no lease".into()))?;
        running.stop.check()?;
        self.unfinished = true;
        let grace = if is_write { WRITE_GRACE } else { Duration::ZERO };
        let outcome = self.clock.run(grace, call(lease.connection(), &context)).await;
        self.call_ended(outcome.is_ok(), is_write);
        outcome
    }

    /// Notes how a call, or the reading of its rows, came out.
    pub fn call_ended(&mut self, succeeded: bool, is_write: bool) {
        self.unfinished = !succeeded && self.clock.stop.check().is_err();
        if self.unfinished && is_write {
            self.line.transaction.abort("a write in it was stopped part-way");
        } else if !succeeded {
            self.line.transaction.doubt();
        }
    }

    pub(super) fn trusted_context(&self) -> Context {
        Context { role: self.access.grant().map_or(Role::Reader, |(role, _)| role), ..Context::trusted() }
    }

    pub(super) fn notice_loss(&mut self) {
        if self.line.lease.as_ref().is_some_and(|lease| lease.is_lost()) {
            self.line.lose(&format!("the session on the backend {} was lost", self.access.backend.name));
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.notice_loss();
        let line = &mut *self.line;
        if line.transaction.has_begun() && !line.transaction.is_open() {
            line.lose("a batch failed inside the gateway");
        } else if self.unfinished {
            line.transaction.doubt();
        }
        // A lease whose call was left unfinished is closed, so that nothing late can reach its next user.
        if !line.holds_state()
            && let Some(lease) = line.lease.take().filter(|_| !self.unfinished)
            && let Some((_, tenancy)) = &line.binding
        {
            tenancy.give_back(lease);
        }
        self.record.session.set_transaction_since(line.transaction.since());
        self.record.session.lane.in_transaction.store(line.transaction.is_under_way(), Relaxed);
    }
}
