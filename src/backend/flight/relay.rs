//! The core's calls, as Flight SQL.

use std::sync::Arc;
use std::time::Duration;

use arrow_array::RecordBatch;
use arrow_flight::FlightDescriptor;
use arrow_flight::sql::{
    ActionBeginTransactionRequest, ActionBeginTransactionResult, ActionClosePreparedStatementRequest,
    ActionCreatePreparedStatementRequest, ActionCreatePreparedStatementResult, ActionEndTransactionRequest,
    CommandPreparedStatementQuery, CommandPreparedStatementUpdate, CommandStatementIngest, CommandStatementQuery,
    CommandStatementUpdate, DoPutPreparedStatementResult, EndTransaction, TableDefinitionOptions, TableExistsOption,
    TableNotExistOption,
};
use arrow_ipc::convert::try_schema_from_ipc_buffer;
use arrow_schema::{Field, SchemaRef};
use async_trait::async_trait;
use bytes::Bytes;

use super::catalog::texts;
use super::result::{SchemaFrom, collect};
use super::session::{Session, descriptor, pack};
use super::survey::Survey;
use crate::backend::metadata::{Facts, Metadata};
use crate::backend::{Connection, Context, Description, IfExists, Ingest, Namespace, Outcome, Parameters, Rows};
use crate::config::Role;
use crate::error::{Error, Result};
use crate::sql::{Residue, Statement};

/// Closing the session rolls back too, so a rollback that is stuck must not hold that up.
const ROLLBACK_PATIENCE: Duration = Duration::from_secs(1);

pub struct Relay {
    pub(super) session: Arc<Session>,
    pub(super) survey: Arc<Survey>,
    /// The last statement's handle. It goes when anything else runs, so the upstream's plan is never a stale one.
    pub(super) prepared: Option<(Arc<Statement>, Prepared)>,
    /// Absent in a transaction that SQL began.
    pub(super) transaction_id: Option<Bytes>,
    pub(super) native_types: bool,
}

/// An upstream's prepared statement. Dropping it closes it in the background.
pub struct Prepared {
    session: Arc<Session>,
    reply: ActionCreatePreparedStatementResult,
    /// Whether it has run, so that it is no better than its SQL unless it has parameters.
    is_used: bool,
}

impl Prepared {
    pub async fn new(session: &Arc<Session>, sql: &str, transaction_id: Option<Bytes>) -> Result<Self> {
        let request = ActionCreatePreparedStatementRequest { query: sql.into(), transaction_id };
        let reply = session.action("CreatePreparedStatement", &request).await?;
        Ok(Self { session: session.clone(), reply, is_used: false })
    }

    fn handle(&self) -> Bytes {
        self.reply.prepared_statement_handle.clone()
    }

    fn query(&self) -> FlightDescriptor {
        descriptor(&CommandPreparedStatementQuery { prepared_statement_handle: self.handle() })
    }

    async fn bind(&mut self, batches: &[RecordBatch]) -> Result<()> {
        let replies = self.session.put::<DoPutPreparedStatementResult>(self.query(), rows(batches)).await?;
        // A server that keeps no state puts the values into a new handle.
        let mut handles = replies.into_iter().filter_map(|reply| reply.prepared_statement_handle);
        if let Some(handle) = handles.rfind(|handle| !handle.is_empty()) {
            self.reply.prepared_statement_handle = handle;
        }
        Ok(())
    }
}

impl Drop for Prepared {
    fn drop(&mut self) {
        let request = ActionClosePreparedStatementRequest { prepared_statement_handle: self.handle() };
        let session = self.session.clone();
        self.session.spawn(async move { drop(session.try_action("ClosePreparedStatement", pack(&request)).await) });
    }
}

impl Relay {
    pub fn new(session: Arc<Session>, survey: Arc<Survey>) -> Self {
        Self { session, survey, prepared: None, transaction_id: None, native_types: false }
    }

    /// Runs the gateway's own SQL.
    pub(super) async fn table(&self, sql: &str) -> Result<RecordBatch> {
        self.session.table(sql, self.transaction_id.clone()).await
    }

    /// Refuses to change state that the upstream's other clients would feel.
    pub(super) fn require_own_session(&self, what: &str) -> Result<()> {
        if self.session.is_own {
            return Ok(());
        }
        let name = &self.session.cluster.name;
        Err(Error::Unsupported(format!("all clients of the backend {name} share one session there, so {what}")))
    }

    async fn start_call(&mut self) {
        self.prepared = None;
        self.session.next_call().await;
    }

    async fn prepare(&mut self, statement: &Arc<Statement>) -> Result<&mut Prepared> {
        let entry = match self.prepared.take() {
            Some(entry) => entry,
            None => {
                (statement.clone(), Prepared::new(&self.session, &statement.text, self.transaction_id.clone()).await?)
            }
        };
        let (_, prepared) = self.prepared.insert(entry);
        Ok(prepared)
    }

    async fn run(&mut self, statement: &Statement) -> Result<Outcome> {
        let (query, transaction_id) = (statement.text.clone(), self.transaction_id.clone());
        if !statement.returns_rows && !self.survey.queries_only {
            let update = CommandStatementUpdate { query: query.clone(), transaction_id: transaction_id.clone() };
            match self.session.update(descriptor(&update), None).await {
                Err(Error::Unsupported(_)) => {}
                outcome => return outcome.map(Outcome::Count),
            }
        }
        let command = match &mut self.prepared {
            Some((_, prepared)) => {
                prepared.is_used = true;
                prepared.query()
            }
            None => descriptor(&CommandStatementQuery { query, transaction_id }),
        };
        outcome(statement, self.session.query(command, SchemaFrom::Info).await?).await
    }

    async fn run_with(&mut self, statement: &Arc<Statement>, Parameters(batches): Parameters) -> Result<Outcome> {
        let session = self.session.clone();
        if !self.survey.prepares {
            let name = &session.cluster.name;
            return Err(Error::Unsupported(format!("the backend {name} takes no parameters")));
        }
        let prepared = self.prepare(statement).await?;
        prepared.is_used = true;
        if statement.returns_rows {
            prepared.bind(&batches).await?;
            return outcome(statement, session.query(prepared.query(), SchemaFrom::Info).await?).await;
        }
        // A server that lists no parameters may report success for an update without having bound any.
        if schema(&prepared.reply.parameter_schema).is_some() {
            let update = CommandPreparedStatementUpdate { prepared_statement_handle: prepared.handle() };
            match session.update(descriptor(&update), rows(&batches)).await {
                Err(Error::Unsupported(_)) => {}
                outcome => return outcome.map(Outcome::Count),
            }
        }
        let mut total = 0;
        for batch in batches.iter() {
            for row in 0..batch.num_rows() {
                prepared.bind(&[batch.slice(row, 1)]).await?;
                total += count(session.query(prepared.query(), SchemaFrom::Info).await?).await?;
            }
        }
        Ok(Outcome::Count(total))
    }
}

#[async_trait]
impl Connection for Relay {
    async fn facts(&mut self, _: &Context) -> Result<Facts> {
        Ok(self.survey.facts.clone())
    }

    async fn describe(&mut self, statement: &Arc<Statement>, context: &Context) -> Result<Description> {
        self.start_call().await;
        let (mut columns, mut parameters) = (None, None);
        if self.survey.prepares {
            self.choose_types(context).await?;
            let Prepared { reply, .. } = self.prepare(statement).await?;
            (columns, parameters) = (schema(&reply.dataset_schema), schema(&reply.parameter_schema));
        }
        let listed = |parameters: SchemaRef| parameters.fields().iter().map(|field| Field::clone(field)).collect();
        let parameters = parameters.filter(|_| statement.has_parameters);
        Ok(Description {
            columns,
            parameters: parameters.map_or_else(|| Description::untyped_parameters(statement), listed),
        })
    }

    async fn execute(
        &mut self,
        statement: &Arc<Statement>,
        parameters: Parameters,
        context: &Context,
    ) -> Result<Outcome> {
        self.session.next_call().await;
        self.prepared.take_if(|(other, prepared)| {
            !Arc::ptr_eq(other, statement) || (prepared.is_used && parameters.is_unbound())
        });
        if statement.residue == Residue::Certain && context.role != Role::Admin {
            self.require_own_session("a setting or a temporary object needs the admin role")?;
        }
        self.choose_types(context).await?;
        let outcome = if parameters.is_unbound() {
            self.run(statement).await
        } else {
            self.run_with(statement, parameters).await
        };
        // The upstream may have let the handle expire.
        outcome.inspect_err(|_| self.prepared = None)
    }

    async fn ingest(&mut self, target: Ingest, rows: Rows, context: &Context) -> Result<u64> {
        self.start_call().await;
        if target.temporary && context.role != Role::Admin {
            self.require_own_session("a temporary table needs the admin role")?;
        }
        let if_not_exist = if target.create { TableNotExistOption::Create } else { TableNotExistOption::Fail };
        let if_exists = match target.if_exists {
            IfExists::Fail => TableExistsOption::Fail,
            IfExists::Append => TableExistsOption::Append,
            IfExists::Replace => TableExistsOption::Replace,
        };
        let options = TableDefinitionOptions { if_not_exist: if_not_exist.into(), if_exists: if_exists.into() };
        let command = CommandStatementIngest {
            table_definition_options: Some(options),
            table: target.table,
            schema: target.namespace.schema,
            catalog: target.namespace.catalog,
            temporary: target.temporary,
            transaction_id: self.transaction_id.clone(),
            options: Default::default(),
        };
        self.session.update(descriptor(&command), Some(rows)).await
    }

    async fn metadata(&mut self, request: &Metadata, context: &Context) -> Result<Rows> {
        self.start_call().await;
        self.choose_types(context).await?;
        self.catalog(request).await
    }

    async fn begin(&mut self, modes: &str, _: &Context) -> Result<()> {
        self.start_call().await;
        // The action has no room for modes.
        if modes.is_empty() && self.survey.facts.transactions {
            let request = ActionBeginTransactionRequest {};
            let begun: ActionBeginTransactionResult = self.session.action("BeginTransaction", &request).await?;
            self.transaction_id = Some(begun.transaction_id);
            return Ok(());
        }
        self.require_own_session("it has no such transactions")?;
        self.table(format!("BEGIN {modes}").trim_end()).await.map(drop)
    }

    async fn end_transaction(&mut self, commit: bool, _: &Context) -> Result<()> {
        self.start_call().await;
        let id = self.transaction_id.take();
        let end = async |commit: bool| match id.clone() {
            Some(transaction_id) => {
                let action = if commit { EndTransaction::Commit } else { EndTransaction::Rollback }.into();
                self.session.action("EndTransaction", &ActionEndTransactionRequest { transaction_id, action }).await
            }
            None => self.table(if commit { "COMMIT" } else { "ROLLBACK" }).await.map(drop),
        };
        let ended = end(commit).await;
        // A commit that fails may leave the transaction open, and the session's next user must not find it so.
        if ended.is_err() && !self.is_lost() && !matches!(end(false).await, Ok(()) | Err(Error::NotFound(_))) {
            self.session.give_up();
        }
        ended
    }

    async fn set_namespace(&mut self, namespace: &Namespace, _: &Context) -> Result<()> {
        self.start_call().await;
        self.enter(namespace).await
    }

    async fn namespace(&mut self, _: &Context) -> Result<Namespace> {
        self.session.next_call().await;
        self.current_namespace().await
    }

    fn is_lost(&self) -> bool {
        self.session.is_lost()
    }

    fn was_refused(&self) -> bool {
        self.session.was_refused()
    }

    async fn close(mut self: Box<Self>) -> Result<()> {
        // Not every upstream has a session to close, or can close it.
        if self.transaction_id.is_some() && !self.is_lost() {
            tokio::time::timeout(ROLLBACK_PATIENCE, self.end_transaction(false, &Context::trusted())).await.ok();
        }
        self.prepared = None;
        self.session.close().await
    }
}

/// None for a schema that is absent or has no fields.
fn schema(encoded: &[u8]) -> Option<SchemaRef> {
    try_schema_from_ipc_buffer(encoded).ok().filter(|schema| !schema.fields().is_empty()).map(Arc::new)
}

fn rows(batches: &[RecordBatch]) -> Option<Rows> {
    batches.first().map(|first| Rows::from_batches(first.schema(), batches.to_vec()))
}

async fn outcome(statement: &Statement, rows: Rows) -> Result<Outcome> {
    if statement.returns_rows && !rows.schema.fields().is_empty() {
        return Ok(Outcome::Rows(rows));
    }
    count(rows).await.map(Outcome::Count)
}

/// A write that is sent as a query gives its count, if at all, as its one value.
async fn count(rows: Rows) -> Result<u64> {
    if !matches!(rows.schema.fields().as_ref(), [field] if field.data_type().is_integer()) {
        return rows.drain().await.map(|_| 0);
    }
    Ok(texts(&collect(rows).await?, 0)?.iter().filter_map(|count| count.parse::<u64>().ok()).sum())
}
