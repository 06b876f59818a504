//! Cuts a scan's stream of batches into the portions that the engine's threads take.

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

use crate::error::{Error, Result};

/// A thread takes a whole row group at a time, which the engine can then write without merging it with others.
const PORTION_ROWS: usize = 122_880;
const PORTION_BYTES: usize = 32 << 20;

pub type Batches = BoxStream<'static, Result<RecordBatch>>;
type Portions = BoxStream<'static, Result<Vec<RecordBatch>>>;

pub struct Feed {
    pub schema: SchemaRef,
    pub is_bulk: bool,
    /// That of the latest portion.
    pub place: usize,
    portions: Portions,
}

impl Feed {
    pub fn new(schema: SchemaRef, batches: Batches, is_bulk: bool, runtime: &Handle) -> Self {
        let portions = portions(batches, is_bulk);
        let portions = if is_bulk { one_ahead(portions, runtime.clone()) } else { portions };
        Self { schema, is_bulk, place: 0, portions: portions.fuse().boxed() }
    }

    /// The next rows; none at the stream's end.
    pub async fn next(&mut self) -> Result<Vec<RecordBatch>> {
        self.place += 1;
        Ok(self.portions.try_next().await?.unwrap_or_default())
    }

    /// Lets go of the stream.
    pub fn stop(&mut self) {
        self.portions = stream::iter([Err(Error::Internal("a scan was read after it had stopped".into()))]).boxed();
    }
}

fn portions(batches: Batches, is_bulk: bool) -> Portions {
    let gather = move |(mut batches, mut rest): (stream::Fuse<Batches>, Option<RecordBatch>)| async move {
        let (mut portion, mut rows, mut bytes) = (Vec::new(), 0, 0);
        while rows < PORTION_ROWS && bytes < PORTION_BYTES && (is_bulk || rows == 0) {
            let batch = match rest.take() {
                Some(rest) => rest,
                None => match batches.try_next().await? {
                    Some(batch) if batch.num_rows() == 0 => continue,
                    Some(batch) => {
                        bytes += crate::ipc::data_size(&batch);
                        batch
                    }
                    None => break,
                },
            };
            let taken = batch.num_rows().min(PORTION_ROWS - rows);
            rest = (taken < batch.num_rows()).then(|| batch.slice(taken, batch.num_rows() - taken));
            portion.push(batch.slice(0, taken));
            rows += taken;
        }
        Ok((rows > 0).then_some((portion, (batches, rest))))
    };
    stream::try_unfold((batches.fuse(), None), gather).boxed()
}

/// A task receives and decodes the next portion while the engine works on the last.
fn one_ahead(portions: Portions, runtime: Handle) -> Portions {
    let begin = |runtime: Handle, rest: Portions| (AbortOnDropHandle::new(runtime.spawn(rest.into_future())), runtime);
    let finish = move |(task, runtime)| async move {
        let (portion, rest): (Option<Result<_>>, _) = task.await?;
        Ok(portion.transpose()?.map(|portion| (portion, begin(runtime, rest))))
    };
    stream::try_unfold(begin(runtime, portions), finish).boxed()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::UInt64Array;
    use arrow_array::cast::AsArray;
    use arrow_array::types::UInt64Type;
    use arrow_schema::Schema;

    use super::*;

    fn numbers(range: std::ops::Range<u64>) -> Result<RecordBatch> {
        Ok(RecordBatch::try_from_iter([("n", Arc::new(UInt64Array::from_iter_values(range)) as _)])?)
    }

    fn bulk(batches: impl futures::Stream<Item = Result<RecordBatch>> + Send + 'static) -> Feed {
        Feed::new(Arc::new(Schema::empty()), batches.boxed(), true, &Handle::current())
    }

    #[tokio::test]
    async fn batches_of_any_size_become_whole_row_groups_in_order() {
        let mut feed = bulk(stream::iter([0..7, 7..7, 7..300_000, 300_000..300_001]).map(numbers));
        for expected in [0..122_880, 122_880..245_760, 245_760..300_001, 0..0, 0..0] {
            let portion = feed.next().await.unwrap();
            let values = portion.iter().flat_map(|batch| batch.column(0).as_primitive::<UInt64Type>().values());
            assert!(values.copied().eq(expected));
        }
    }

    #[tokio::test]
    async fn a_panic_while_reading_ahead_is_not_taken_for_the_end() {
        let broken = stream::poll_fn(|_| std::panic::resume_unwind(Box::new(())));
        let mut feed = bulk(stream::iter([numbers(0..122_880)]).chain(broken));
        assert_eq!(feed.next().await.unwrap().len(), 1);
        assert!(feed.next().await.is_err());
    }
}
