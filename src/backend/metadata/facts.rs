//! What a backend is and can do, and its answer to GetSqlInfo.

use std::collections::BTreeMap;

use arrow_array::RecordBatch;
use arrow_flight::sql::SqlInfo::{self, *};
use arrow_flight::sql::SqlSupportedTransaction;
use arrow_flight::sql::metadata::SqlInfoDataBuilder;

use crate::error::{Error, Result};
use crate::sql::Dialect;

#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub name: String,
    pub version: String,
    pub dialect: Dialect,
    pub transactions: bool,
    /// An SQL `BEGIN` is passed on even without `transactions`, which would make drivers open one unasked.
    pub sql_transactions: bool,
    pub ingest: bool,
    /// Keywords, and the names of numeric, string, system and date functions.
    pub lists: Vec<(SqlInfo, Vec<String>)>,
    pub reported: Reported,
}

/// An upstream's own answer to GetSqlInfo, by id. It replaces the defaults that describe SQL, where the types agree.
#[derive(Clone, Debug, Default)]
pub struct Reported {
    pub texts: BTreeMap<u32, String>,
    pub flags: BTreeMap<u32, bool>,
    pub numbers: BTreeMap<u32, i64>,
    pub lists: BTreeMap<u32, Vec<String>>,
}

/// These describe calls that the gateway answers itself.
const GATEWAYS_OWN: &[SqlInfo] = &[
    FlightSqlServerArrowVersion,
    FlightSqlServerSql,
    FlightSqlServerCancel,
    FlightSqlServerSubstrait,
    SqlSavepointsSupported,
    SqlBatchUpdatesSupported,
];

fn or_reported<T: Clone>(reported: &BTreeMap<u32, T>, id: SqlInfo, default: T) -> T {
    reported.get(&(id as u32)).filter(|_| !GATEWAYS_OWN.contains(&id)).cloned().unwrap_or(default)
}

const TRUE: &[SqlInfo] = &[
    FlightSqlServerSql,
    FlightSqlServerCancel,
    SqlDdlSchema,
    SqlDdlTable,
    SqlAllTablesAreSelectable,
    SqlSupportsColumnAliasing,
    SqlNullPlusNullIsNull,
    SqlSupportsTableCorrelationNames,
    SqlSupportsExpressionsInOrderBy,
    SqlSupportsOrderByUnrelated,
    SqlSupportsLikeEscapeClause,
    SqlSupportsNonNullableColumns,
    SqlCatalogAtStart,
    SqlCorrelatedSubqueriesSupported,
    SqlMaxRowSizeIncludesBlobs,
    SqlBatchUpdatesSupported,
];

const FALSE: &[SqlInfo] = &[
    FlightSqlServerReadOnly,
    FlightSqlServerSubstrait,
    SqlDdlCatalog,
    SqlSupportsDifferentTableCorrelationNames,
    SqlSupportsIntegrityEnhancementFacility,
    SqlSelectForUpdateSupported,
    SqlStoredProceduresSupported,
    SqlDataDefinitionCausesTransactionCommit,
    SqlDataDefinitionsInTransactionsIgnored,
    SqlSavepointsSupported,
    SqlNamedParametersSupported,
    SqlLocatorsUpdateCopy,
    SqlStoredFunctionsUsingCallSyntaxSupported,
];

/// Each bit stands for a value of the specification's enum for that id.
const BITMASKS: &[(SqlInfo, i32)] = &[
    (SqlSupportedGroupBy, 0b11),
    (SqlSupportedGrammar, 0b11),
    (SqlAnsi92SupportedLevel, 0b1),
    (SqlOuterJoinsSupportLevel, 0b110),
    (SqlSchemasSupportedActions, 0b10),
    (SqlCatalogsSupportedActions, 0b10),
    (SqlSupportedPositionedCommands, 0),
    (SqlSupportedSubqueries, 0b1111),
    (SqlSupportedUnions, 0b11),
    (SqlSupportedResultSetTypes, 0b10),
    (SqlSupportedConcurrenciesForResultSetUnspecified, 0),
    (SqlSupportedConcurrenciesForResultSetForwardOnly, 0b10),
    (SqlSupportedConcurrenciesForResultSetScrollSensitive, 0),
    (SqlSupportedConcurrenciesForResultSetScrollInsensitive, 0),
];

impl Facts {
    /// The values for `ids`, or all of them. Every id that JDBC reads has one, of the type that JDBC expects.
    pub fn sql_info(&self, ids: &[u32], leave_out: &[SqlInfo]) -> Result<RecordBatch> {
        let mut info = SqlInfoDataBuilder::new();
        let Reported { texts, flags, numbers, lists } = &self.reported;
        for (id, text) in [
            (FlightSqlServerName, self.name.as_str()),
            (FlightSqlServerVersion, &self.version),
            (FlightSqlServerArrowVersion, "60"),
            (SqlIdentifierQuoteChar, self.dialect.name_quote()),
            (SqlSearchStringEscape, "\\"),
            (SqlExtraNameCharacters, ""),
            (SqlSchemaTerm, "schema"),
            (SqlProcedureTerm, "procedure"),
            (SqlCatalogTerm, "catalog"),
        ] {
            info.append(id, or_reported(texts, id, text.into()).as_str());
        }
        TRUE.iter().for_each(|id| info.append(*id, or_reported(flags, *id, true)));
        FALSE.iter().for_each(|id| info.append(*id, or_reported(flags, *id, false)));
        BITMASKS.iter().for_each(|(id, bits)| info.append(*id, or_reported(numbers, *id, (*bits).into()) as i32));
        for id in [SqlKeywords, SqlNumericFunctions, SqlStringFunctions, SqlSystemFunctions, SqlDatetimeFunctions] {
            let list = self.lists.iter().find(|(listed, _)| *listed == id);
            info.append(id, or_reported(lists, id, list.map(|(_, words)| words.clone()).unwrap_or_default()));
        }
        // The limits on names, columns and so on, where 0 is no known limit.
        (SqlMaxBinaryLiteralLength as u32..=SqlMaxUsernameLength as u32)
            .filter(|id| *id != SqlMaxRowSizeIncludesBlobs as u32)
            .for_each(|id| info.append(id, numbers.get(&id).copied().unwrap_or(0)));
        info.append(SqlSupportsConvert, BTreeMap::<i32, Vec<i32>>::new());
        self.add_dialect(&mut info);
        self.add_transactions(&mut info);
        let ingest =
            [(FlightSqlServerBulkIngestion, true), (FlightSqlServerIngestTransactionsSupported, self.transactions)];
        for (id, supported) in ingest.into_iter().filter(|(id, _)| !leave_out.contains(id)) {
            info.append(id, self.ingest && supported);
        }
        let batch = info.build().and_then(|info| info.record_batch(ids.iter().copied()));
        batch.map_err(|error| Error::Internal(error.to_string()))
    }

    fn add_dialect(&self, info: &mut SqlInfoDataBuilder) {
        use arrow_flight::sql::{SqlNullOrdering as Nulls, SqlSupportedCaseSensitivity as Case};
        let insensitive = Case::SqlCaseSensitivityCaseInsensitive;
        let (bare, quoted, nulls) = match self.dialect {
            Dialect::Duckdb => (insensitive, insensitive, Nulls::SqlNullsSortedAtEnd),
            Dialect::Sqlite | Dialect::Mysql | Dialect::Spark => (insensitive, insensitive, Nulls::SqlNullsSortedLow),
            Dialect::Postgres | Dialect::Unknown => {
                (Case::SqlCaseSensitivityLowercase, Case::SqlCaseSensitivityUnknown, Nulls::SqlNullsSortedHigh)
            }
        };
        for (id, value) in [
            (SqlIdentifierCase, bare as i64),
            (SqlQuotedIdentifierCase, quoted as i64),
            (SqlNullOrdering, nulls as i64),
        ] {
            info.append(id, or_reported(&self.reported.numbers, id, value) as i32);
        }
    }

    fn add_transactions(&self, info: &mut SqlInfoDataBuilder) {
        use arrow_flight::sql::SqlTransactionIsolationLevel as Level;
        let support =
            if self.transactions { SqlSupportedTransaction::Transaction } else { SqlSupportedTransaction::None };
        let level = match self.dialect {
            _ if !self.transactions => Level::SqlTransactionNone,
            Dialect::Duckdb => Level::SqlTransactionRepeatableRead,
            Dialect::Sqlite => Level::SqlTransactionSerializable,
            _ => Level::SqlTransactionReadCommitted,
        };
        info.append(FlightSqlServerTransaction, support as i32);
        info.append(SqlTransactionsSupported, self.transactions);
        info.append(SqlSupportedTransactionsIsolationLevels, 1 << level as i32);
        // JDBC passes this on as a constant of its own: 0, 1, 2, 4 or 8.
        info.append(SqlDefaultTransactionIsolation, (1_i64 << level as i32) >> 1);
    }
}
