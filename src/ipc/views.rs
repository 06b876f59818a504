//! A slice of a view array is encoded with all of the whole's buffers, so they are cut down first.

use std::iter;

use arrow_array::types::{BinaryViewType, ByteViewType, StringViewType};
use arrow_array::{ArrayRef, GenericByteViewArray, RecordBatch, make_array};
use arrow_buffer::ArrowNativeType;
use arrow_data::ArrayData;
use arrow_data::transform::MutableArrayData;
use arrow_schema::DataType::{BinaryView, Dictionary, LargeListView, ListView, Union, Utf8View};
use arrow_schema::UnionMode;

use crate::error::Result;

/// Whether `compact` lets a slice of this batch become as small as its rows.
pub fn can_compact(batch: &RecordBatch) -> bool {
    !batch.columns().iter().any(|column| has(&column.to_data(), may_share))
}

/// Drops the bytes that a slice's rows no longer point to.
pub fn compact(batch: &RecordBatch) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new(batch.schema(), batch.columns().iter().map(column).collect::<Result<_>>()?)?)
}

fn column(column: &ArrayRef) -> Result<ArrayRef> {
    let data = column.to_data();
    if !has(&data, is_view) || has(&data, may_share) {
        return Ok(column.clone());
    }
    // The copy has no children of the rows outside the slice.
    let mut copy = MutableArrayData::try_new(vec![&data], false, data.len())?;
    copy.try_extend(0, 0, data.len())?;
    Ok(make_array(without_unused(copy.freeze())?))
}

fn without_unused(data: ArrayData) -> Result<ArrayData> {
    Ok(match data.data_type() {
        Utf8View => smaller::<StringViewType>(data.into()),
        BinaryView => smaller::<BinaryViewType>(data.into()),
        _ if !has(&data, is_view) => data,
        _ => {
            let children = data.child_data().iter().cloned().map(without_unused).collect::<Result<_>>()?;
            data.into_builder().child_data(children).build()?
        }
    })
}

/// Rows may share a value, which `gc` would copy for each.
fn smaller<T: ByteViewType>(views: GenericByteViewArray<T>) -> ArrayData {
    let held: usize = views.data_buffers().iter().map(|buffer| buffer.len()).sum();
    if views.total_buffer_bytes_used() < held { views.gc() } else { views }.into()
}

/// A dictionary's values do not count, since they are sent once for all parts.
fn has(data: &ArrayData, is_wanted: fn(&ArrayData) -> bool) -> bool {
    let is_dictionary = matches!(data.data_type(), Dictionary(..));
    is_wanted(data) || (!is_dictionary && data.child_data().iter().any(|child| has(child, is_wanted)))
}

fn is_view(data: &ArrayData) -> bool {
    matches!(data.data_type(), Utf8View | BinaryView | ListView(_) | LargeListView(_))
}

/// Whether rows may point to the same children, so that a copy could be far larger.
fn may_share(data: &ArrayData) -> bool {
    fn is_in_order<T: ArrowNativeType>(lists: &ArrayData) -> bool {
        let ranges = iter::zip(lists.buffer::<T>(0), lists.buffer::<T>(1)).take(lists.len());
        let ranges = ranges.map(|(start, size)| (start.as_usize(), size.as_usize())).filter(|&(_, size)| size > 0);
        ranges.flat_map(|(start, size)| [start, start + size]).is_sorted()
    }
    match data.data_type() {
        ListView(_) => !is_in_order::<i32>(data),
        LargeListView(_) => !is_in_order::<i64>(data),
        Union(_, UnionMode::Dense) => has(data, is_view),
        _ => false,
    }
}
