//! A yardstick for statements: HTTP/2, and one run of the SQL on the thread that read the call.
//!
//! It checks no login, keeps no session, learns no schema and encodes no result. Every answer is 1.

use std::net::{Ipv4Addr, TcpListener};
use std::thread;

use anyhow::Result;
use duckdb_neo::Parameters;
use duckdb_neo::environment::{Environment, StorageLocation};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Handle};

use crate::upstream::Upstream;

pub fn serve(port: u16, file: Option<String>) -> Result<()> {
    let location = file.map_or(StorageLocation::InMemory, StorageLocation::OnDisk);
    let (database, upstream) = (Environment::new()?.open(location)?, Upstream::new()?);
    let runtimes = (0..thread::available_parallelism()?.get()).map(|_| runtime()).collect::<Result<Vec<_>>>()?;
    for (stream, runtime) in TcpListener::bind((Ipv4Addr::LOCALHOST, port))?.incoming().zip(runtimes.iter().cycle()) {
        let (stream, connection, _there) = (stream?, database.connect()?, runtime.enter());
        stream.set_nonblocking(true)?;
        let run = move |sql: &str| Ok(connection.execute(sql, Parameters::None).map(drop)?);
        upstream.serve_connection(TcpStream::from_std(stream)?, Box::new(run))?;
    }
    Ok(())
}

fn runtime() -> Result<Handle> {
    let runtime = Builder::new_current_thread().enable_io().build()?;
    let handle = runtime.handle().clone();
    thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    Ok(handle)
}
