//! How each engine's SQL is tokenized and quoted.

use serde::Deserialize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    Duckdb,
    Postgres,
    Sqlite,
    Mysql,
    Spark,
    /// Read as standard SQL.
    #[default]
    #[serde(skip)]
    Unknown,
}

impl Dialect {
    /// The dialect of a server that gives this as its product's name.
    pub fn of_product(name: &str) -> Self {
        let name = name.to_lowercase();
        let known: [(Self, &[&str]); 5] = [
            (Self::Duckdb, &["duckdb"]),
            (Self::Postgres, &["postgres", "redshift"]),
            (Self::Sqlite, &["sqlite"]),
            (Self::Mysql, &["mysql", "mariadb", "doris", "starrocks"]),
            (Self::Spark, &["spark", "sail", "databricks"]),
        ];
        let found = known.into_iter().find(|(_, products)| products.iter().any(|product| name.contains(product)));
        found.map_or(Self::Unknown, |(dialect, _)| dialect)
    }

    /// Whether a backslash escapes in every string, and double quotes make a string rather than a name.
    pub fn has_c_strings(self) -> bool {
        matches!(self, Self::Mysql | Self::Spark)
    }

    /// Whether it has `$tag$…$tag$` and `E'…'`.
    pub fn has_postgres_strings(self) -> bool {
        matches!(self, Self::Duckdb | Self::Postgres)
    }

    pub fn name_quote(self) -> &'static str {
        if self.has_c_strings() { "`" } else { "\"" }
    }

    pub fn quote_name(self, name: &str) -> String {
        let quote = self.name_quote();
        format!("{quote}{}{quote}", name.replace(quote, &quote.repeat(2)))
    }

    pub fn quote_text(self, text: &str) -> String {
        let escaped = || text.replace('\\', "\\\\");
        match self {
            // Spark fills in `${…}` before it parses, even inside a string.
            Self::Spark => format!("'{}'", escaped().replace('\'', "\\'").replace("${", "$\\u007B")),
            Self::Mysql => format!("'{}'", escaped().replace('\'', "''")),
            // An `E` string means the same whatever `standard_conforming_strings` says.
            Self::Postgres if text.contains('\\') => format!("E'{}'", escaped().replace('\'', "''")),
            _ => format!("'{}'", text.replace('\'', "''")),
        }
    }
}
