//! The syntax trees of recent statements.
//!
//! A driver has each statement described and then run, and programs repeat theirs. A tree depends on no table: the
//! engine binds and plans a copy of it each time. It does depend on settings, such as `integer_division`.

use std::cell::Cell;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use duckdb_neo::connection::{Connection, IntoStatement};
use duckdb_neo::query_result::StatementType as Type;
use duckdb_neo::statement::Statement;
use quick_cache::sync::Cache;
use quick_cache::{OptionsBuilder, Weighter};

use crate::config::Role;
use crate::error::Result;
use crate::memory;

/// In microseconds of parsing, which is the only measure of a tree's size: a short nested `CASE` can make one of
/// megabytes. This much makes about 10 MB of ordinary trees, and 300 MB of those.
const CAPACITY: u64 = 250_000;
const LONGEST: usize = 16 << 10;

/// Those of one database.
pub struct Trees {
    cache: Cache<Key, Arc<Tree>, ByCost>,
    /// Moves on whenever a setting may have changed for all sessions.
    era: AtomicU64,
}

/// One connection's way to them.
pub struct Parser {
    trees: Arc<Trees>,
    /// Set once the connection may have settings of its own, which ends its sharing.
    own_era: Cell<Option<u128>>,
}

pub struct Tree {
    statement: Statement<'static>,
    cost: Duration,
}

// SAFETY: a tree owns its parts, and refers to no thread or connection.
unsafe impl Send for Tree {}
// SAFETY: the engine only reads and copies it, as it does with a view's.
unsafe impl Sync for Tree {}

#[derive(PartialEq, Eq, Hash)]
struct Key {
    sql: String,
    /// Whom it was checked for; nobody, for the gateway's own SQL.
    role: Option<Role>,
    eras: (u64, Option<u128>),
}

#[derive(Clone)]
struct ByCost;

impl Weighter<Key, Arc<Tree>> for ByCost {
    fn weight(&self, _: &Key, tree: &Arc<Tree>) -> u64 {
        1 + tree.cost.as_micros() as u64
    }
}

impl Default for Trees {
    fn default() -> Self {
        // Few shards, since a tree has to fit in one.
        let options = OptionsBuilder::new().weight_capacity(CAPACITY).shards(4).build().expect("it has a capacity");
        Self { cache: Cache::with_options(options, ByCost, Default::default(), Default::default()), era: 0.into() }
    }
}

impl Parser {
    pub fn new(trees: &Arc<Trees>) -> Self {
        Self { trees: trees.clone(), own_era: Cell::default() }
    }

    /// Parses one statement, unless it has passed `check` for this role before.
    pub fn parse(
        &self,
        connection: &Connection,
        sql: &str,
        role: Option<Role>,
        check: impl FnOnce(&Statement) -> Result<()>,
    ) -> Result<Arc<Tree>> {
        let Trees { cache, era } = &*self.trees;
        let key =
            (sql.len() <= LONGEST).then(|| Key { sql: sql.into(), role, eras: (era.load(SeqCst), self.own_era.get()) });
        if let Some(tree) = key.as_ref().and_then(|key| cache.get(key)) {
            return Ok(tree);
        }
        let start = Instant::now();
        let statement = memory::planning(|| sql.into_statement(connection))?;
        let tree = Arc::new(Tree { statement, cost: start.elapsed() });
        memory::planning(|| check(&tree))?;
        if let Some(key) = key.filter(|_| role.is_none() || tree.is_plain()) {
            cache.insert(key, tree.clone());
        }
        Ok(tree)
    }

    /// Notes that a client's statement has run, however it ended.
    pub fn note_run(&self, tree: &Tree, role: Role) {
        if !tree.is_plain() {
            self.own_era.set(Some(rand::random()));
            self.trees.era.fetch_add((role == Role::Admin).into(), SeqCst);
        }
    }
}

impl Tree {
    /// Any other kind may change a setting, or hold a secret or a name that the parser made up.
    fn is_plain(&self) -> bool {
        matches!(self.get_type(), Ok(Type::Select | Type::Insert | Type::Update | Type::Delete | Type::MergeInto))
    }
}

impl Deref for Tree {
    type Target = Statement<'static>;

    fn deref(&self) -> &Self::Target {
        &self.statement
    }
}
