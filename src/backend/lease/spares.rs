//! Backend sessions that are opened ahead of need.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;

use super::Leases;
use crate::config::Account;

const TOP_UP_EVERY: Duration = Duration::from_secs(2);

impl Leases {
    /// Opens spare sessions in the background, while there is room that nobody waits for.
    pub fn add_spares(self: &Arc<Self>, account: &Account) {
        while self.spare_sessions > 0
            && let Some(account) = { self.idle.lock().begin_spare(account, self.spare_sessions) }
        {
            let (Ok(turn), Ok(place)) =
                (self.turns.clone().try_acquire_owned(), self.places.clone().try_acquire_owned())
            else {
                self.idle.lock().finish_spare(&account, None);
                return;
            };
            let leases = self.clone();
            self.tasks.spawn(async move {
                let opened = leases.open(&account, account.clone(), place).await;
                // Repeating a refused login could lock the account.
                if opened.is_err() && leases.reachable.load(Relaxed) {
                    leases.idle.lock().give_up_spares(&account);
                }
                let refused = leases.idle.lock().finish_spare(&account, opened.ok());
                drop((refused, turn));
            });
        }
    }

    /// Replaces the spares that made room for others, and those that an outage took.
    pub(super) fn keep_spares(self: &Arc<Self>) {
        if self.spare_sessions == 0 {
            return;
        }
        let leases = Arc::downgrade(self);
        let keeper = tokio::spawn(async move {
            loop {
                tokio::time::sleep(TOP_UP_EVERY).await;
                let Some(leases) = leases.upgrade() else { return };
                if leases.engine.is_healthy() == Some(false) {
                    leases.close_idle(false);
                } else {
                    let accounts = leases.idle.lock().wanting_spares();
                    accounts.iter().for_each(|account| leases.add_spares(account));
                }
            }
        });
        self.keeper.get_or_init(|| AbortOnDropHandle::new(keeper));
    }
}
