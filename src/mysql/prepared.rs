//! Server-side prepared statements.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use arrow_schema::{DataType, Field};
use bytes::BufMut;
use mysql_common::constants::StatusFlags;

use super::Connection;
use super::parameters::Parameters;
use super::query::{Local, only_one};
use super::reply::{Fault, Reply};
use super::rewrite::Source;
use super::rows::Format;
use crate::error::Error;
use crate::session::Caller;
use crate::statement::{Handle, portable};

#[derive(Default)]
pub struct Statements {
    open: HashMap<u32, Statement>,
    last_id: u32,
}

enum Statement {
    Core(Handle, Parameters),
    /// SQL that the door answers itself.
    Local(Vec<u8>),
}

impl Statements {
    /// The protocol has no reply to this, so a failure is told at the next execution.
    pub fn append(&mut self, caller: &Caller, id: u32, parameter: u16, data: &[u8]) {
        let room = self.check_size(caller, data.len());
        if let Some(Statement::Core(_, parameters)) = self.open.get_mut(&id) {
            parameters.append(parameter.into(), room.map(|()| data));
        }
    }

    pub fn reset(&mut self, id: u32) -> Reply<()> {
        if let Statement::Core(_, parameters) = self.get(id)? {
            parameters.take_long_data().ok();
        }
        Ok(())
    }

    pub fn close(&mut self, caller: &Caller, id: u32) {
        if let Some(Statement::Core(handle, _)) = self.open.remove(&id) {
            caller.close_prepared(handle);
        }
    }

    /// Ids go on counting, so that a stale one never names a newer statement.
    pub fn clear(&mut self) {
        self.open.clear();
    }

    fn get(&mut self, id: u32) -> Reply<&mut Statement> {
        self.open.get_mut(&id).ok_or_else(|| Fault::unknown_statement(id))
    }

    fn add(&mut self, statement: Statement) -> u32 {
        loop {
            // Zero is no id, and the highest means "the last one" to MariaDB's drivers.
            self.last_id = self.last_id % (u32::MAX - 1) + 1;
            if let Entry::Vacant(place) = self.open.entry(self.last_id) {
                place.insert(statement);
                return self.last_id;
            }
        }
    }

    /// Bounds the bytes that wait here, where the core does not see them.
    fn check_size(&self, caller: &Caller, more: usize) -> Reply<()> {
        let size = |statement: &Statement| match statement {
            Statement::Core(_, parameters) => parameters.long_data_size(),
            Statement::Local(sql) => sql.len(),
        };
        Ok(caller.check_parameters_size(self.open.values().map(size).sum::<usize>() + more)?)
    }
}

impl Connection<'_> {
    pub(super) async fn prepare(&mut self, caller: &Caller, sql: &[u8]) -> Reply<()> {
        // The core would evict one. A MySQL client expects to be refused, and its other statements to stay.
        let most = caller.gateway.directory().config.limits.max_prepared_statements;
        if self.statements.open.len() >= most.get() {
            let message = format!("this session has {most} prepared statements (limits.max_prepared_statements)");
            return Err(Error::Busy(message).into());
        }
        caller.check_sql_size(sql.len())?;
        let source = Source::new(sql);
        let [tokens] = &source.statements()?[..] else { return Err(only_one().into()) };
        if Local::parse(tokens).is_some() {
            self.statements.check_size(caller, sql.len())?;
            let id = self.statements.add(Statement::Local(sql.into()));
            self.describe_prepared(id, 0, &[]);
            return Ok(());
        }
        let (handle, signature) = caller.prepare(self.request(caller, &source, tokens, true).await?).await?;
        let mut declared: Vec<_> = signature.description.parameters.iter().map(declared_type).collect();
        declared.resize(declared.len().max(tokens.iter().filter(|token| token.is("?")).count()), DataType::Null);
        let Ok(count) = u16::try_from(declared.len()) else {
            caller.close_prepared(handle);
            return Err(Error::TooLarge(format!("a statement takes at most {} parameters", u16::MAX)).into());
        };
        // Clients take a result's columns from its execution, but only if they were promised none or as many.
        let columns =
            signature.columns.and(signature.description.columns).map(|schema| portable::schema(&schema, false));
        let columns = columns.iter().flat_map(|schema| schema.fields()).map(AsRef::as_ref).collect::<Vec<_>>();
        let id = self.statements.add(Statement::Core(handle, Parameters::new(declared)));
        self.describe_prepared(id, count, if columns.len() > u16::MAX.into() { &[] } else { &columns });
        Ok(())
    }

    fn describe_prepared(&mut self, id: u32, parameters: u16, columns: &[&Field]) {
        self.output.packet(|out| {
            out.put_u8(0x00);
            out.put_u32_le(id);
            out.put_u16_le(columns.len() as u16);
            out.put_u16_le(parameters);
            out.put_bytes(0, 3); // Filler, and no warnings.
        });
        let placeholder = Field::new("?", DataType::Utf8, true);
        for fields in [&vec![&placeholder; parameters.into()], columns] {
            if !fields.is_empty() {
                self.output.columns(fields.iter().copied(), self.status());
            }
        }
    }

    pub(super) async fn execute(&mut self, caller: Caller, id: u32, values: &[u8]) -> Reply<()> {
        let (handle, row) = match self.statements.get(id)? {
            Statement::Core(handle, parameters) => (*handle, parameters.read(values)?),
            Statement::Local(sql) => {
                let sql = sql.clone();
                return self.query(caller, &sql, Format::Binary).await;
            }
        };
        if let Some(row) = row {
            caller.bind(handle, row.into()).await?;
        }
        let outcome = self.run(&caller, caller.prepared_request(handle)?).await?;
        self.send(caller, outcome, Format::Binary, StatusFlags::empty()).await
    }
}

/// The bytes that an extension type is stored as say nothing of what a client sends for it.
fn declared_type(field: &Field) -> DataType {
    if field.extension_type_name().is_some() { DataType::Null } else { field.data_type().clone() }
}
