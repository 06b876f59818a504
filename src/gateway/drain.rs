//! Stops the gateway in good order.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures::future::join_all;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Gateway;
use crate::error::Error;
use crate::session::Ending;

const LOOK_EVERY: Duration = Duration::from_millis(25);
/// A driver follows a result with a close, and a commit with a new transaction. If that call failed, it would report a
/// failure of what has succeeded.
const LAST_CALL: Duration = Duration::from_millis(500);
const TEARDOWN_DEADLINE: Duration = Duration::from_secs(10);
const CHECKPOINT_DEADLINE: Duration = Duration::from_secs(60);

/// The steps of stopping. Each token is cancelled when its step begins.
#[derive(Default)]
pub struct Phases {
    /// Every statement looks, and looking at a token takes a lock.
    is_draining: AtomicBool,
    /// New work is refused.
    pub draining: CancellationToken,
    /// The sessions and the backends are closed, and the doors send their last replies.
    pub closing: CancellationToken,
}

impl Phases {
    pub fn is_draining(&self) -> bool {
        self.is_draining.load(Relaxed)
    }

    pub fn refusal() -> Error {
        Error::Unavailable("the gateway is shutting down".into())
    }
}

impl Gateway {
    /// Refuses logins and new statements from now on. The server sees it, and takes the remaining steps.
    pub fn start_draining(&self) {
        self.pool.refuse_logins();
        self.phases.is_draining.store(true, Relaxed);
        self.phases.draining.cancel();
        self.queue.give_up_on_paused();
    }

    /// Waits until no client is in the middle of something, or `drain_timeout` has passed.
    pub async fn let_work_finish(&self) {
        let busy = || self.pool.sessions().iter().filter(|session| session.is_under_way()).count();
        let quiet = async {
            while busy() > 0 {
                sleep(LOOK_EVERY).await;
            }
        };
        if timeout(self.directory().config.limits.drain_timeout.duration(), quiet).await.is_err() {
            tracing::warn!(sessions = busy(), "ending sessions that are still at work (limits.drain_timeout)");
        } else if self.pool.sessions().iter().any(|session| session.last_active().elapsed() < LAST_CALL) {
            sleep(LAST_CALL).await;
        }
    }

    /// Ends every session, waits for their teardown, and lets each engine finish.
    pub async fn shut_down(&self) {
        for session in self.pool.sessions() {
            session.end(Ending::Shutdown);
        }
        // A reload that began before the drain may still be opening backends.
        let _alone = timeout(TEARDOWN_DEADLINE, self.changing.lock()).await;
        let directory = self.directory();
        directory.backends.values().for_each(|backend| backend.leases.close_idle(true));
        self.tasks.close();
        if timeout(TEARDOWN_DEADLINE, self.tasks.wait()).await.is_err() {
            tracing::warn!(tasks = self.tasks.len(), "stopping with work that did not end in time");
        }
        let engines = join_all(directory.backends.values().map(|backend| backend.engine.shut_down()));
        if timeout(CHECKPOINT_DEADLINE, engines).await.is_err() {
            tracing::warn!("a backend did not close in time");
        }
        self.phases.closing.cancel();
    }
}
