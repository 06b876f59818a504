//! Turns a result into text, batch by batch.

use std::borrow::Cow;
use std::fmt::Write;

use anyhow::{Context, Result};
use arrow_array::{Array, RecordBatch};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_schema::{ArrowError, SchemaRef};
use comfy_table::{CellAlignment, ContentArrangement, ContentLineStyle, LineStyle, Table, TableStyle};

use super::json;

/// A longer result is printed as several tables, so that it streams.
const TABLE_ROWS: usize = 1000;

const STYLE: TableStyle = TableStyle::new()
    .top_border(LineStyle::new('┌', '─', '┬', '┐'))
    .header_lines(ContentLineStyle::new('│', '│', '│'))
    .header_separator(LineStyle::new('├', '─', '┼', '┤'))
    .content_lines(ContentLineStyle::new('│', '│', '│'))
    .bottom_border(LineStyle::new('└', '─', '┴', '┘'));

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    /// Exact values, for programs. NULL is an empty field, and empty text is ""
    Csv,
    /// CSV to open in a spreadsheet, which will take no text for a formula
    Spreadsheet,
    /// An array of objects
    Json,
}

pub struct Renderer {
    pub rows: usize,
    format: Format,
    schema: SchemaRef,
    /// What is not yet handed out.
    text: String,
    table: Table,
}

impl Renderer {
    pub fn new(format: Format, schema: &SchemaRef) -> Self {
        let names = schema.fields().iter().map(|field| Some(field.name().as_str()));
        let text = match format {
            Format::Table => String::new(),
            Format::Csv => csv_line(names.map(|name| csv_field(name, false))),
            // Without the byte-order mark, Excel does not read UTF-8.
            Format::Spreadsheet => format!("\u{FEFF}{}", csv_line(names.map(|name| csv_field(name, true)))),
            Format::Json => "[".into(),
        };
        Self { rows: 0, format, schema: schema.clone(), text, table: table(schema) }
    }

    pub fn batch(&mut self, batch: &RecordBatch) -> Result<String> {
        if self.format == Format::Json {
            for (index, object) in json::objects(batch)?.iter().enumerate() {
                self.text.extend([if self.rows + index == 0 { "\n" } else { ",\n" }, object]);
            }
        } else {
            let columns = batch.columns().iter().zip(self.schema.fields()).map(|(column, field)| {
                texts(column).with_context(|| format!("cannot print the column {:?}; cast it to text", field.name()))
            });
            let columns = columns.collect::<Result<Vec<_>>>()?;
            for row in 0..batch.num_rows() {
                self.row(columns.iter().map(|column| column[row].as_deref()));
            }
        }
        self.rows += batch.num_rows();
        Ok(std::mem::take(&mut self.text))
    }

    /// Only a complete result gets its end, so JSON that was cut short does not parse.
    pub fn finish(&self) -> String {
        match self.format {
            Format::Table => format!("{}\n", self.table),
            Format::Csv | Format::Spreadsheet => self.text.clone(),
            Format::Json => format!("{}\n]\n", self.text),
        }
    }

    fn row<'a>(&mut self, cells: impl Iterator<Item = Option<&'a str>>) {
        if self.format != Format::Table {
            let fields = cells.zip(self.schema.fields()).map(|(cell, field)| {
                csv_field(cell, self.format == Format::Spreadsheet && !field.data_type().is_numeric())
            });
            return self.text.push_str(&csv_line(fields));
        }
        if self.table.row_count() == TABLE_ROWS {
            self.text += &format!("{}\n", std::mem::replace(&mut self.table, table(&self.schema)));
        }
        self.table.add_row(cells.map(|cell| inert(cell.unwrap_or("NULL"))));
    }
}

/// Each value as text, with none for NULL.
pub fn texts(array: &dyn Array) -> Result<Vec<Option<String>>, ArrowError> {
    let options = FormatOptions::new().with_null("NULL").with_display_error(false);
    let (formatter, nulls) = (ArrayFormatter::try_new(array, &options)?, array.logical_nulls());
    let is_valid = |row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
    (0..array.len()).map(|row| is_valid(row).then(|| formatter.value(row).try_to_string()).transpose()).collect()
}

/// Spells out, as JSON would, each character that could drive a terminal or reorder its text. Lines stay lines.
pub fn inert(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\n' => safe.push(character),
            '\r' => safe.push_str(r"\r"),
            '\t' => safe.push_str(r"\t"),
            '\0'..='\x1F' | '\x7F'..='\u{9F}' | '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}' => {
                write!(safe, r"\u{:04x}", u32::from(character)).ok();
            }
            _ => safe.push(character),
        }
    }
    safe
}

fn table(schema: &SchemaRef) -> Table {
    let mut table = Table::new();
    table.load_style(STYLE).set_header(schema.fields().iter().map(|field| inert(field.name())));
    // Wrapping helps only while each column keeps a readable width.
    if table.width().is_some_and(|width| usize::from(width) >= 12 * schema.fields().len()) {
        table.set_content_arrangement(ContentArrangement::Dynamic);
    }
    for (column, _) in table.column_iter_mut().zip(schema.fields()).filter(|(_, field)| field.data_type().is_numeric())
    {
        column.set_cell_alignment(CellAlignment::Right);
    }
    table
}

/// Arrow's CSV writer refuses nested values, and writes NULL and empty text alike.
fn csv_field(cell: Option<&str>, disarm: bool) -> Cow<'_, str> {
    let Some(text) = cell else { return "".into() };
    let is_formula = disarm && text.trim_start().starts_with(['=', '+', '-', '@']);
    // Some spreadsheets split at semicolons or tabs, where a formula could begin too.
    if !(is_formula || text.is_empty() || text.contains([',', ';', '\t', '"', '\r', '\n'])) {
        return text.into();
    }
    format!("\"{}{}\"", if is_formula { "'" } else { "" }, text.replace('"', "\"\"")).into()
}

fn csv_line<'a>(fields: impl Iterator<Item = Cow<'a, str>>) -> String {
    fields.collect::<Vec<_>>().join(",") + "\n"
}
