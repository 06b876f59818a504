//! Writes the values of a column of a portable type: as text, packed for a prepared statement, or as JSON.

use std::io::Write;

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrayRef};
use arrow_buffer::ScalarBuffer;
use arrow_cast::cast;
use arrow_schema::DataType::{self, *};
use arrow_schema::TimeUnit;
use bytes::BufMut;
use chrono::{Datelike, NaiveDate};

use crate::error::{Error, Result};

const SECONDS_IN_DAY: i64 = 86_400;

/// Appends the value in a row that is not null.
pub type Cells = Box<dyn Fn(usize, &mut Vec<u8>) + Send + Sync>;

pub fn text(array: &ArrayRef) -> Result<Cells> {
    Ok(match *array.data_type() {
        Null => Box::new(|_, _| {}),
        Boolean | Int8 | Int16 | Int32 | Int64 => each(integers(array)?, put_integer),
        // The shortest digits of the largest float are a larger number, which Connector/J refuses.
        Float32 => each(values::<Float32Type>(array), |out, number| {
            if number.abs() == f32::MAX { put_float(out, f64::from(number)) } else { put_float(out, number) }
        }),
        Float64 => each(values::<Float64Type>(array), put_float),
        Decimal128(_, scale) => each(values::<Decimal128Type>(array), move |out, number| {
            put_decimal(out, scale, |out| put_integer(out, number))
        }),
        Decimal256(_, scale) => each(values::<Decimal256Type>(array), move |out, number| {
            put_decimal(out, scale, |out| drop(write!(out, "{number}")));
        }),
        Utf8 => {
            let strings = array.as_string::<i32>().clone();
            Box::new(move |row, out| out.extend_from_slice(strings.value(row).as_bytes()))
        }
        Binary | FixedSizeBinary(_) => {
            let blobs = cast(array, &Binary)?.as_binary::<i32>().clone();
            Box::new(move |row, out| out.extend_from_slice(blobs.value(row)))
        }
        Date32 | Date64 => each(integers(&cast(array, &Date32)?)?, put_date),
        Time32(unit) | Time64(unit) => each(integers(array)?, move |out, ticks| put_time(out, ticks, unit)),
        Timestamp(unit, _) => each(integers(array)?, move |out, ticks| {
            put_date(out, ticks.div_euclid(ticks_in_day(unit)));
            out.push(b' ');
            put_time(out, ticks.rem_euclid(ticks_in_day(unit)), unit);
        }),
        // MySQL's TIME ends at 839 hours.
        Duration(unit) => each(integers(array)?, move |out, ticks| {
            put_decimal(out, fraction_digits(unit) as i8, |out| put_integer(out, ticks));
            out.extend_from_slice(b" secs");
        }),
        ref nested if nested.is_nested() => json(array)?,
        _ => text(&cast(array, &Utf8)?)?,
    })
}

/// Gives nothing for a type that goes as text in either format.
pub fn packed(array: &ArrayRef) -> Result<Option<Cells>> {
    Ok(Some(match *array.data_type() {
        Boolean | Int8 | Int16 | Int32 | Int64 => {
            let width = array.data_type().primitive_width().unwrap_or(1);
            each(integers(array)?, move |out, number| out.put_int_le(number, width))
        }
        Float32 => each(values::<Float32Type>(array), BufMut::put_f32_le),
        Float64 => each(values::<Float64Type>(array), BufMut::put_f64_le),
        Time64(TimeUnit::Nanosecond) | Timestamp(TimeUnit::Nanosecond, _) => return Ok(None),
        Date32 | Date64 => each(within_mysql_years(&cast(array, &Date32)?, 1)?, |out, days| pack_date(out, 4, days)),
        Timestamp(unit, _) => each(within_mysql_years(array, ticks_in_day(unit))?, move |out, ticks| {
            pack_date(out, 11, ticks.div_euclid(ticks_in_day(unit)));
            pack_clock(out, ticks, unit);
        }),
        Time32(unit) | Time64(unit) => each(integers(array)?, move |out, ticks| {
            out.extend([12, u8::from(ticks < 0)]);
            out.put_u32_le((ticks / ticks_in_day(unit)).unsigned_abs() as u32);
            pack_clock(out, (ticks % ticks_in_day(unit)).abs(), unit);
        }),
        _ => return Ok(None),
    }))
}

/// Arrow's own JSON writer turns NaN into null, and refuses unions, distant dates and keys that are not text.
fn json(array: &ArrayRef) -> Result<Cells> {
    let cells: Cells = match array.data_type() {
        Boolean => {
            let flags = array.as_boolean().clone();
            Box::new(move |row, out| out.extend_from_slice(if flags.value(row) { b"true" } else { b"false" }))
        }
        FixedSizeList(item, _) => return json(&cast(array, &List(item.clone()))?),
        List(_) => {
            let (offsets, item) = (array.as_list::<i32>().offsets().clone(), json(array.as_list::<i32>().values())?);
            Box::new(move |row, out| {
                put_group(out, *b"[]", offsets[row]..offsets[row + 1], |out, at| item(at as usize, out))
            })
        }
        Map(..) => {
            let map = array.as_map();
            let (offsets, key, value) = (map.offsets().clone(), json_string(map.keys())?, json(map.values())?);
            Box::new(move |row, out| {
                put_group(out, *b"{}", offsets[row]..offsets[row + 1], |out, at| {
                    key(at as usize, out);
                    out.push(b':');
                    value(at as usize, out);
                });
            })
        }
        Struct(fields) => {
            let member = |(field, values): (&arrow_schema::FieldRef, _)| Ok((field.name().clone(), json(values)?));
            let members = fields.iter().zip(array.as_struct().columns()).map(member).collect::<Result<Vec<_>>>()?;
            Box::new(move |row, out| {
                put_group(out, *b"{}", members.iter(), |out, (name, value)| {
                    serde_json::to_writer(&mut *out, name).ok();
                    out.push(b':');
                    value(row, out);
                });
            })
        }
        Union(fields, _) => {
            let union = array.as_union().clone();
            let members = fields.iter().map(|(id, _)| Ok((id, json(union.child(id))?))).collect::<Result<Vec<_>>>()?;
            Box::new(move |row, out| {
                let chosen = members.iter().filter(|(id, _)| *id == union.type_id(row));
                chosen.for_each(|(_, member)| member(union.value_offset(row), out));
            })
        }
        number if number.is_numeric() => {
            let digits = text(array)?;
            Box::new(move |row, out| {
                let start = out.len();
                digits(row, out);
                // JSON has no number for NaN or an infinity.
                if !out.last().is_some_and(u8::is_ascii_digit) {
                    out.insert(start, b'"');
                    out.push(b'"');
                }
            })
        }
        _ => json_string(array)?,
    };
    let Some(nulls) = array.logical_nulls() else { return Ok(cells) };
    Ok(Box::new(move |row, out| if nulls.is_null(row) { out.extend_from_slice(b"null") } else { cells(row, out) }))
}

/// A binary value is written in hexadecimal.
fn json_string(array: &ArrayRef) -> Result<Cells> {
    let (cells, is_binary) = (text(array)?, matches!(array.data_type(), Binary | FixedSizeBinary(_)));
    Ok(Box::new(move |row, out| {
        let start = out.len();
        out.push(b'"');
        cells(row, out);
        if is_binary || out[start + 1..].iter().any(|byte| matches!(byte, b'"' | b'\\' | ..b' ')) {
            let value = &out.split_off(start)[1..];
            let value = if is_binary { hex::encode(value).into() } else { String::from_utf8_lossy(value) };
            serde_json::to_writer(out, &value).ok();
        } else {
            out.push(b'"');
        }
    }))
}

fn put_group<T>(
    out: &mut Vec<u8>,
    [open, close]: [u8; 2],
    items: impl Iterator<Item = T>,
    put: impl Fn(&mut Vec<u8>, T),
) {
    out.push(open);
    for (index, item) in items.enumerate() {
        out.extend((index > 0).then_some(b','));
        put(out, item);
    }
    out.push(close);
}

fn each<T: arrow_buffer::ArrowNativeType>(
    values: ScalarBuffer<T>,
    put: impl Fn(&mut Vec<u8>, T) + Send + Sync + 'static,
) -> Cells {
    Box::new(move |row, out| put(out, values[row]))
}

fn values<T: ArrowPrimitiveType>(array: &ArrayRef) -> ScalarBuffer<T::Native> {
    array.as_primitive::<T>().values().clone()
}

/// The numbers that a column of integers, dates or times is stored as.
fn integers(array: &ArrayRef) -> Result<ScalarBuffer<i64>> {
    let stored: DataType = if array.data_type().primitive_width() == Some(4) { Int32 } else { Int64 };
    Ok(values::<Int64Type>(&cast(&cast(array, &stored)?, &Int64)?))
}

fn put_integer(out: &mut Vec<u8>, number: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

/// The shortest digits that read back as the same number. Python, Java and Go all read these infinities.
fn put_float(out: &mut Vec<u8>, number: impl zmij::Float) {
    out.extend_from_slice(match zmij::Buffer::new().format(number) {
        "inf" => b"Infinity",
        "-inf" => b"-Infinity",
        digits => digits.as_bytes(),
    });
}

fn put_decimal(out: &mut Vec<u8>, scale: i8, put_unscaled: impl FnOnce(&mut Vec<u8>)) {
    let (start, places) = (out.len(), usize::from(scale.unsigned_abs()));
    put_unscaled(out);
    if scale <= 0 {
        return out.put_bytes(b'0', places);
    }
    let start = start + usize::from(out[start] == b'-');
    if let zeros @ 1.. = (start + places + 1).saturating_sub(out.len()) {
        out.splice(start..start, std::iter::repeat_n(b'0', zeros));
    }
    out.insert(out.len() - places, b'.');
}

fn put_padded(out: &mut Vec<u8>, number: u64, width: u32) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(number).as_bytes();
    out.put_bytes(b'0', (width as usize).saturating_sub(digits.len()));
    out.extend_from_slice(digits);
}

pub fn fraction_digits(unit: TimeUnit) -> u32 {
    match unit {
        TimeUnit::Second => 0,
        TimeUnit::Millisecond => 3,
        TimeUnit::Microsecond => 6,
        TimeUnit::Nanosecond => 9,
    }
}

fn ticks_in_day(unit: TimeUnit) -> i64 {
    SECONDS_IN_DAY * 10_i64.pow(fraction_digits(unit))
}

/// The year, month and day. The calendar repeats every 400 years, which takes it past chrono's range.
fn civil(days: i64) -> (i64, u8, u8) {
    const CYCLE: i64 = 146_097;
    let date = NaiveDate::from_epoch_days(days.rem_euclid(CYCLE) as i32).unwrap_or_default();
    (i64::from(date.year()) + 400 * days.div_euclid(CYCLE), date.month() as u8, date.day() as u8)
}

/// Hours, minutes, seconds, and the ticks that are left.
fn clock(ticks: u64, unit: TimeUnit) -> [u64; 4] {
    let in_second = 10_u64.pow(fraction_digits(unit));
    let seconds = ticks / in_second;
    [seconds / 3600, seconds / 60 % 60, seconds % 60, ticks % in_second]
}

fn put_date(out: &mut Vec<u8>, days: i64) {
    let (year, month, day) = civil(days);
    out.extend((year < 0).then_some(b'-'));
    put_padded(out, year.unsigned_abs(), 4);
    out.extend([b'-', b'0' + month / 10, b'0' + month % 10, b'-', b'0' + day / 10, b'0' + day % 10]);
}

fn put_time(out: &mut Vec<u8>, ticks: i64, unit: TimeUnit) {
    let [hours, minutes, seconds, fraction] = clock(ticks.unsigned_abs(), unit);
    out.extend((ticks < 0).then_some(b'-'));
    put_padded(out, hours, 2);
    for part in [minutes as u8, seconds as u8] {
        out.extend([b':', b'0' + part / 10, b'0' + part % 10]);
    }
    if unit != TimeUnit::Second {
        out.push(b'.');
        put_padded(out, fraction, fraction_digits(unit));
    }
}

/// A packed date has no room for other years.
fn within_mysql_years(array: &ArrayRef, ticks_in_day: i64) -> Result<ScalarBuffer<i64>> {
    /// From 0001-01-01 to 9999-12-31.
    const DAYS: std::ops::RangeInclusive<i64> = -719_162..=2_932_896;
    let ticks = integers(array)?;
    if (0..ticks.len()).all(|row| DAYS.contains(&ticks[row].div_euclid(ticks_in_day)) || array.is_null(row)) {
        return Ok(ticks);
    }
    Err(Error::Invalid("a prepared statement's dates must be in the years 1 to 9999; cast it to text".into()))
}

fn pack_date(out: &mut Vec<u8>, length: u8, days: i64) {
    let (year, month, day) = civil(days);
    out.push(length);
    out.put_u16_le(year as u16);
    out.extend([month, day]);
}

fn pack_clock(out: &mut Vec<u8>, ticks: i64, unit: TimeUnit) {
    let [hours, minutes, seconds, fraction] = clock(ticks.rem_euclid(ticks_in_day(unit)).unsigned_abs(), unit);
    out.extend([hours as u8, minutes as u8, seconds as u8]);
    out.put_u32_le(fraction as u32 * 10_u32.pow(6 - fraction_digits(unit)));
}
