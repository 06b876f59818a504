//! The table function that reads a stream of Arrow batches, for ingests, batched inserts and remote tables.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use arrow_schema::SchemaRef;
use duckdb_neo::bind_arguments::BindArgument;
use duckdb_neo::connection::{Connection, Context};
use duckdb_neo::data_chunk::{DataChunk, DataChunkRef};
use duckdb_neo::error::DuckDBError;
use duckdb_neo::signature::SignatureBuilder;
use duckdb_neo::table_function::{
    BindFunctionHandle, ExecColumnInfo, InitColumnData, PartitionData, PushdownData, TableFilterPushdownCallbacks,
    TableFunctionBuilder, TableFunctionCallbacks, TablePartitioningCallbacks,
};
use duckdb_neo::vector::Unknown;
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::feed::{Batches, Feed};
use super::{arrow, remote};
use crate::backend::{self, Rows};
use crate::error::{Error, Result};
use crate::stop::Stop;

pub const INPUT: &str = "system.main.flightgate_input()";

/// One connection cannot feed more threads than this, and a slow sender keeps them waiting.
const BULK_THREADS: usize = 4;

/// What one use of the function reads.
pub trait Source: Send + Sync {
    fn schema(&self) -> SchemaRef;

    /// Those columns of the rows. Nothing starts before the stream is polled.
    fn open(&self, scope: &Scope, columns: Vec<usize>) -> Result<Batches>;

    /// Whether all rows are wanted, soon. Otherwise one thread hands on each batch as it comes, so that a `LIMIT` does
    /// not wait for more, and a source that stalls holds up no other thread.
    fn is_bulk(&self) -> bool {
        false
    }

    /// Tells the planner how many rows to expect.
    fn estimate(&self) -> Option<usize> {
        None
    }

    /// Hears of filters, which the engine goes on to apply itself.
    fn offer(&self, _: &PushdownData) {}
}

type Binder = fn(&Scope, Vec<BindArgument>) -> Result<Arc<dyn Source>>;

pub fn register(connection: &Connection) -> Result<()> {
    register_function(connection, "flightgate_input", SignatureBuilder::new(), |scope, _| {
        scope.input.clone().ok_or_else(|| Error::Invalid("this function is the gateway's own".into()))
    })
}

pub fn register_function(connection: &Connection, name: &str, signature: SignatureBuilder, bind: Binder) -> Result<()> {
    let function = TableFunctionBuilder::new(name, signature, Scan(bind));
    Ok(function.with_projection_pushdown(true).with_filter_pushdown().with_partitioning().register(connection)?)
}

thread_local! {
    /// A function is shared by all connections, but binds on its caller's thread.
    static CURRENT: RefCell<Option<Arc<Scope>>> = const { RefCell::new(None) };
}

/// One call on a session, as its scans see it. They cannot outlast it.
pub struct Scope {
    pub context: backend::Context,
    pub remote: remote::Plan,
    /// An error would abort the transaction, so a stopped scan just ends. The caller must then discard what follows.
    pub ends_quietly: bool,
    input: Option<Arc<dyn Source>>,
    /// The first failure. It also wakes the other scans, which the engine waits for before it reports one.
    failure: Stop,
    runtime: Handle,
}

impl Scope {
    pub fn new(context: &backend::Context) -> Self {
        Self {
            context: context.clone(),
            remote: remote::Plan::default(),
            ends_quietly: false,
            input: None,
            failure: Stop::default(),
            runtime: Handle::current(),
        }
    }

    /// For SQL that reads `rows` from `INPUT`.
    pub fn with_input(self, rows: Rows) -> Self {
        Self { input: Some(Arc::new(Upload { schema: rows.schema.clone(), rows: Mutex::new(Some(rows)) })), ..self }
    }

    pub fn current() -> Option<Arc<Self>> {
        CURRENT.with_borrow(Clone::clone)
    }

    pub fn enter<T>(self, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        struct Leave(Option<Arc<Scope>>);
        impl Drop for Leave {
            fn drop(&mut self) {
                CURRENT.set(self.0.take());
            }
        }
        let scope = Arc::new(self);
        let _leave = Leave(CURRENT.replace(Some(scope.clone())));
        // The engine keeps only the text of a callback's error.
        work(&scope).map_err(|error| scope.failure.check().err().unwrap_or(error))
    }

    /// No interrupt wakes a callback that waits for the network, so the wait itself watches for a stop.
    pub fn wait<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        crate::cores::step_aside();
        self.runtime.block_on(self.context.stop.guard(self.failure.guard(work)))
    }

    fn fail(&self, error: Error, code: DuckDBError) -> duckdb_neo::Error {
        let message = error.to_string();
        self.failure.fire(error);
        duckdb_neo::Error { code, message }
    }
}

struct Upload {
    schema: SchemaRef,
    rows: Mutex<Option<Rows>>,
}

impl Source for Upload {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn open(&self, _: &Scope, columns: Vec<usize>) -> Result<Batches> {
        let rows = self.rows.lock().take().ok_or_else(|| Error::Internal("an upload was read twice".into()))?;
        Ok(rows.decoded().map(move |batch| Ok(batch?.project(&columns)?)).boxed())
    }

    fn is_bulk(&self) -> bool {
        true
    }
}

struct Bound {
    source: Arc<dyn Source>,
    scope: Weak<Scope>,
}

impl Bound {
    fn scope(&self) -> duckdb_neo::Result<Arc<Scope>> {
        self.scope.upgrade().ok_or_else(|| duckdb_neo::Error::invalid_input("this scan's statement has ended"))
    }
}

/// One thread's portion. Its chunks stay here while the engine's vectors refer to them.
#[derive(Default)]
struct Portion {
    /// Its place in the stream.
    place: usize,
    chunks: Vec<DataChunk<'static>>,
    sent: usize,
    /// A feed that only this thread reads.
    own: Option<Arc<Mutex<Feed>>>,
}

impl Portion {
    fn refill(&mut self, shared: &Arc<Mutex<Feed>>, scope: &Scope, context: &Context) -> Result<()> {
        let mut feed = shared.lock();
        self.own = (!feed.is_bulk).then(|| shared.clone());
        // Under the lock, so that no other thread takes the stream's failure for its end.
        let batches = scope.wait(feed.next()).inspect_err(|error| scope.failure.fire(error.clone()))?;
        let schema = feed.schema.clone();
        self.place = feed.place;
        drop(feed);
        (self.chunks, self.sent) = (arrow::chunks(context, &schema, &batches)?, 0);
        Ok(())
    }
}

impl Drop for Portion {
    /// A `LIMIT` has been reached, and the rest of the statement may need what the stream holds.
    fn drop(&mut self) {
        if let Some(feed) = &self.own {
            feed.lock().stop();
        }
    }
}

struct Scan(Binder);

impl TableFunctionCallbacks for Scan {
    type BindData = Bound;
    type LocalState = Portion;
    type GlobalState = Arc<Mutex<Feed>>;

    fn bind(
        &self,
        context: &Context,
        arguments: Vec<BindArgument>,
        columns: BindFunctionHandle,
    ) -> duckdb_neo::Result<Bound> {
        let scope = Scope::current();
        let scope = scope.ok_or_else(|| duckdb_neo::Error::invalid_input("only a client's statement can read this"))?;
        let bind = || {
            let source = self.0(&scope, arguments)?;
            for (name, logical_type) in arrow::importer(context, &source.schema())?.schema()?.get_all()? {
                columns.add_result_column(&name, &logical_type)?;
            }
            source.estimate().map(|rows| columns.set_cardinality(rows, false)).transpose()?;
            Ok(Bound { source, scope: Arc::downgrade(&scope) })
        };
        // This kind of error spares the open transaction, as a local table's misspelt name does.
        bind().map_err(|error| scope.fail(error, DuckDBError::DatabaseCatalog))
    }

    fn init_global_state(
        &self,
        bound: &Bound,
        _: &Context,
        wanted: InitColumnData,
    ) -> duckdb_neo::Result<(Option<Self::GlobalState>, Option<usize>)> {
        let (scope, source) = (bound.scope()?, &bound.source);
        let columns =
            (0..wanted.count()?).map(|index| wanted.get_column_index(index)).collect::<Result<Vec<_>, _>>()?;
        let open = || {
            let schema = Arc::new(source.schema().project(&columns)?);
            Ok(Feed::new(schema, source.open(&scope, columns)?, source.is_bulk(), &scope.runtime))
        };
        let feed = open().map_err(|error| scope.fail(error, DuckDBError::InputInvalid))?;
        let threads = if feed.is_bulk { BULK_THREADS } else { 1 };
        Ok((Some(Arc::new(Mutex::new(feed))), Some(threads)))
    }

    fn init_local_state(
        &self,
        _: &Bound,
        _: Option<&Self::GlobalState>,
        _: &Context,
        _: InitColumnData,
    ) -> duckdb_neo::Result<Option<Portion>> {
        Ok(Some(Portion::default()))
    }

    fn exec(
        &self,
        bound: &Bound,
        feed: Option<&Self::GlobalState>,
        portion: Option<&mut Portion>,
        context: &Context,
        mut output: DataChunkRef,
        _: ExecColumnInfo,
    ) -> duckdb_neo::Result<()> {
        let (feed, portion) = feed.zip(portion).ok_or_else(|| duckdb_neo::Error::api_error("a scan has no state"))?;
        if portion.sent == portion.chunks.len() {
            let scope = bound.scope()?;
            match portion.refill(feed, &scope, context) {
                Err(_) if scope.ends_quietly && scope.context.stop.check().is_err() => return Ok(()),
                refilled => refilled.map_err(|error| scope.fail(error, DuckDBError::InputInvalid))?,
            }
        }
        let Some(chunk) = portion.chunks.get(portion.sent) else { return Ok(()) };
        portion.sent += 1;
        for column in 0..chunk.col_count() {
            // SAFETY: `portion` keeps the chunk unchanged until the engine asks this thread for more.
            unsafe { output.get_vector_at_mut::<Unknown>(column)?.reference(chunk.get_vector_at::<Unknown>(column)?)? };
        }
        Ok(())
    }
}

impl TableFilterPushdownCallbacks for Scan {
    fn pushdown_filter(&self, bound: &Bound, _: &Context, filters: PushdownData) -> duckdb_neo::Result<()> {
        bound.source.offer(&filters);
        Ok(())
    }
}

impl TablePartitioningCallbacks for Scan {
    fn partition_data(
        &self,
        _: &Bound,
        _: Option<&Self::GlobalState>,
        portion: Option<&mut Portion>,
        _: &Context,
        _: PartitionData,
    ) -> duckdb_neo::Result<usize> {
        Ok(portion.map_or(0, |portion| portion.place))
    }
}
