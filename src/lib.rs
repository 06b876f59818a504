//! Flightgate: an Arrow Flight SQL gateway with one pool of sessions.
//!
//! The doors (`flight`, `mysql`, `admin`) decode calls and encode replies. The core (`auth`, `session`, `statement`) holds all
//! policy. `backend` runs SQL. `docs/architecture.md` shows how they fit together.

mod admin;
mod auth;
mod backend;
pub mod cli;
mod config;
mod cores;
mod directory;
mod error;
mod flight;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod gateway;
mod gauge;
mod grpc;
mod ipc;
mod memory;
mod mysql;
mod net;
mod pieces;
mod proto;
mod server;
mod session;
mod sql;
mod statement;
mod stop;
mod telemetry;

/// Property tests use one fixed seed, so that a failure can be repeated.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(32010);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
