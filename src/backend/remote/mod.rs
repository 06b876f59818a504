//! How a statement on one backend reads from others.

mod filter;
mod table;

use arrow_schema::SchemaRef;
use async_trait::async_trait;
pub use filter::{Filter, Literal};
pub use table::Table;

use super::Rows;
use crate::error::Result;
use crate::sql::Dialect;

/// The other backends, as the user who runs a statement may use them. Whatever a call opens ends with the statement.
#[async_trait]
pub trait Remotes: Send + Sync {
    /// Whether an upstream backend has this name, in any letter case. The user may have no grant on it.
    fn has(&self, backend: &str) -> bool;

    async fn dialect(&self, backend: &str) -> Result<Dialect>;

    /// The columns of a read, if the backend can tell without running it.
    async fn describe(&self, backend: &str, sql: &str) -> Result<Option<SchemaRef>>;

    /// Runs a read. Dropping the rows stops it.
    async fn read(&self, backend: &str, sql: &str) -> Result<Rows>;
}
