//! The SQL types that GetXdbcTypeInfo lists.

use arrow_array::RecordBatch;
use arrow_flight::sql::XdbcDataType::*;
use arrow_flight::sql::metadata::{XdbcTypeInfo, XdbcTypeInfoDataBuilder};
use arrow_flight::sql::{Nullable, Searchable, XdbcDataType};

use crate::error::{Error, Result};

/// Names that every supported engine takes, each with its size in digits or characters.
const TYPES: &[(&str, XdbcDataType, i32)] = &[
    ("BOOLEAN", XdbcBit, 1),
    ("TINYINT", XdbcTinyint, 3),
    ("SMALLINT", XdbcSmallint, 5),
    ("INTEGER", XdbcInteger, 10),
    ("BIGINT", XdbcBigint, 19),
    ("FLOAT", XdbcReal, 7),
    ("DOUBLE", XdbcDouble, 15),
    ("DECIMAL", XdbcDecimal, 38),
    ("VARCHAR", XdbcVarchar, i32::MAX),
    ("BLOB", XdbcVarbinary, i32::MAX),
    ("DATE", XdbcDate, 10),
    ("TIME", XdbcTime, 15),
    ("TIMESTAMP", XdbcTimestamp, 26),
    ("TIMESTAMP WITH TIME ZONE", XdbcTimestamp, 32),
    ("INTERVAL", XdbcInterval, 64),
];

/// The key of a field's Flight SQL metadata, such as `TYPE_NAME`.
pub fn column_key(name: &str) -> String {
    format!("ARROW:FLIGHT:SQL:{name}")
}

pub fn type_info(only: Option<i32>) -> Result<RecordBatch> {
    let mut builder = XdbcTypeInfoDataBuilder::new();
    for &(name, data_type, size) in TYPES {
        let is_number = matches!(
            data_type,
            XdbcTinyint | XdbcSmallint | XdbcInteger | XdbcBigint | XdbcReal | XdbcDouble | XdbcDecimal
        );
        let (is_text, is_decimal) = (data_type == XdbcVarchar, data_type == XdbcDecimal);
        let quote = (!is_number && data_type != XdbcBit).then(|| "'".to_owned());
        builder.append(XdbcTypeInfo {
            type_name: name.into(),
            data_type,
            column_size: Some(size),
            literal_prefix: quote.clone(),
            literal_suffix: quote,
            create_params: is_decimal.then(|| vec!["precision".into(), "scale".into()]),
            nullable: Nullable::NullabilityNullable,
            case_sensitive: is_text,
            searchable: if is_text { Searchable::Full } else { Searchable::Basic },
            unsigned_attribute: is_number.then_some(false),
            auto_increment: is_number.then_some(false),
            local_type_name: Some(name.into()),
            minimum_scale: is_decimal.then_some(0),
            maximum_scale: is_decimal.then_some(size),
            sql_data_type: data_type,
            num_prec_radix: is_number.then_some(10),
            ..XdbcTypeInfo::default()
        });
    }
    builder.build().and_then(|types| types.record_batch(only)).map_err(|error| Error::Internal(error.to_string()))
}
