//! The Arrow extension types whose bytes a driver would show as they are stored.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, Decimal128Array, StringArray};
use arrow_schema::{DataType, Field};
use num_bigint::{BigInt, Sign};

use crate::error::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
pub enum Extension {
    Bool8,
    Json,
    Uuid,
    // DuckDB's own.
    Hugeint,
    Uhugeint,
    TimeTz,
    Bit,
    Bignum,
}

impl Extension {
    pub fn of(field: &Field) -> Option<Self> {
        #[derive(serde::Deserialize)]
        struct Opaque<'a> {
            type_name: &'a str,
            vendor_name: &'a str,
        }
        Some(match field.extension_type_name()? {
            "arrow.bool8" => Self::Bool8,
            "arrow.json" => Self::Json,
            "arrow.uuid" => Self::Uuid,
            "arrow.opaque" => match serde_json::from_str(field.extension_type_metadata()?).ok()? {
                Opaque { vendor_name: "DuckDB", type_name: "hugeint" } => Self::Hugeint,
                Opaque { vendor_name: "DuckDB", type_name: "uhugeint" } => Self::Uhugeint,
                Opaque { vendor_name: "DuckDB", type_name: "time_tz" } => Self::TimeTz,
                Opaque { vendor_name: "DuckDB", type_name: "bit" } => Self::Bit,
                Opaque { vendor_name: "DuckDB", type_name: "bignum" } => Self::Bignum,
                _ => return None,
            },
            _ => return None,
        })
    }

    pub fn portable_type(self) -> DataType {
        match self {
            Self::Bool8 => DataType::Boolean,
            // A sum of integers has this type, and users expect a number. Not every driver reads a wider decimal.
            Self::Hugeint => DataType::Decimal128(38, 0),
            _ => DataType::Utf8,
        }
    }

    /// Nothing where a plain cast does it.
    pub fn convert(self, array: &ArrayRef) -> Option<Result<ArrayRef>> {
        let spell: fn(&[u8]) -> Option<String> = match self {
            Self::Bool8 | Self::Json => return None,
            Self::Hugeint => return Some(hugeints(array)),
            Self::Uuid => uuid,
            Self::Uhugeint => |bytes| Some(u128::from_le_bytes(bytes.try_into().ok()?).to_string()),
            Self::TimeTz => time_tz,
            Self::Bit => bits,
            Self::Bignum => bignum,
        };
        Some(each::<_, StringArray>(array, spell).map(|text| Arc::new(text) as _))
    }
}

fn each<T, A: FromIterator<Option<T>>>(array: &ArrayRef, read: impl Fn(&[u8]) -> Option<T>) -> Result<A> {
    let read = |bytes: Option<&[u8]>| {
        bytes.map(|bytes| read(bytes).ok_or_else(|| Error::Invalid("a value is malformed".into()))).transpose()
    };
    match array.as_fixed_size_binary_opt() {
        Some(fixed) => fixed.iter().map(read).collect(),
        None => arrow_cast::cast(array, &DataType::Binary)?.as_binary::<i32>().iter().map(read).collect(),
    }
}

fn hugeints(array: &ArrayRef) -> Result<ArrayRef> {
    let numbers: Decimal128Array = each(array, |bytes| Some(i128::from_le_bytes(bytes.try_into().ok()?)))?;
    let numbers = numbers.with_precision_and_scale(38, 0)?;
    numbers.validate_decimal_precision(38).map_err(|_| {
        Error::Invalid("a HUGEINT of 39 digits fits no decimal that every driver reads; cast it to VARCHAR, or set the session option types = native".into())
    })?;
    Ok(Arc::new(numbers))
}

fn uuid(bytes: &[u8]) -> Option<String> {
    Some(uuid::Uuid::from_slice(bytes).ok()?.to_string())
}

/// 40 bits of microseconds, then 24 bits of the largest offset less this one, in seconds.
fn time_tz(bytes: &[u8]) -> Option<String> {
    const MAX_OFFSET: i64 = 16 * 3600 - 1;
    let packed = u64::from_le_bytes(bytes.try_into().ok()?);
    let (micros, offset) = (packed >> 24, MAX_OFFSET - (packed & 0xFF_FFFF).cast_signed());
    let clock = |seconds: u64| format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    let fraction = format!(".{:06}", micros % 1_000_000);
    let zone = clock(offset.unsigned_abs());
    let sign = if offset < 0 { '-' } else { '+' };
    Some(format!(
        "{}{}{sign}{}",
        clock(micros / 1_000_000),
        fraction.trim_end_matches('0').trim_end_matches('.'),
        zone.trim_end_matches(":00")
    ))
}

/// The first byte counts the leading bits that are only padding.
fn bits(bytes: &[u8]) -> Option<String> {
    let (padding, bytes) = bytes.split_first()?;
    let bits = bytes.iter().flat_map(|byte| (0..8).rev().map(move |bit| if byte >> bit & 1 == 1 { '1' } else { '0' }));
    Some(bits.skip(usize::from(*padding)).collect())
}

/// Three bytes of sign and length, then the magnitude. A negative number has every bit inverted.
fn bignum(bytes: &[u8]) -> Option<String> {
    let (sign, mask) = if bytes.first()? & 0x80 == 0 { (Sign::Minus, 0xFF) } else { (Sign::Plus, 0) };
    let magnitude: Vec<u8> = bytes.get(3..)?.iter().map(|byte| byte ^ mask).collect();
    Some(BigInt::from_bytes_be(sign, &magnitude).to_string())
}
