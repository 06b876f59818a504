//! The servers that the benchmark needs besides the gateway and its rivals. `benches/run.py` starts them.

mod copy;
mod delay;
mod engine;
mod upstream;

use std::time::Duration;

use anyhow::Result;
use clap::Parser;
// For its `malloc`, so that DuckDB is as fast here as there.
use flightgate as _;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
enum Server {
    /// Serve ready-made results, as the upstream of a relay
    Upstream { port: u16 },
    /// The same, but DuckDB runs each statement once
    Engine { port: u16, file: Option<String> },
    /// Relay TCP to another port
    Copy { port: u16, to: u16 },
    /// The same, and add a round-trip time
    Delay { port: u16, to: u16, milliseconds: u64 },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    match Server::parse() {
        Server::Upstream { port } => upstream::serve(port).await,
        Server::Engine { port, file } => engine::serve(port, file),
        Server::Copy { port, to } => copy::serve(port, to).await,
        Server::Delay { port, to, milliseconds } => delay::serve(port, to, Duration::from_millis(milliseconds)),
    }
}
