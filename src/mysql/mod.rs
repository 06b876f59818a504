//! The MySQL door: it decodes a command, asks the core, and encodes the reply. `docs/mysql.md` is its manual.

mod catalog;
mod cells;
mod command;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod key;
mod login;
mod packet;
mod parameters;
mod prepared;
mod query;
mod reply;
mod rewrite;
mod rows;
#[cfg(test)]
mod tests;
mod variables;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use command::Command;
use futures::FutureExt;
use key::Key;
use mysql_common::constants::StatusFlags;
use packet::{Bounds, Input, Output};
use prepared::Statements;
use reply::{Fault, Reply};
use rows::Format;
use tokio::net::TcpStream;
use variables::Variables;

use crate::error::Error;
use crate::gateway::Gateway;
use crate::net::{Listener, Peer};
use crate::session::{Ending, Link, Selection, Session};

/// Drivers choose what to send by the number, so it is that of a MySQL whose protocol this door speaks.
const VERSION: &str = concat!("8.0.40-flightgate-", env!("CARGO_PKG_VERSION"));

/// How long a connection that is being closed has to take its last error.
const FAREWELL: Duration = Duration::from_secs(2);

pub async fn serve(listener: Listener, gateway: Arc<Gateway>) {
    let door = Arc::new(Door { gateway: gateway.clone(), key: Key::default(), opened: Instant::now() });
    listener.serve(&gateway, |stream, peer| door.clone().serve(stream, peer)).await;
}

struct Door {
    gateway: Arc<Gateway>,
    key: Key,
    opened: Instant,
}

impl Door {
    async fn serve(self: Arc<Self>, stream: TcpStream, peer: Arc<Peer>) {
        let link = Link::with_session_id(&self.gateway.pool);
        let Some((mut input, mut output, hello)) = Box::pin(self.greet(stream, &link)).await else { return };
        let fault = match Box::pin(self.log_in(&mut input, &mut output, &hello, &peer, &link)).await {
            Ok(session) => {
                peer.logged_in();
                output.deprecates_eof = hello.deprecates_eof;
                let mut connection = Connection {
                    door: &self,
                    session,
                    output: &mut output,
                    takes_scripts: hello.takes_scripts,
                    database: None,
                    variables: Variables::default(),
                    statements: Statements::default(),
                };
                connection.serve(&mut input, hello).await.err()
            }
            Err(fault) => Some(fault),
        };
        close(input, output, fault).await;
    }
}

async fn close(mut input: Input, mut output: Output, fault: Option<Fault>) {
    let farewell = async {
        fault.iter().for_each(|fault| output.error(fault));
        // Closing a socket that has unread bytes resets it, and the client would lose the error.
        if output.finish().await.is_ok() && fault.is_some() {
            input.discard().await;
        }
    };
    tokio::time::timeout(FAREWELL, farewell).await.ok();
}

/// A client that has logged in. Its session ends with it.
struct Connection<'a> {
    door: &'a Door,
    session: Arc<Session>,
    output: &'a mut Output,
    /// Whether one command may hold several statements.
    takes_scripts: bool,
    /// As the client last named it.
    database: Option<String>,
    variables: Variables,
    statements: Statements,
}

impl Drop for Connection<'_> {
    fn drop(&mut self) {
        self.session.end(Ending::ConnectionClosed);
    }
}

impl Connection<'_> {
    /// Returns when the connection must be closed, with an error if the client is owed one.
    async fn serve(&mut self, input: &mut Input, hello: login::Hello) -> Reply<()> {
        let session = self.session.clone();
        attend(&session, input, Box::pin(self.welcome(hello))).await?;
        loop {
            let bounds = Bounds::of_commands(&session.gateway.directory().config.limits);
            self.output.sequence = 0;
            let packet = tokio::select! {
                biased;
                packet = input.read(&mut self.output.sequence, &bounds) => packet?,
                _ = session.ended() => None,
            };
            let Some(packet) = packet else { return Ok(()) };
            match Command::parse(&packet)? {
                Command::Quit => session.end(Ending::Closed),
                // Boxed, so that an idle connection does not keep room for a statement.
                command => attend(&session, input, Box::pin(self.answer(command))).await.map(|()| true)?,
            };
            if session.ending().is_some() {
                return Ok(());
            }
        }
    }

    async fn answer(&mut self, command: Command<'_>) -> Reply<()> {
        // Part of a reply may have been written, so after a panic the connection cannot go on.
        let outcome = AssertUnwindSafe(self.obey(command)).catch_unwind().await;
        match outcome.map_err(|_| Error::panicked())? {
            Err(fault) if fault.is_fatal() => return Err(fault),
            Err(fault) => self.output.error(&fault),
            Ok(()) => {}
        }
        self.output.end_reply().await
    }

    async fn obey(&mut self, command: Command<'_>) -> Reply<()> {
        let caller = self.session.enter()?;
        match command {
            Command::Query(sql) => return self.query(caller, sql, Format::Text).await,
            Command::Prepare(sql) => return self.prepare(&caller, sql).await,
            Command::Execute { id, parameters } => return self.execute(caller, id, parameters).await,
            Command::FieldList(table) => return self.list_fields(&caller, table).await,
            Command::LongData { id, parameter, data } => {
                self.statements.append(&caller, id, parameter, data);
                return Ok(());
            }
            Command::CloseStatement(id) => {
                self.statements.close(&caller, id);
                return Ok(());
            }
            Command::Statistics => {
                let threads = caller.gateway.pool.select(&caller.access().user, &Selection::default())?.len();
                let line = format!("Uptime: {}  Threads: {threads}", self.door.opened.elapsed().as_secs());
                self.output.packet(|out| out.extend(line.as_bytes()));
                return Ok(());
            }
            Command::TakeScripts(takes_scripts) => {
                self.takes_scripts = takes_scripts;
                self.output.eof(self.status());
                return Ok(());
            }
            // Only an empty result is ever a cursor.
            Command::Fetch => {
                self.output.eof(self.status() | StatusFlags::SERVER_STATUS_LAST_ROW_SENT);
                return Ok(());
            }
            Command::Ping | Command::Quit => {}
            Command::Use(database) => self.use_database(&caller, database).await?,
            Command::ResetStatement(id) => self.statements.reset(id)?,
            Command::Reset => {
                caller.reset().await?;
                self.variables = Variables::default();
                self.statements.clear();
            }
            Command::Unknown(code) => return Err(Fault::unknown_command(code)),
        }
        self.output.ok(0, self.status());
        Ok(())
    }

    fn status(&self) -> StatusFlags {
        let mut status = StatusFlags::empty();
        status.set(StatusFlags::SERVER_STATUS_AUTOCOMMIT, self.variables.autocommit());
        status.set(StatusFlags::SERVER_STATUS_IN_TRANS, self.session.lane.in_transaction());
        status
    }
}

/// Runs `work` for as long as the session lasts and its client is there.
async fn attend(session: &Session, input: &mut Input, work: impl Future<Output = Reply<()>>) -> Reply<()> {
    tokio::select! {
        biased;
        outcome = work => outcome,
        reason = session.ended() => Err(reason.into()),
        () = input.closed() => Err(Fault::disconnected()),
    }
}
