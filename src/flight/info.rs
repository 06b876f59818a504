//! GetFlightInfo, PollFlightInfo and GetSchema.

use std::time::Duration;

use arrow_flight::sql::metadata::SqlInfoDataBuilder;
use arrow_flight::sql::{Any, Command, SqlInfo, TicketStatementQuery};
use arrow_flight::{FlightDescriptor, FlightEndpoint, FlightInfo, PollInfo, SchemaResult};
use arrow_schema::Schema;

use super::wire;
use crate::backend::metadata::Metadata;
use crate::error::{Error, Result};
use crate::ipc;
use crate::session::Caller;
use crate::statement::{Answer, Handle, Ticket};

/// How long one poll waits for news.
const POLL_PATIENCE: Duration = Duration::from_millis(250);

pub fn command(descriptor: &FlightDescriptor) -> Result<Command> {
    if descriptor.cmd.is_empty() {
        return Err(Error::Invalid("the descriptor must hold a Flight SQL command; paths name nothing here".into()));
    }
    Ok(wire::decode::<Any>(descriptor.cmd.clone())?.try_into()?)
}

pub async fn flight_info(caller: &Caller, descriptor: FlightDescriptor) -> Result<FlightInfo> {
    Ok(describe(&start(caller, command(&descriptor)?).await?, descriptor))
}

/// The first poll starts the statement. Each gives the endpoint, and asks for another until the first rows are ready.
pub async fn poll(caller: &Caller, descriptor: FlightDescriptor) -> Result<PollInfo> {
    let (ticket, patience) = match command(&descriptor)? {
        Command::TicketStatementQuery(again) => (Ticket::parse(&again.statement_handle)?, POLL_PATIENCE),
        command => match start(caller, command).await? {
            answer if answer.rows.is_some() => {
                return Ok(PollInfo::new().with_info(describe(&answer, descriptor)).try_with_progress(1.0)?);
            }
            answer => (answer.ticket, Duration::ZERO),
        },
    };
    let (answer, pending) = caller.poll(ticket, patience).await?;
    let again = FlightDescriptor::new_cmd(wire::pack(&TicketStatementQuery { statement_handle: ticket.into() }));
    Ok(PollInfo {
        info: Some(describe(&answer, descriptor)),
        flight_descriptor: pending.map(|_| again),
        progress: pending.map_or(Some(1.0), |progress| progress.or(Some(0.0))),
        expiration_time: None,
    })
}

pub async fn schema(caller: &Caller, descriptor: FlightDescriptor) -> Result<SchemaResult> {
    let script = match command(&descriptor)? {
        Command::CommandStatementQuery(query) => caller.request(&query.query, None).await?.script,
        Command::CommandPreparedStatementQuery(query) => {
            caller.prepared_script(Handle::parse(&query.prepared_statement_handle))?
        }
        Command::CommandGetSqlInfo(_) => {
            return Ok(SchemaResult { schema: ipc::encode_schema(SqlInfoDataBuilder::schema())? });
        }
        other => return Ok(SchemaResult { schema: ipc::encode_schema(&metadata(other)?.schema())? }),
    };
    let columns = caller.describe(&script).await?.columns;
    Ok(SchemaResult { schema: ipc::encode_schema(columns.as_deref().unwrap_or(&Schema::empty()))? })
}

async fn start(caller: &Caller, command: Command) -> Result<Answer> {
    let request = match command {
        Command::CommandStatementQuery(query) => {
            caller.request(&query.query, query.transaction_id.as_deref().and_then(transaction)).await?
        }
        Command::CommandPreparedStatementQuery(query) => {
            caller.prepared_request(Handle::parse(&query.prepared_statement_handle))?
        }
        Command::CommandGetSqlInfo(asked) => {
            // JDBC asks for everything, and before version 17 throws on these two.
            let is_jdbc = asked.info.is_empty() && caller.client.contains("grpc-java");
            let unknown = [SqlInfo::FlightSqlServerBulkIngestion, SqlInfo::FlightSqlServerIngestTransactionsSupported];
            return caller.answer(
                "GetSqlInfo",
                caller.facts().await?.sql_info(&asked.info, if is_jdbc { &unknown } else { &[] })?,
            );
        }
        other => return caller.metadata(metadata(other)?).await,
    };
    caller.query(request).await
}

/// Some clients send an empty id for none.
pub fn transaction(id: &[u8]) -> Option<Handle> {
    (!id.is_empty()).then(|| Handle::parse(id))
}

fn metadata(command: Command) -> Result<Metadata> {
    Ok(match command {
        Command::CommandGetCatalogs(_) => Metadata::Catalogs,
        Command::CommandGetDbSchemas(request) => Metadata::Schemas(request),
        Command::CommandGetTables(request) => Metadata::Tables(request),
        Command::CommandGetTableTypes(_) => Metadata::TableTypes,
        Command::CommandGetPrimaryKeys(request) => Metadata::PrimaryKeys(request),
        Command::CommandGetImportedKeys(request) => Metadata::ImportedKeys(request),
        Command::CommandGetExportedKeys(request) => Metadata::ExportedKeys(request),
        Command::CommandGetCrossReference(request) => Metadata::CrossReference(request),
        Command::CommandGetXdbcTypeInfo(request) => Metadata::TypeInfo(request),
        other => return Err(unsupported(&other)),
    })
}

pub fn unsupported(command: &Command) -> Error {
    Error::Unsupported(format!("this call does not take the command {:?}", command.type_url()))
}

/// One endpoint with no location: some drivers read only the first, and JDBC logs in again for each location.
fn describe(answer: &Answer, mut descriptor: FlightDescriptor) -> FlightInfo {
    // Long SQL would make the reply too large for its client.
    if descriptor.cmd.len() > 1 << 20 {
        descriptor.cmd.clear();
    }
    FlightInfo {
        schema: answer.encoded_schema.clone(),
        flight_descriptor: Some(descriptor),
        endpoint: vec![FlightEndpoint::new().with_ticket(arrow_flight::Ticket::new(answer.ticket))],
        total_records: answer.rows.map_or(-1, u64::cast_signed),
        total_bytes: -1,
        ordered: true,
        ..FlightInfo::default()
    }
}
