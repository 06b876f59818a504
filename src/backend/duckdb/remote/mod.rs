//! Remote tables: `backend.schema.table` and `remote_query('backend', 'sql')`.

mod explain;
mod filter;
mod plain;
mod statement;

use std::collections::HashMap;
use std::sync::Arc;

use arrow_schema::SchemaRef;
use duckdb_neo::bind_arguments::BindArgument;
use duckdb_neo::connection::{Connection, Context};
use duckdb_neo::qualified_name::QualifiedName;
use duckdb_neo::replacement_scan::{
    ReplacementHandle, ReplacementScanBuilder, ReplacementScanCallbacks, ReplacementType,
};
use duckdb_neo::signature::{FunctionParameter, FunctionParameterKind, SignatureBuilder};
use duckdb_neo::table_function::PushdownData;
use parking_lot::Mutex;
pub use plain::is_plain_scan;
pub use statement::{Prepared, read_only};

use super::feed::Batches;
use super::scan::{self, Scope, Source};
use crate::backend::remote::{Filter, Remotes, Table};
use crate::error::{Error, Result};
use crate::sql::Dialect;

const TABLE_FUNCTION: &str = "remote_table";
const QUERY_FUNCTION: &str = "remote_query";
const NAME_PARTS: [&str; 3] = ["backend", "schema", "name"];
/// A remote table is taken to be large, so that a join streams it and keeps the local side in memory.
const ASSUMED_ROWS: usize = 1_000_000;

pub fn register(connection: &Connection) -> Result<()> {
    let text = FunctionParameter::new::<String>;
    // The optimizer merges scans whose positional arguments are equal, though they may have different filters.
    let by_name = NAME_PARTS.map(|part| text(part).kind(FunctionParameterKind::Named));
    let signature = by_name.into_iter().fold(SignatureBuilder::new(), SignatureBuilder::param);
    scan::register_function(connection, TABLE_FUNCTION, signature, bind)?;
    let signature = SignatureBuilder::new().param(text("backend")).param(text("sql"));
    scan::register_function(connection, QUERY_FUNCTION, signature, bind)
}

/// For each connection, since only then does it come before the engine takes `a.b.json` for a file's name.
pub fn resolve_names(connection: &Connection) -> Result<()> {
    Ok(ReplacementScanBuilder::new(Names).register(connection)?)
}

struct Names;

impl ReplacementScanCallbacks for Names {
    fn scan(&self, _: &Context, name: &QualifiedName, replacement: ReplacementHandle) -> duckdb_neo::Result<()> {
        let parts = name.parts()?;
        let remotes = Scope::current().and_then(|scope| scope.context.remotes.clone());
        if parts.len() != NAME_PARTS.len() || !remotes.is_some_and(|remotes| remotes.has(&parts[0])) {
            return Ok(());
        }
        let argument = |(key, part): (&&str, &String)| format!("\"{key}\" := {}", Dialect::Duckdb.quote_text(part));
        let arguments = NAME_PARTS.iter().zip(&parts).map(argument).collect::<Vec<_>>().join(", ");
        // As a subquery, so that the plan keeps the columns' own names whatever the statement calls them.
        replacement.set_reference(ReplacementType::Subquery(format!("FROM system.main.{TABLE_FUNCTION}({arguments})")))
    }
}

/// What one call has learnt of its remote tables. Nothing is kept for the next, which sees them as they are then.
#[derive(Default)]
pub struct Plan {
    /// By the function's arguments, since the engine may bind a statement several times.
    tables: Mutex<HashMap<Vec<String>, Arc<Table>>>,
    scans: Mutex<Vec<Arc<Remote>>>,
}

/// One use of a remote table in a plan.
struct Remote {
    table: Arc<Table>,
    /// Its place among the plan's scans.
    number: usize,
    filters: Mutex<Vec<Filter>>,
    /// The columns that it was opened for.
    opened: Mutex<Option<Vec<usize>>>,
}

fn bind(scope: &Scope, arguments: Vec<BindArgument>) -> Result<Arc<dyn Source>> {
    let text = |argument: BindArgument| argument.value?.get::<String>().ok()?;
    let arguments = arguments.into_iter().map(text).collect::<Option<Vec<_>>>();
    let arguments = arguments.ok_or_else(|| Error::Invalid("a remote table's arguments cannot be NULL".into()))?;
    let known = scope.remote.tables.lock().get(&arguments).cloned();
    let table = match known {
        Some(table) => table,
        None => Arc::new(scope.wait(look_up(&*remotes(scope)?, &arguments))?),
    };
    scope.remote.tables.lock().insert(arguments, table.clone());
    let mut scans = scope.remote.scans.lock();
    let scan = Arc::new(Remote { table, number: scans.len(), filters: Mutex::default(), opened: Mutex::default() });
    scans.push(scan.clone());
    Ok(scan)
}

async fn look_up(remotes: &dyn Remotes, arguments: &[String]) -> Result<Table> {
    match arguments {
        [backend, schema, name] => Table::named(remotes, backend, schema, name).await,
        [backend, sql] => Table::query(remotes, backend, sql).await,
        _ => Err(Error::Internal("a remote table has the wrong arguments".into())),
    }
}

fn remotes(scope: &Scope) -> Result<Arc<dyn Remotes>> {
    scope
        .context
        .remotes
        .clone()
        .ok_or_else(|| Error::Invalid("only a client's statement can read a remote table".into()))
}

impl Remote {
    fn sql(&self, columns: &[usize]) -> String {
        self.table.sql(columns, &self.filters.lock())
    }
}

impl Source for Remote {
    fn schema(&self) -> SchemaRef {
        self.table.schema.clone()
    }

    fn open(&self, scope: &Scope, columns: Vec<usize>) -> Result<Batches> {
        *self.opened.lock() = Some(columns.clone());
        Ok(self.table.clone().scan(remotes(scope)?, columns, &self.filters.lock())?.decoded())
    }

    /// The estimate is also the only mark by which a plan's scans can be told apart.
    fn estimate(&self) -> Option<usize> {
        Some(ASSUMED_ROWS + self.number)
    }

    fn offer(&self, offered: &PushdownData) {
        let mut filters = self.filters.lock();
        for filter in filter::read(offered) {
            if !filters.contains(&filter) {
                filters.push(filter);
            }
        }
    }
}
