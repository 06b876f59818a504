//! An upstream's metadata. Where it has no such call, the `SHOW` statements of Spark's and MySQL's dialects answer.

use arrow_array::cast::AsArray;
use arrow_array::{RecordBatch, StringArray};
use arrow_flight::sql::{CommandGetCatalogs, CommandGetDbSchemas, CommandGetTableTypes, CommandGetTables};
use arrow_schema::{DataType, Schema};

use super::relay::Relay;
use super::result::SchemaFrom;
use super::session::descriptor;
use crate::backend::Rows;
use crate::backend::metadata::{Metadata, type_info};
use crate::error::{Error, Result};
use crate::sql::Dialect;

const TABLE: &str = "TABLE";
const VIEW: &str = "VIEW";

impl Relay {
    pub(super) async fn catalog(&self, request: &Metadata) -> Result<Rows> {
        let command = match request {
            Metadata::Catalogs => descriptor(&CommandGetCatalogs {}),
            Metadata::Schemas(command) => descriptor(command),
            Metadata::Tables(command) => descriptor(command),
            Metadata::TableTypes => descriptor(&CommandGetTableTypes {}),
            Metadata::PrimaryKeys(command) => descriptor(command),
            Metadata::ImportedKeys(command) => descriptor(command),
            Metadata::ExportedKeys(command) => descriptor(command),
            Metadata::CrossReference(command) => descriptor(command),
            Metadata::TypeInfo(command) => descriptor(command),
        };
        match self.session.query(command, SchemaFrom::Stream).await {
            Err(Error::Unsupported(_)) => Box::pin(self.fill(request)).await.map(Rows::from),
            outcome => outcome,
        }
    }

    async fn fill(&self, request: &Metadata) -> Result<RecordBatch> {
        let dialect = self.survey.facts.dialect;
        let has_show = matches!(dialect, Dialect::Spark | Dialect::Mysql);
        match request {
            Metadata::TypeInfo(command) => type_info(command.data_type),
            Metadata::TableTypes => {
                let mut types = CommandGetTableTypes {}.into_builder();
                [TABLE, VIEW].into_iter().for_each(|name| types.append(name));
                Ok(types.build()?)
            }
            Metadata::Catalogs if has_show => {
                let mut catalogs = CommandGetCatalogs {}.into_builder();
                self.catalogs().await?.into_iter().for_each(|name| catalogs.append(name));
                Ok(catalogs.build()?)
            }
            Metadata::Schemas(command) if has_show => {
                let mut schemas = command.clone().into_builder();
                self.schemas(command).await?.into_iter().for_each(|(catalog, name)| schemas.append(catalog, name));
                Ok(schemas.build()?)
            }
            Metadata::Tables(command) if has_show => self.tables(command).await,
            // The rest ask for keys, which Spark does not have.
            _ if dialect == Dialect::Spark => Ok(RecordBatch::new_empty(request.schema())),
            _ => Err(self.lacks(request.label())),
        }
    }

    async fn catalogs(&self) -> Result<Vec<String>> {
        let catalogs = self.table("SHOW CATALOGS").await?;
        // Doris puts an id before the name.
        texts(&catalogs, catalogs.schema().index_of("CatalogName").unwrap_or(0))
    }

    /// Each with its catalog.
    async fn schemas(&self, wanted: &CommandGetDbSchemas) -> Result<Vec<(String, String)>> {
        let mut schemas = Vec::new();
        for catalog in self.catalogs().await? {
            if wanted.catalog.as_ref().is_none_or(|wanted| *wanted == catalog) {
                let names = self.table(&format!("SHOW DATABASES FROM {}", self.quote(&[&catalog]))).await?;
                for name in texts(&names, 0)? {
                    if is_like(&name, wanted.db_schema_filter_pattern.as_deref())? {
                        schemas.push((catalog.clone(), name));
                    }
                }
            }
        }
        Ok(schemas)
    }

    async fn tables(&self, wanted: &CommandGetTables) -> Result<RecordBatch> {
        let mut tables = wanted.clone().into_builder();
        let CommandGetTables { catalog, db_schema_filter_pattern, .. } = wanted.clone();
        for (catalog, schema) in self.schemas(&CommandGetDbSchemas { catalog, db_schema_filter_pattern }).await? {
            for (name, kind) in self.tables_in(&self.quote(&[&catalog, &schema])).await? {
                let mut columns = Schema::empty().into();
                if wanted.include_schema && is_like(&name, wanted.table_name_filter_pattern.as_deref())? {
                    let sql = format!("SELECT * FROM {} LIMIT 0", self.quote(&[&catalog, &schema, &name]));
                    columns = match self.table(&sql).await {
                        // A view whose table is gone still exists, and must not hide the others.
                        Err(Error::Invalid(_) | Error::Denied(_) | Error::NotFound(_)) => columns,
                        outcome => outcome?.schema(),
                    };
                }
                tables.append(&catalog, &schema, name, kind, &columns)?;
            }
        }
        Ok(tables.build()?)
    }

    /// Each with its type.
    async fn tables_in(&self, schema: &str) -> Result<Vec<(String, &'static str)>> {
        let kind = |is_view| if is_view { VIEW } else { TABLE };
        if self.survey.facts.dialect == Dialect::Mysql {
            let tables = self.table(&format!("SHOW FULL TABLES FROM {schema}")).await?;
            let kinds = texts(&tables, 1)?.into_iter().map(|name| kind(name.ends_with(VIEW)));
            return Ok(texts(&tables, 0)?.into_iter().zip(kinds).collect());
        }
        let views = self.table(&format!("SHOW VIEWS FROM {schema}")).await?;
        let views = texts(&views, views.schema().index_of("viewName").unwrap_or(0))?;
        let tables = self.table(&format!("SHOW TABLES FROM {schema}")).await?;
        let tables = texts(&tables, 1)?.into_iter().zip(texts(&tables, 0)?);
        // Temporary views are listed with every schema, and belong to none.
        let lasting = tables.filter(|(_, schema)| !schema.is_empty());
        Ok(lasting.map(|(name, _)| (name.clone(), kind(views.contains(&name)))).collect())
    }

    fn quote(&self, parts: &[&str]) -> String {
        parts.iter().map(|part| self.survey.facts.dialect.quote_name(part)).collect::<Vec<_>>().join(".")
    }
}

/// A column's values as text. A null is an empty one.
pub fn texts(batch: &RecordBatch, column: usize) -> Result<Vec<String>> {
    let column = arrow_cast::cast(batch.project(&[column])?.column(0), &DataType::Utf8)?;
    Ok(column.as_string::<i32>().iter().map(|text| text.unwrap_or_default().to_owned()).collect())
}

fn is_like(name: &str, pattern: Option<&str>) -> Result<bool> {
    let pattern = StringArray::new_scalar(pattern.unwrap_or("%"));
    Ok(arrow_string::like::like(&StringArray::from(vec![name]), &pattern)?.value(0))
}
