//! Does what only a DuckDB callback can: borrow the `Context` that converting Arrow needs, or raise a fatal error.
//!
//! Binding `FROM flightgate_errand()` calls back on the same thread, and runs nothing.

use std::cell::Cell;
use std::sync::mpsc;

use duckdb_neo::bind_arguments::BindArgument;
use duckdb_neo::connection::{Connection, Context, IntoStatement};
use duckdb_neo::data_chunk::DataChunkRef;
use duckdb_neo::error::DuckDBError;
use duckdb_neo::signature::SignatureBuilder;
use duckdb_neo::table_function::{BindFunctionHandle, ExecColumnInfo, TableFunctionBuilder, TableFunctionCallbacks};
use duckdb_neo::{DuckDBType, Parameters};

use crate::error::{Error, Result};

type Work = Box<dyn FnOnce(&Context) -> duckdb_neo::Result<()>>;

const CALL: &str = "FROM system.main.flightgate_errand()";

thread_local! {
    static PENDING: Cell<Option<Work>> = const { Cell::new(None) };
}

pub fn register(connection: &Connection) -> Result<()> {
    Ok(TableFunctionBuilder::new("flightgate_errand", SignatureBuilder::new(), Errand).register(connection)?)
}

pub fn with_context<T: 'static>(
    connection: &Connection,
    work: impl FnOnce(&Context) -> Result<T> + 'static,
) -> Result<T> {
    let statement = CALL.into_statement(connection)?;
    let (reply, outcome) = mpsc::sync_channel(1);
    PENDING.set(Some(Box::new(move |context| {
        reply.send(work(context)).ok();
        Ok(())
    })));
    let bound = statement.bind(connection);
    PENDING.take();
    bound?;
    outcome.try_recv().map_err(|_| Error::Internal("the engine did not call back".into()))?
}

/// The engine then refuses all work, and closes without a checkpoint.
pub fn fail_fatally(connection: &Connection) {
    let fatal = duckdb_neo::Error { code: DuckDBError::RuntimeFatal, message: "its tables cannot be trusted".into() };
    PENDING.set(Some(Box::new(|_| Err(fatal))));
    connection.execute(CALL, Parameters::None).ok();
    PENDING.take();
}

struct Errand;

impl TableFunctionCallbacks for Errand {
    type BindData = ();
    type LocalState = ();
    type GlobalState = ();

    fn bind(&self, context: &Context, _: Vec<BindArgument>, columns: BindFunctionHandle) -> duckdb_neo::Result<()> {
        if let Some(work) = PENDING.take() {
            work(context)?;
        }
        columns.add_result_column("nothing", &bool::logical_type(context)?)
    }

    fn exec(
        &self,
        (): &(),
        _: Option<&()>,
        _: Option<&mut ()>,
        _: &Context,
        _: DataChunkRef,
        _: ExecColumnInfo,
    ) -> duckdb_neo::Result<()> {
        Ok(())
    }
}
