//! Each session's one task: it watches the timeouts, and tears the session down however it ended.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::{Ending, Session};
use crate::gauge::Share;
use crate::sql::TimeoutName;

const TEARDOWN_DEADLINE: Duration = Duration::from_secs(30);

pub async fn keep(session: Arc<Session>, _held: Share) {
    // Calls do not wake this task. It wakes at the earliest moment that the session could expire, and looks again.
    while let Some(deadline) = expire(&session) {
        tokio::time::timeout_at(deadline, session.changed.notified()).await.ok();
    }
    // `Session::end` has stopped the statements. If one is stuck, it drops the lane itself when it returns.
    if Box::pin(tokio::time::timeout(TEARDOWN_DEADLINE, session.lane.close())).await.is_err() {
        tracing::warn!(session = session.id.0, "a session's teardown did not finish in time");
    }
}

/// Ends the session if its time is up. Gives the next moment to look, while it is open.
fn expire(session: &Session) -> Option<Instant> {
    let last_active = session.last_active();
    let (deadline, ending) = {
        let state = session.state.lock();
        if state.ending.is_some() {
            return None;
        }
        let (wait, grace) = (state.timeout(TimeoutName::Wait), state.access.user.disconnected_timeout);
        match state.disconnected.as_ref().map(|(since, _)| *since + grace.duration()) {
            Some(deadline) if deadline < last_active + wait.duration() => (deadline, Ending::Disconnected(grace)),
            _ => (last_active + wait.duration(), Ending::Idle(wait)),
        }
    };
    if deadline <= Instant::now() {
        session.end(ending);
    }
    Some(deadline)
}
