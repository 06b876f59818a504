//! Results: each column's MySQL type, and rows streamed through one buffer.

use arrow_array::{Array, RecordBatch};
use arrow_buffer::NullBuffer;
use arrow_schema::DataType::*;
use arrow_schema::{Field, TimeUnit};
use bytes::BufMut;
use futures::TryStreamExt;
use mysql_common::constants::ColumnType::{self, *};
use mysql_common::constants::{ColumnFlags, StatusFlags};
use mysql_common::io::BufMutExt;

use super::Connection;
use super::cells::{self, Cells};
use super::packet::Output;
use super::query::Outcome;
use super::reply::Reply;
use crate::error::{Error, Result};
use crate::session::Caller;
use crate::statement::Cursor;

/// The ids of the collations `utf8mb4_general_ci`, which every driver knows, and `binary`.
pub const UTF8: u8 = 45;
const BINARY: u8 = 63;
const NULL: u8 = 0xFB;
/// The scale of a number whose point floats.
const FLOATING: u8 = 31;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Text,
    /// For a prepared statement.
    Binary,
}

/// A column's type, the length of its longest value, and its scale.
fn mysql_type(field: &Field) -> (ColumnType, u32, u8) {
    let timed = |column_type, length, unit| match cells::fraction_digits(unit) {
        0 => (column_type, length, 0),
        digits => (column_type, length + 1 + digits, digits as u8),
    };
    match *field.data_type() {
        Null => (MYSQL_TYPE_NULL, 0, 0),
        Boolean => (MYSQL_TYPE_TINY, 1, 0),
        Int8 => (MYSQL_TYPE_TINY, 4, 0),
        Int16 => (MYSQL_TYPE_SHORT, 6, 0),
        Int32 => (MYSQL_TYPE_LONG, 11, 0),
        Int64 => (MYSQL_TYPE_LONGLONG, 20, 0),
        Float32 => (MYSQL_TYPE_FLOAT, 12, FLOATING),
        Float64 => (MYSQL_TYPE_DOUBLE, 22, FLOATING),
        Decimal128(precision, scale) | Decimal256(precision, scale) => {
            let point_or_zeros = if scale > 0 { 1 } else { scale.unsigned_abs().into() };
            (MYSQL_TYPE_NEWDECIMAL, 1 + u32::from(precision) + point_or_zeros, scale.max(0).unsigned_abs())
        }
        Binary | FixedSizeBinary(_) => (MYSQL_TYPE_BLOB, u32::MAX, 0),
        Date32 | Date64 => (MYSQL_TYPE_DATE, 10, 0),
        // MySQL's own types end at microseconds, so nanoseconds go as text.
        Time32(unit) | Time64(unit) if unit != TimeUnit::Nanosecond => timed(MYSQL_TYPE_TIME, 10, unit),
        Timestamp(unit, None) if unit != TimeUnit::Nanosecond => timed(MYSQL_TYPE_DATETIME, 19, unit),
        Timestamp(unit, Some(_)) if unit != TimeUnit::Nanosecond => timed(MYSQL_TYPE_TIMESTAMP, 19, unit),
        ref other if other.is_nested() => (MYSQL_TYPE_JSON, u32::MAX, 0),
        _ => (MYSQL_TYPE_VAR_STRING, 4 * 65_535, 0),
    }
}

fn put_definition(out: &mut Vec<u8>, table: &str, field: &Field) {
    let (column_type, length, scale) = mysql_type(field);
    let is_text = matches!(column_type, MYSQL_TYPE_VAR_STRING | MYSQL_TYPE_JSON);
    let mut flags = ColumnFlags::empty();
    flags.set(ColumnFlags::BINARY_FLAG | ColumnFlags::BLOB_FLAG, column_type == MYSQL_TYPE_BLOB);
    for name in ["def", "", table, table, field.name(), field.name()] {
        out.put_lenenc_str(name.as_bytes());
    }
    out.put_u8(12); // The length of the rest.
    out.put_u16_le(if is_text { UTF8 } else { BINARY }.into());
    out.put_u32_le(length);
    out.put_u8(column_type as u8);
    out.put_u16_le(flags.bits());
    out.put_slice(&[scale, 0, 0]);
}

impl Output {
    pub fn columns<'a>(&mut self, fields: impl Iterator<Item = &'a Field>, status: StatusFlags) {
        fields.for_each(|field| self.packet(|out| put_definition(out, "", field)));
        if !self.deprecates_eof {
            self.eof(status);
        }
    }

    /// In a list of a table's fields, a default value follows each.
    pub fn listed_column(&mut self, table: &str, field: &Field) {
        self.packet(|out| {
            put_definition(out, table, field);
            out.put_u8(NULL);
        });
    }
}

struct Column {
    nulls: Option<NullBuffer>,
    cells: Cells,
    /// Whether a value's length goes before it.
    is_counted: bool,
}

impl Column {
    fn all(batch: &RecordBatch, format: Format) -> Result<Vec<Self>> {
        let column = |(array, field): (&arrow_array::ArrayRef, &arrow_schema::FieldRef)| {
            let packed = if format == Format::Binary { cells::packed(array).transpose() } else { None };
            let is_counted = packed.is_none();
            let cells = packed.unwrap_or_else(|| cells::text(array));
            let cells = cells.map_err(|error| Error::Invalid(format!("the column {:?}: {error}", field.name())))?;
            Ok(Self { nulls: array.logical_nulls().filter(|nulls| nulls.null_count() > 0), cells, is_counted })
        };
        batch.columns().iter().zip(batch.schema_ref().fields()).map(column).collect()
    }

    fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Most lengths take one byte, so that much room is left, and the value is written only once.
    #[inline]
    fn put(&self, row: usize, out: &mut Vec<u8>) {
        if !self.is_counted {
            return (self.cells)(row, out);
        }
        let start = out.len();
        out.push(0);
        (self.cells)(row, out);
        let length = out.len() - start - 1;
        if length < NULL.into() {
            out[start] = length as u8;
        } else {
            let mut prefix = [0; 9];
            let mut room = &mut prefix[..];
            room.put_lenenc_int(length as u64);
            let used = 9 - room.len();
            out.splice(start..=start, prefix[..used].iter().copied());
        }
    }
}

fn put_row(out: &mut Vec<u8>, columns: &[Column], row: usize, format: Format) {
    // A binary row is a zero byte, then a bitmap of its nulls that starts at the third bit.
    let first_bit = 8 * (out.len() + 1) + 2;
    if format == Format::Binary {
        out.put_bytes(0, 1 + (columns.len() + 2).div_ceil(8));
    }
    for (column, bit) in columns.iter().zip(first_bit..) {
        match format {
            _ if !column.is_null(row) => column.put(row, out),
            Format::Text => out.push(NULL),
            Format::Binary => out[bit / 8] |= 1 << (bit % 8),
        }
    }
}

impl Connection<'_> {
    /// `more` says whether another statement's reply follows.
    pub(super) async fn send(
        &mut self,
        caller: Caller,
        outcome: Outcome,
        format: Format,
        more: StatusFlags,
    ) -> Reply<()> {
        let cursor = match outcome {
            Outcome::Rows(answer) => Ok(caller.fetch(answer.ticket)?),
            Outcome::Changed(count) => Err(count),
        };
        // From here on, the session is in use only while its client reads.
        drop(caller);
        match cursor {
            Ok(cursor) => self.stream(cursor, format, more).await?,
            Err(count) => self.output.ok(count, self.status() | more),
        }
        if self.output.is_full() { self.output.flush().await } else { Ok(()) }
    }

    async fn stream(&mut self, cursor: Cursor, format: Format, more: StatusFlags) -> Reply<()> {
        let Cursor { schema, mut messages, .. } = cursor;
        // Some drivers report an error well only if it comes in place of the columns.
        let mut next = messages.try_next().await?;
        self.output.packet(|out| out.put_lenenc_int(schema.fields().len() as u64));
        self.output.columns(schema.fields().iter().map(AsRef::as_ref), self.status() | more);
        let mut wanted = self.variables.select_limit.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX);
        let is_empty = next.is_none() || wanted == 0;
        while let Some(message) = next.filter(|_| wanted > 0) {
            let columns = Column::all(&message.decode(&schema)?, format)?;
            for row in 0..message.rows.min(wanted) {
                self.output.packet(|out| put_row(out, &columns, row, format));
                if self.output.is_full() {
                    self.output.flush().await?;
                    self.session.touch();
                }
            }
            crate::cores::pace(message.size()).await;
            wanted = wanted.saturating_sub(message.rows);
            next = if wanted > 0 { messages.try_next().await? } else { None };
        }
        let mut status = self.status() | more;
        // Some drivers take an end right after the columns for the start of a cursor, and hang unless it is one.
        let is_cursor = is_empty && format == Format::Binary && self.output.deprecates_eof;
        status.set(StatusFlags::SERVER_STATUS_CURSOR_EXISTS, is_cursor);
        self.output.eof(status);
        Ok(())
    }
}
