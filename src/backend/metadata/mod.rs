//! The catalog questions that clients ask, and the exact schemas that Flight SQL prescribes for the answers.

mod facts;
mod type_info;

use std::sync::Arc;

use arrow_array::{RecordBatch, new_null_array};
use arrow_flight::sql::metadata::XdbcTypeInfoDataBuilder;
use arrow_flight::sql::{
    CommandGetCatalogs, CommandGetCrossReference, CommandGetDbSchemas, CommandGetExportedKeys, CommandGetImportedKeys,
    CommandGetPrimaryKeys, CommandGetTableTypes, CommandGetTables, CommandGetXdbcTypeInfo,
};
use arrow_schema::DataType::{Int32, UInt8, Utf8};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
pub use facts::{Facts, Reported};
pub use type_info::{column_key, type_info};

use crate::error::Result;

#[derive(Clone, Debug)]
pub enum Metadata {
    Catalogs,
    Schemas(CommandGetDbSchemas),
    Tables(CommandGetTables),
    TableTypes,
    PrimaryKeys(CommandGetPrimaryKeys),
    ImportedKeys(CommandGetImportedKeys),
    ExportedKeys(CommandGetExportedKeys),
    CrossReference(CommandGetCrossReference),
    TypeInfo(CommandGetXdbcTypeInfo),
}

impl Metadata {
    /// The name of the Flight SQL call.
    pub fn label(&self) -> &'static str {
        match self {
            Self::Catalogs => "GetCatalogs",
            Self::Schemas(_) => "GetDbSchemas",
            Self::Tables(_) => "GetTables",
            Self::TableTypes => "GetTableTypes",
            Self::PrimaryKeys(_) => "GetPrimaryKeys",
            Self::ImportedKeys(_) => "GetImportedKeys",
            Self::ExportedKeys(_) => "GetExportedKeys",
            Self::CrossReference(_) => "GetCrossReference",
            Self::TypeInfo(_) => "GetXdbcTypeInfo",
        }
    }

    pub fn schema(&self) -> SchemaRef {
        match self {
            Self::Catalogs => CommandGetCatalogs {}.into_builder().schema(),
            Self::Schemas(request) => request.clone().into_builder().schema(),
            Self::Tables(request) => request.clone().into_builder().schema(),
            Self::TableTypes => CommandGetTableTypes {}.into_builder().schema(),
            Self::TypeInfo(_) => XdbcTypeInfoDataBuilder::new().schema(),
            Self::PrimaryKeys(_) => schema(&[
                ("catalog_name", Utf8, true),
                ("db_schema_name", Utf8, true),
                ("table_name", Utf8, false),
                ("column_name", Utf8, false),
                ("key_name", Utf8, true),
                ("key_sequence", Int32, false),
            ]),
            Self::ImportedKeys(_) | Self::ExportedKeys(_) | Self::CrossReference(_) => schema(&[
                ("pk_catalog_name", Utf8, true),
                ("pk_db_schema_name", Utf8, true),
                ("pk_table_name", Utf8, false),
                ("pk_column_name", Utf8, false),
                ("fk_catalog_name", Utf8, true),
                ("fk_db_schema_name", Utf8, true),
                ("fk_table_name", Utf8, false),
                ("fk_column_name", Utf8, false),
                ("key_sequence", Int32, false),
                ("fk_key_name", Utf8, true),
                ("pk_key_name", Utf8, true),
                ("update_rule", UInt8, false),
                ("delete_rule", UInt8, false),
            ]),
        }
    }
}

fn schema(fields: &[(&str, DataType, bool)]) -> SchemaRef {
    let fields = fields.iter().map(|(name, data_type, nullable)| Field::new(*name, data_type.clone(), *nullable));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

/// Gives a backend's answer the prescribed columns, types and nullability. Drivers reject anything else.
pub fn conform(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = schema.fields().iter().map(|field| match batch.column_by_name(field.name()) {
        Some(column) => arrow_cast::cast(column, field.data_type()),
        None => Ok(new_null_array(field.data_type(), batch.num_rows())),
    });
    Ok(RecordBatch::try_new(schema.clone(), columns.collect::<Result<_, _>>()?)?)
}
