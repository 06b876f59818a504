//! Reads the filters that the optimizer offers to a scan.

use chrono::DateTime;
use duckdb_neo::expression::{Expression, ExpressionType as Type};
use duckdb_neo::logical_type::LogicalTypeID as Id;
use duckdb_neo::table_function::PushdownData;
use duckdb_neo::types::{DateValue, TimestampTzValue, TimestampValue};

use crate::backend::remote::{Filter, Literal};

/// Each comparison, with its operator, and that for its sides swapped.
const COMPARISONS: [(Type, &str, &str); 6] = [
    (Type::CompareEqual, "=", "="),
    (Type::CompareNotEqual, "<>", "<>"),
    (Type::CompareLessThan, "<", ">"),
    (Type::CompareGreaterThan, ">", "<"),
    (Type::CompareLessThanOrEqualTo, "<=", ">="),
    (Type::CompareGreaterThanOrEqualTo, ">=", "<="),
];

pub fn read(offered: &PushdownData) -> Vec<Filter> {
    let expressions = (0..offered.filter_count().unwrap_or(0)).filter_map(|index| offered.filter(index).ok());
    expressions.filter_map(|expression| filter(offered, &expression)).collect()
}

fn filter(offered: &PushdownData, expression: &Expression) -> Option<Filter> {
    // A column inside a cast or a collation is no column.
    let column = |expression: &Expression| offered.get_column_index(expression.reference_index().ok()?).ok();
    let compare = |left, operator, right| Some(Filter::Compare(column(left)?, operator, literal(left, right)?));
    let (kind, children) = (expression.expression_type().ok()?, expression.children().ok()?);
    let parts = || children.iter().map(|part| filter(offered, part).unwrap_or(Filter::Unknown)).collect();
    Some(match (kind, children.as_slice()) {
        (Type::ConjunctionAnd, _) => Filter::All(parts()),
        (Type::ConjunctionOr, _) => Filter::Any(parts()),
        (Type::OperatorIsNull, [tested]) => Filter::IsNull(column(tested)?),
        (Type::OperatorIsNotNull, [tested]) => Filter::IsNotNull(column(tested)?),
        (Type::BoundColumnRef, []) => Filter::Compare(column(expression)?, "=", Literal::Boolean(true)),
        (Type::OperatorNot, [tested]) => Filter::Compare(column(tested)?, "=", Literal::Boolean(false)),
        (Type::CompareIn, [tested, candidates @ ..]) => {
            Filter::In(column(tested)?, candidates.iter().map(|value| literal(tested, value)).collect::<Option<_>>()?)
        }
        // The engine does not say whether the bounds belong to the range.
        (Type::CompareBetween, [tested, low, high]) => {
            Filter::All([compare(tested, ">=", low), compare(tested, "<=", high)].into_iter().flatten().collect())
        }
        (_, [left, right]) => {
            let (_, operator, swapped) = COMPARISONS.into_iter().find(|(comparison, ..)| *comparison == kind)?;
            compare(left, operator, right).or_else(|| compare(right, swapped, left))?
        }
        _ => return None,
    })
}

/// There is none for a null, or for a value of another type than `column`.
fn literal(column: &Expression, constant: &Expression) -> Option<Literal> {
    let value = constant.get_constant_value().ok().filter(|value| value.is_null().is_ok_and(|is_null| !is_null))?;
    let (own, wanted) = (value.logical_type().ok()?, column.return_type().ok()?);
    if own.to_text().ok()? != wanted.to_text().ok()? {
        return None;
    }
    Some(match own.id().ok()? {
        Id::Boolean => Literal::Boolean(value.get().ok()??),
        Id::Varchar => Literal::Text(value.get().ok()??),
        Id::Date => Literal::Time(DateTime::from_timestamp(i64::from(value.get::<DateValue>().ok()??.0) * 86_400, 0)?),
        Id::Timestamp => Literal::Time(DateTime::from_timestamp_micros(value.get::<TimestampValue>().ok()??.0)?),
        Id::TimestampTz => Literal::Time(DateTime::from_timestamp_micros(value.get::<TimestampTzValue>().ok()??.0)?),
        // Of the other types, only numbers are pushed down, and only finite ones.
        _ => Literal::Number(value.dbg_string().ok().filter(|text| text.parse().is_ok_and(f64::is_finite))?),
    })
}
