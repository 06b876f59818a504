//! The table function that reads a stream of Arrow batches, for ingests and batched inserts.

use std::cell::RefCell;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use duckdb_neo::bind_arguments::BindArgument;
use duckdb_neo::connection::{Connection, Context};
use duckdb_neo::data_chunk::{DataChunk, DataChunkRef};
use duckdb_neo::signature::SignatureBuilder;
use duckdb_neo::table_function::{
    BindFunctionHandle, ExecColumnInfo, InitColumnData, PartitionData, TableFunctionBuilder, TableFunctionCallbacks,
    TablePartitioningCallbacks,
};
use duckdb_neo::vector::Unknown;
use futures::stream::{BoxStream, Fuse, StreamExt};
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::arrow;
use crate::backend::Rows;
use crate::error::{Error, Result};
use crate::stop::Stop;

pub const INPUT: &str = "system.main.flightgate_input()";

/// A thread takes a whole row group at a time, which the engine can then write without merging it with others.
const PORTION_ROWS: usize = 122_880;
const PORTION_BYTES: usize = 32 << 20;

thread_local! {
    /// The function is shared by all connections, but binds on its caller's thread.
    static CURRENT: RefCell<Option<Arc<Input>>> = const { RefCell::new(None) };
}

pub fn register(connection: &Connection) -> Result<()> {
    Ok(TableFunctionBuilder::new("flightgate_input", SignatureBuilder::new(), Scan)
        .with_partitioning()
        .register(connection)?)
}

/// Runs `work`, whose SQL reads `rows` from `INPUT`.
pub fn with_input<T>(rows: Rows, stop: &Arc<Stop>, work: impl FnOnce() -> Result<T>) -> Result<T> {
    struct Reset;
    impl Drop for Reset {
        fn drop(&mut self) {
            CURRENT.take();
        }
    }
    let schema = rows.schema.clone();
    let feed = Feed { batches: rows.decoded().fuse(), rest: None, portions: 0, failure: None };
    let input = Arc::new(Input { schema, feed: Mutex::new(feed), stop: stop.clone(), runtime: Handle::current() });
    CURRENT.set(Some(input.clone()));
    let _reset = Reset;
    // The engine keeps only the text of a callback's error.
    work().map_err(|error| input.feed.lock().failure.take().unwrap_or(error))
}

struct Input {
    schema: SchemaRef,
    feed: Mutex<Feed>,
    stop: Arc<Stop>,
    runtime: Handle,
}

struct Feed {
    batches: Fuse<BoxStream<'static, Result<RecordBatch>>>,
    rest: Option<RecordBatch>,
    portions: usize,
    failure: Option<Error>,
}

impl Input {
    /// The next rows and their place in the stream; none at its end.
    fn portion(&self) -> Result<(usize, Vec<RecordBatch>)> {
        let mut feed = self.feed.lock();
        if let Some(failure) = &feed.failure {
            return Err(failure.clone());
        }
        // No interrupt wakes a callback that waits for the network, so the wait watches `stop` itself.
        let batches = self.runtime.block_on(self.stop.guard(feed.gather()));
        feed.failure = batches.as_ref().err().cloned();
        feed.portions += 1;
        Ok((feed.portions, batches?))
    }
}

impl Feed {
    async fn gather(&mut self) -> Result<Vec<RecordBatch>> {
        let (mut batches, mut rows, mut bytes) = (Vec::new(), 0, 0);
        while rows < PORTION_ROWS && bytes < PORTION_BYTES {
            let batch = match self.rest.take() {
                Some(rest) => rest,
                None => match self.batches.next().await.transpose()? {
                    Some(batch) => {
                        bytes += crate::ipc::data_size(&batch);
                        batch
                    }
                    None => break,
                },
            };
            let taken = batch.num_rows().min(PORTION_ROWS - rows);
            self.rest = (taken < batch.num_rows()).then(|| batch.slice(taken, batch.num_rows() - taken));
            batches.extend((taken > 0).then(|| batch.slice(0, taken)));
            rows += taken;
        }
        Ok(batches)
    }
}

/// One thread's portion. Its chunks stay here while the engine's vectors refer to them.
#[derive(Default)]
struct Portion {
    place: usize,
    chunks: Vec<DataChunk<'static>>,
    sent: usize,
}

struct Scan;

fn for_engine(error: Error) -> duckdb_neo::Error {
    duckdb_neo::Error::invalid_input(error.to_string())
}

impl TableFunctionCallbacks for Scan {
    type BindData = Arc<Input>;
    type LocalState = Portion;
    type GlobalState = ();

    fn bind(
        &self,
        context: &Context,
        _: Vec<BindArgument>,
        columns: BindFunctionHandle,
    ) -> duckdb_neo::Result<Arc<Input>> {
        let input = CURRENT.with_borrow(Clone::clone);
        let input = input.ok_or_else(|| duckdb_neo::Error::invalid_input("this function is the gateway's own"))?;
        for (name, logical_type) in arrow::importer(context, &input.schema).map_err(for_engine)?.schema()?.get_all()? {
            columns.add_result_column(&name, &logical_type)?;
        }
        Ok(input)
    }

    fn init_global_state(
        &self,
        _: &Arc<Input>,
        _: &Context,
        _: InitColumnData,
    ) -> duckdb_neo::Result<(Option<()>, Option<usize>)> {
        // One connection cannot feed more threads than this, and a slow sender keeps them waiting.
        Ok((Some(()), Some(4)))
    }

    fn init_local_state(
        &self,
        _: &Arc<Input>,
        _: Option<&()>,
        _: &Context,
        _: InitColumnData,
    ) -> duckdb_neo::Result<Option<Portion>> {
        Ok(Some(Portion::default()))
    }

    fn exec(
        &self,
        input: &Arc<Input>,
        _: Option<&()>,
        portion: Option<&mut Portion>,
        context: &Context,
        mut output: DataChunkRef,
        _: ExecColumnInfo,
    ) -> duckdb_neo::Result<()> {
        let portion = portion.ok_or_else(|| duckdb_neo::Error::api_error("a scan has no state"))?;
        if portion.sent == portion.chunks.len() {
            let (place, batches) = input.portion().map_err(for_engine)?;
            *portion = Portion {
                place,
                chunks: arrow::chunks(context, &input.schema, &batches).map_err(for_engine)?,
                sent: 0,
            };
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

impl TablePartitioningCallbacks for Scan {
    fn partition_data(
        &self,
        _: &Arc<Input>,
        _: Option<&()>,
        portion: Option<&mut Portion>,
        _: &Context,
        _: PartitionData,
    ) -> duckdb_neo::Result<usize> {
        Ok(portion.map_or(0, |portion| portion.place))
    }
}
