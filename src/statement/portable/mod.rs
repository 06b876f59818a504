//! Replaces each Arrow type that some driver misreads, or cannot read, by one that all of them read exactly.

mod extension;

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, make_array};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::DataType::{self, *};
use arrow_schema::{Field, FieldRef, Schema, SchemaRef, TimeUnit, UnionMode};
use extension::Extension;

use crate::backend::metadata::column_key;
use crate::error::{Error, Result};

/// The schema that a client gets. Its columns also carry the metadata that JDBC and BI tools read.
pub fn schema(source: &SchemaRef, native_types: bool) -> SchemaRef {
    let fields = source.fields().iter().map(|source| describe(field(source, native_types)));
    Arc::new(Schema::new_with_metadata(fields.collect::<Vec<_>>(), source.metadata().clone()))
}

/// Converts a batch to what `schema` made of its own schema.
pub fn batch(batch: &RecordBatch, target: &SchemaRef) -> Result<RecordBatch> {
    let fields = batch.schema_ref().fields().iter().zip(target.fields());
    let columns = batch.columns().iter().zip(fields).map(|(column, (from, to))| {
        convert(column, from, to).map_err(|error| Error::Invalid(format!("the column {:?}: {error}", from.name())))
    });
    Ok(RecordBatch::try_new(target.clone(), columns.collect::<Result<_>>()?)?)
}

/// How a placeholder is declared, which is what JDBC and Go convert its value to.
pub fn parameter(source: &Field) -> Field {
    let field = field(source, false).with_nullable(true);
    let data_type = match field.data_type() {
        // Go binds only the widest numbers, and JDBC cuts a number to the declared width without a word.
        Int8 | Int16 | Int32 => Int64,
        Float32 => Float64,
        // Neither binds an interval, but the engine reads one from text.
        Interval(_) => Utf8,
        // JDBC writes milliseconds, whatever unit is declared.
        Timestamp(_, zone) => Timestamp(TimeUnit::Millisecond, zone.clone()),
        Time32(_) | Time64(_) => Time32(TimeUnit::Millisecond),
        other => other.clone(),
    };
    describe(field.with_data_type(data_type))
}

/// flightsql-dbapi sends its one row of parameters as dense unions, which no engine takes for their members.
pub fn bound(values: RecordBatch) -> Result<RecordBatch> {
    let is_wrapped = |column: &ArrayRef| matches!(column.data_type(), Union(_, UnionMode::Dense));
    if values.num_rows() != 1 || !values.columns().iter().all(is_wrapped) {
        return Ok(values);
    }
    let names = values.schema_ref().fields().iter().map(|field| field.name());
    Ok(RecordBatch::try_from_iter(names.zip(values.columns().iter().map(|column| column.as_union().value(0))))?)
}

fn field(source: &Field, native_types: bool) -> Field {
    // DuckDB's one-byte booleans are only a side effect of asking it to lose nothing.
    let extension = Extension::of(source).filter(|extension| !native_types || *extension == Extension::Bool8);
    let Some(extension) = extension else {
        return source.clone().with_data_type(data_type(source.data_type(), native_types));
    };
    let mut field = source.clone().with_data_type(extension.portable_type());
    field.metadata_mut().retain(|key, _| !key.starts_with("ARROW:extension:"));
    field
}

fn data_type(source: &DataType, native_types: bool) -> DataType {
    let child = |child: &FieldRef| Arc::new(field(child, native_types));
    match source {
        List(item) => List(child(item)),
        FixedSizeList(item, size) => FixedSizeList(child(item), *size),
        Struct(fields) => Struct(fields.iter().map(child).collect()),
        Map(entries, sorted) => Map(child(entries), *sorted),
        Union(members, mode) => Union(members.iter().map(|(id, member)| (id, child(member))).collect(), *mode),
        _ if native_types => source.clone(),
        LargeList(item) | ListView(item) | LargeListView(item) => List(child(item)),
        Dictionary(_, values) => data_type(values, false),
        RunEndEncoded(_, values) => child(values).data_type().clone(),
        UInt8 => Int16,
        UInt16 => Int32,
        UInt32 => Int64,
        UInt64 => Decimal128(20, 0),
        Float16 => Float32,
        Decimal32(precision, scale) | Decimal64(precision, scale) => Decimal128(*precision, *scale),
        Null | LargeUtf8 | Utf8View => Utf8,
        LargeBinary | BinaryView => Binary,
        other => other.clone(),
    }
}

fn convert(array: &ArrayRef, from: &Field, to: &Field) -> Result<ArrayRef> {
    let cast = |data_type: &DataType| {
        cast_with_options(array, data_type, &CastOptions { safe: false, ..CastOptions::default() })
    };
    let unwrap_to = |data_type: DataType| convert(&cast(&data_type)?, &from.clone().with_data_type(data_type), to);
    match (from.data_type(), to.data_type()) {
        (same, target) if same == target => Ok(array.clone()),
        (Dictionary(_, values), _) => unwrap_to(values.as_ref().clone()),
        (RunEndEncoded(_, values), _) => convert(&cast(values.data_type())?, values, to),
        (LargeList(item) | ListView(item) | LargeListView(item), _) => unwrap_to(List(item.clone())),
        (source, target) if source.is_nested() => {
            let data = array.to_data();
            let pairs = data.child_data().iter().zip(children(source).into_iter().zip(children(target)));
            let converted =
                pairs.map(|(child, (from, to))| Ok(convert(&make_array(child.clone()), from, to)?.into_data()));
            let converted = converted.collect::<Result<_>>()?;
            Ok(make_array(data.into_builder().data_type(target.clone()).child_data(converted).build()?))
        }
        (_, target) => match Extension::of(from).and_then(|extension| extension.convert(array)) {
            Some(converted) => converted,
            None => Ok(cast(target)?),
        },
    }
}

fn children(data_type: &DataType) -> Vec<&FieldRef> {
    match data_type {
        List(child) | FixedSizeList(child, _) | Map(child, _) => vec![child],
        Struct(fields) => fields.iter().collect(),
        Union(members, _) => members.iter().map(|(_, member)| member).collect(),
        _ => Vec::new(),
    }
}

/// Adds what the backend has not said. JDBC knows a decimal's precision and scale from here alone.
fn describe(mut field: Field) -> Field {
    let name = type_name(field.data_type());
    let digits = match *field.data_type() {
        Decimal128(precision, scale) | Decimal256(precision, scale) => {
            Some([("PRECISION", precision.to_string()), ("SCALE", scale.to_string())])
        }
        _ => None,
    };
    for (key, value) in digits.into_iter().flatten().chain([("TYPE_NAME", name.to_owned())]) {
        let key = column_key(key);
        if !field.metadata().contains_key(&key) {
            field.metadata_mut().insert(key, value);
        }
    }
    field
}

fn type_name(data_type: &DataType) -> &'static str {
    match data_type {
        Null => "NULL",
        Boolean => "BOOLEAN",
        Int8 => "TINYINT",
        Int16 | UInt8 => "SMALLINT",
        Int32 | UInt16 => "INTEGER",
        Int64 | UInt32 => "BIGINT",
        Float16 | Float32 => "FLOAT",
        Float64 => "DOUBLE",
        UInt64 | Decimal32(..) | Decimal64(..) | Decimal128(..) | Decimal256(..) => "DECIMAL",
        Utf8 | LargeUtf8 | Utf8View => "VARCHAR",
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => "BLOB",
        Date32 | Date64 => "DATE",
        Time32(_) | Time64(_) => "TIME",
        Timestamp(_, None) => "TIMESTAMP",
        Timestamp(_, Some(_)) => "TIMESTAMP WITH TIME ZONE",
        Duration(_) | Interval(_) => "INTERVAL",
        List(_) | LargeList(_) | ListView(_) | LargeListView(_) | FixedSizeList(..) => "ARRAY",
        Struct(_) => "STRUCT",
        Map(..) => "MAP",
        Union(..) => "UNION",
        Dictionary(_, values) => type_name(values),
        RunEndEncoded(_, values) => type_name(values.data_type()),
    }
}
