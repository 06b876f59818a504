//! An upstream session's options. SQL stands in where the upstream has none.

use prost::Message;

use super::call::Fault;
use super::catalog::texts;
use super::relay::Relay;
use crate::backend::{Context, Namespace};
use crate::error::{Error, Result};
use crate::proto::flight::session_option_value::Value;
use crate::proto::flight::set_session_options_result::Reason;
use crate::proto::flight::{
    GetSessionOptionsResult, SessionOptionValue, SetSessionOptionsRequest, SetSessionOptionsResult,
};
use crate::sql::Dialect;

impl Relay {
    /// Asks for the types that the client wants, if the upstream offers a choice.
    pub(super) async fn choose_types(&mut self, context: &Context) -> Result<()> {
        if self.native_types != context.native_types && self.session.is_own {
            Box::pin(self.set_option("types", if context.native_types { "native" } else { "portable" })).await?;
            self.native_types = context.native_types;
        }
        Ok(())
    }

    pub(super) async fn enter(&self, wanted: &Namespace) -> Result<()> {
        if !self.session.is_own {
            let current = self.current_namespace().await?;
            let is_there = |wanted: &Option<String>, current| wanted.is_none() || *wanted == current;
            if is_there(&wanted.catalog, current.catalog) && is_there(&wanted.schema, current.schema) {
                return Ok(());
            }
        }
        self.require_own_session("its catalog and schema cannot be changed; qualify the names instead")?;
        let dialect = self.survey.facts.dialect;
        for (option, value) in [("catalog", &wanted.catalog), ("schema", &wanted.schema)] {
            let Some(value) = value else { continue };
            if self.set_option(option, value).await? {
                continue;
            }
            let verb = match (dialect, option) {
                (Dialect::Spark, "catalog") => "USE CATALOG",
                (Dialect::Spark, _) => "USE DATABASE",
                (Dialect::Mysql, "catalog") => "SWITCH",
                (Dialect::Mysql | Dialect::Duckdb, _) => "USE",
                (Dialect::Postgres, "schema") => "SET search_path TO",
                _ => return Err(self.lacks(&format!("way to set the {option}"))),
            };
            self.table(&format!("{verb} {}", dialect.quote_name(value))).await?;
        }
        Ok(())
    }

    pub(super) async fn current_namespace(&self) -> Result<Namespace> {
        if let Some(mut result) = self.option_call::<GetSessionOptionsResult>("GetSessionOptions", &()).await? {
            let mut text = |name| match result.session_options.remove(name)?.value? {
                Value::Text(text) => Some(text),
                _ => None,
            };
            return Ok(Namespace { catalog: text("catalog"), schema: text("schema") });
        }
        let sql = match self.survey.facts.dialect {
            Dialect::Spark => "SELECT current_catalog(), current_schema()",
            Dialect::Mysql => "SELECT current_catalog(), database()",
            Dialect::Duckdb | Dialect::Postgres => "SELECT current_database(), current_schema()",
            Dialect::Sqlite | Dialect::Unknown => return Err(self.lacks("catalog and schema to show")),
        };
        let names = self.table(sql).await?;
        let name = |column| Ok::<_, Error>(texts(&names, column)?.pop().filter(|name| !name.is_empty()));
        Ok(Namespace { catalog: name(0)?, schema: name(1)? })
    }

    pub(super) fn lacks(&self, what: &str) -> Error {
        Error::Unsupported(format!("the backend {} has no {what}", self.session.cluster.name))
    }

    /// Returns whether the upstream has such an option.
    async fn set_option(&self, name: &str, text: &str) -> Result<bool> {
        let value = SessionOptionValue { value: Some(Value::Text(text.into())) };
        let request = SetSessionOptionsRequest { session_options: [(name.to_owned(), value)].into() };
        let result = self.option_call::<SetSessionOptionsResult>("SetSessionOptions", &request).await?;
        match result.as_ref().map(|result| result.errors.get(name).map(|error| error.value())) {
            Some(None) => Ok(true),
            None | Some(Some(Reason::InvalidName)) => Ok(false),
            Some(Some(_)) => Err(Error::Invalid(format!("the backend does not accept the {name} {text:?}"))),
        }
    }

    /// None if the upstream has no such action.
    async fn option_call<T: Message + Default>(&self, action: &str, request: &impl Message) -> Result<Option<T>> {
        let act = async { Ok(T::decode(self.session.try_action(action, request.encode_to_vec()).await?)?) };
        match act.await {
            Ok(result) => Ok(Some(result)),
            Err(Fault::Status(tonic::Code::Unimplemented, _)) => Ok(None),
            // Arrow's own server libraries call an action that they do not know invalid.
            Err(Fault::Status(tonic::Code::InvalidArgument, text)) if text.contains(action) => Ok(None),
            Err(fault) => Err(self.session.explain(fault, "")),
        }
    }
}
