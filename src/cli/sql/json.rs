//! Rows as JSON objects.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;
use arrow_array::{Array, RecordBatch, StructArray};
use arrow_json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};
use arrow_schema::{ArrowError, DataType, Field, FieldRef};

use super::render::texts;

pub fn objects(batch: &RecordBatch) -> Result<Vec<String>> {
    // Readers keep only one value of a repeated key.
    let mut taken = HashSet::new();
    let fields = batch.schema_ref().fields().iter().map(|field| {
        let mut names = (1..).map(|n| if n == 1 { field.name().clone() } else { format!("{}_{n}", field.name()) });
        field.as_ref().clone().with_name(names.find(|name| taken.insert(name.clone())).unwrap_or_default())
    });
    let rows = StructArray::try_new_with_length(fields.collect(), batch.columns().to_vec(), None, batch.num_rows())?;
    let field = Arc::new(Field::new("", rows.data_type().clone(), false));
    let options = EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(Lossless));
    let mut encoder = make_encoder(&field, &rows, &options)?;
    let object = |row| {
        let mut bytes = Vec::new();
        encoder.encode(row, &mut bytes);
        Ok(String::from_utf8(bytes)?)
    };
    (0..rows.len()).map(object).collect()
}

/// Writes as text what Arrow would refuse (unions, maps with other keys than text) or lose (NaN and infinity, which
/// become null; times out of range, which become an error's text).
#[derive(Debug)]
struct Lossless;

impl EncoderFactory for Lossless {
    fn make_default_encoder<'a>(
        &self,
        _: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let kind = array.data_type();
        let is_mine = match kind {
            DataType::Map(entries, _) => {
                !matches!(entries.data_type(), DataType::Struct(pair) if pair[0].data_type().is_string())
            }
            _ => kind.is_floating() || kind.is_temporal() || matches!(kind, DataType::Union(..)),
        };
        if !is_mine {
            return Ok(None);
        }
        let is_number = |text: &str| kind.is_floating() && text.parse().is_ok_and(f64::is_finite);
        let values = texts(array)?.into_iter().map(|text| match text {
            Some(number) if is_number(&number) => number,
            text => serde_json::Value::from(text).to_string(),
        });
        Ok(Some(NullableEncoder::new(Box::new(Encoded(values.collect())), array.logical_nulls())))
    }
}

struct Encoded(Vec<String>);

impl Encoder for Encoded {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        out.extend_from_slice(self.0[row].as_bytes());
    }
}
