//! From the values of an execution to a row of Arrow.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::types::Decimal128Type;
use arrow_array::{
    ArrayRef, BinaryArray, BooleanArray, Date32Array, Decimal128Array, DurationMicrosecondArray, Float32Array,
    Float64Array, Int64Array, NullArray, RecordBatch, StringArray, Time64MicrosecondArray, TimestampMicrosecondArray,
};
use arrow_cast::parse::parse_decimal;
use arrow_schema::DataType;
use chrono::NaiveDate;
use mysql_common::constants::ColumnType::{self, *};
use mysql_common::io::ParseBuf;

use super::reply::{Fault, Reply};
use crate::error::Error;

const UNSIGNED: u8 = 0x80;
const MICROS_IN_DAY: i64 = 86_400_000_000;

/// A prepared statement's placeholders.
pub struct Parameters {
    /// What the backend expects of each; the null type where it cannot tell.
    declared: Vec<DataType>,
    /// Each one's type and flags, which a client sends only when they change.
    types: Vec<[u8; 2]>,
    /// The values that were sent ahead of the execution, in pieces.
    long_data: Reply<HashMap<usize, Vec<u8>>>,
    long_data_size: usize,
}

impl Parameters {
    pub fn new(declared: Vec<DataType>) -> Self {
        Self { declared, types: Vec::new(), long_data: Ok(HashMap::new()), long_data_size: 0 }
    }

    pub fn append(&mut self, index: usize, piece: Reply<&[u8]>) {
        let piece = if index < self.declared.len() { piece } else { Err(Fault::malformed()) };
        match (&mut self.long_data, piece) {
            (Ok(values), Ok(piece)) => {
                values.entry(index).or_default().extend(piece);
                self.long_data_size += piece.len();
            }
            (Ok(_), Err(fault)) => (self.long_data, self.long_data_size) = (Err(fault), 0),
            (Err(_), _) => {}
        }
    }

    pub fn long_data_size(&self) -> usize {
        self.long_data_size
    }

    pub fn take_long_data(&mut self) -> Reply<HashMap<usize, Vec<u8>>> {
        self.long_data_size = 0;
        std::mem::replace(&mut self.long_data, Ok(HashMap::new()))
    }

    /// Gives nothing for a statement without placeholders.
    pub fn read(&mut self, packet: &[u8]) -> Reply<Option<RecordBatch>> {
        let (count, mut packet) = (self.declared.len(), ParseBuf(packet));
        let long_data = self.take_long_data();
        if count == 0 {
            return long_data.map(|_| None);
        }
        let nulls = whole(packet.checked_eat(count.div_ceil(8)))?;
        if whole(packet.checked_eat_u8())? != 0 {
            self.types = whole(packet.checked_eat(2 * count))?.as_chunks().0.into();
        }
        let (long_data, mut columns) = (long_data?, Vec::with_capacity(count));
        for (index, declared) in self.declared.iter().enumerate() {
            let [code, flags] = *whole(self.types.get(index))?;
            let sent = whole(ColumnType::try_from(code).ok())?;
            let column = match long_data.get(&index) {
                Some(bytes) => string(bytes, sent, declared)?,
                None if nulls[index / 8] >> (index % 8) & 1 == 1 => Arc::new(NullArray::new(1)),
                None => value(&mut packet, sent, flags & UNSIGNED != 0, declared)?,
            };
            columns.push((index.to_string(), column, true));
        }
        Ok(Some(RecordBatch::try_from_iter_with_nullable(columns).map_err(Error::from)?))
    }
}

fn whole<T>(part: Option<T>) -> Reply<T> {
    part.ok_or_else(Fault::malformed)
}

fn value(packet: &mut ParseBuf, sent: ColumnType, is_unsigned: bool, declared: &DataType) -> Reply<ArrayRef> {
    let mut integer = |width: usize| {
        let bytes = whole(packet.checked_eat(width))?;
        let mut wide = [if is_unsigned || bytes[width - 1] < 0x80 { 0 } else { 0xFF }; 16];
        wide[..width].copy_from_slice(bytes);
        let number = i128::from_le_bytes(wide);
        Ok(match i64::try_from(number) {
            // MySQL has no booleans.
            Ok(flag @ (0 | 1)) if *declared == DataType::Boolean => Arc::new(BooleanArray::from(vec![flag == 1])) as _,
            Ok(number) => Arc::new(Int64Array::from(vec![number])) as _,
            Err(_) => decimal(number, 0),
        })
    };
    Ok(match sent {
        MYSQL_TYPE_NULL => Arc::new(NullArray::new(1)),
        MYSQL_TYPE_TINY => return integer(1),
        MYSQL_TYPE_SHORT | MYSQL_TYPE_YEAR => return integer(2),
        MYSQL_TYPE_LONG | MYSQL_TYPE_INT24 => return integer(4),
        MYSQL_TYPE_LONGLONG => return integer(8),
        MYSQL_TYPE_FLOAT => Arc::new(Float32Array::from(vec![whole(packet.checked_eat_f32_le())?])),
        MYSQL_TYPE_DOUBLE => Arc::new(Float64Array::from(vec![whole(packet.checked_eat_f64_le())?])),
        MYSQL_TYPE_DATE => Arc::new(Date32Array::from(vec![moment(packet)?.div_euclid(MICROS_IN_DAY) as i32])),
        MYSQL_TYPE_DATETIME | MYSQL_TYPE_TIMESTAMP => Arc::new(TimestampMicrosecondArray::from(vec![moment(packet)?])),
        MYSQL_TYPE_TIME => match time(packet)? {
            micros @ 0..=MICROS_IN_DAY => Arc::new(Time64MicrosecondArray::from(vec![micros])),
            micros => Arc::new(DurationMicrosecondArray::from(vec![micros])),
        },
        _ => string(whole(packet.checked_eat_lenenc_str())?, sent, declared)?,
    })
}

/// Drivers send bytes as strings, and text as blobs. So the placeholder's own type decides, where it has one.
fn string(bytes: &[u8], sent: ColumnType, declared: &DataType) -> Reply<ArrayRef> {
    let is_blob =
        matches!(sent, MYSQL_TYPE_TINY_BLOB | MYSQL_TYPE_BLOB | MYSQL_TYPE_MEDIUM_BLOB | MYSQL_TYPE_LONG_BLOB);
    let text = str::from_utf8(bytes);
    let is_binary = match declared {
        DataType::Binary | DataType::LargeBinary | DataType::BinaryView => true,
        DataType::Null => is_blob || text.is_err(),
        _ => false,
    };
    if is_binary {
        return Ok(Arc::new(BinaryArray::from_vec(vec![bytes])));
    }
    let text =
        text.map_err(|_| Error::Invalid("a parameter is not UTF-8, and its place takes no binary value".into()))?;
    if matches!(sent, MYSQL_TYPE_DECIMAL | MYSQL_TYPE_NEWDECIMAL) && !text.contains(['e', 'E']) {
        let scale = i8::try_from(text.split_once('.').map_or(0, |(_, fraction)| fraction.len())).ok();
        if let Some(scale @ ..=38) = scale
            && let Ok(number) = parse_decimal::<Decimal128Type>(text, 38, scale)
        {
            return Ok(decimal(number, scale));
        }
    }
    Ok(Arc::new(StringArray::from(vec![text])))
}

fn decimal(number: i128, scale: i8) -> ArrayRef {
    let digits = number.unsigned_abs().checked_ilog10().map_or(1, |log| log as u8 + 1);
    let data_type = DataType::Decimal128(digits.max(scale.unsigned_abs()), scale);
    Arc::new(Decimal128Array::from(vec![number]).with_data_type(data_type))
}

/// A value's parts, with the trailing zeros that a client leaves out.
fn padded<const LENGTH: usize>(packet: &mut ParseBuf) -> Reply<[u8; LENGTH]> {
    let (sent, mut parts) = (whole(packet.checked_eat_u8_str())?, [0; LENGTH]);
    whole(parts.get_mut(..sent.len()))?.copy_from_slice(sent);
    Ok(parts)
}

/// Microseconds since 1970.
fn moment(packet: &mut ParseBuf) -> Reply<i64> {
    let [low, high, month, day, hour, minute, second, micros @ ..] = padded::<11>(packet)?;
    let date = NaiveDate::from_ymd_opt(u16::from_le_bytes([low, high]).into(), month.into(), day.into());
    let moment = date
        .and_then(|date| date.and_hms_micro_opt(hour.into(), minute.into(), second.into(), u32::from_le_bytes(micros)));
    let moment = moment.ok_or_else(|| Error::Invalid("a parameter is no real date and time".into()))?;
    Ok(moment.and_utc().timestamp_micros())
}

/// Microseconds, which may be negative or more than a day.
fn time(packet: &mut ParseBuf) -> Reply<i64> {
    let parts = padded::<12>(packet)?;
    let mut parts = ParseBuf(&parts);
    let (is_negative, days) = (parts.eat_u8() != 0, i64::from(parts.eat_u32_le()));
    let seconds = [24, 60, 60].iter().fold(days, |total, factor| total * factor + i64::from(parts.eat_u8()));
    let micros =
        whole(seconds.checked_mul(1_000_000).and_then(|micros| micros.checked_add(parts.eat_u32_le().into())))?;
    Ok(if is_negative { -micros } else { micros })
}
