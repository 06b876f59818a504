//! What a session may still do while the gateway drains, and what the drain waits for.

use std::time::Duration;

use super::Session;
use crate::error::Result;
use crate::gateway::Phases;

/// How long a client has for its next call: to run what it prepared, to fetch a result, or to go on with a transaction.
const NEXT_CALL: Duration = Duration::from_secs(5);

impl Session {
    /// Refuses to begin a statement during a drain, unless it is part of a transaction that has begun.
    pub fn may_begin(&self) -> Result<()> {
        let is_refused = self.gateway.phases.is_draining() && self.state.lock().transaction_since.is_none();
        if is_refused { Err(Phases::refusal()) } else { Ok(()) }
    }

    /// Whether the client is in the middle of something. To a driver one statement is several calls.
    pub fn is_under_way(&self) -> bool {
        let (is_running, awaits_call) = {
            let holdings = self.holdings.lock();
            (holdings.current().is_some(), holdings.awaits_call())
        };
        let state = self.state.lock();
        let awaits_call = awaits_call || state.transaction_since.is_some();
        is_running || state.calls > 0 || (awaits_call && state.last_active.elapsed() < NEXT_CALL)
    }
}
