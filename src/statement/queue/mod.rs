//! Limits how many statements run, on each backend and for each user. The rest wait, and users take turns.

#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::auth::UserId;
use crate::backend::BackendId;
use crate::config::Limits;
use crate::directory::{Access, Directory};
use crate::error::{Error, Result};

#[derive(Default)]
pub struct Queue(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// Neither map has an entry for somebody with nothing running or waiting.
    users: HashMap<UserId, UserLoad>,
    backends: HashMap<BackendId, usize>,
    paused: HashSet<BackendId>,
    /// Oldest first. None of them could run now.
    waiting: Vec<Waiter>,
    tick: u64,
    is_draining: bool,
}

#[derive(Default)]
struct UserLoad {
    running: usize,
    waiting: usize,
    last_served: u64,
}

struct Waiter {
    id: u64,
    access: Access,
    claim: Claim,
    /// Dropping it refuses the statement.
    wake: Option<oneshot::Sender<()>>,
}

#[derive(Clone, Copy)]
struct Claim {
    user: UserId,
    backend: BackendId,
    user_limit: usize,
    backend_limit: usize,
    /// Without one, it waits only while the backend is paused.
    takes_slot: bool,
}

impl Claim {
    fn new(Access { user, backend }: &Access, takes_slot: bool) -> Self {
        Self {
            user: user.id,
            backend: backend.id,
            user_limit: user.max_running,
            backend_limit: backend.config.max_running(),
            takes_slot,
        }
    }
}

/// A place in the queue, and then the running slot. Dropping it gives up either.
pub struct Place {
    state: Arc<Mutex<State>>,
    claim: Claim,
    /// Set if it ever had to wait.
    waiter: Option<u64>,
}

impl Place {
    pub fn has_waited(&self) -> bool {
        self.waiter.is_some()
    }

    pub fn has_slot(&self) -> bool {
        self.claim.takes_slot
    }
}

pub struct Load {
    pub running: usize,
    pub queued: usize,
    pub paused: bool,
}

impl Queue {
    /// `queued` is set if the statement has to wait.
    pub(super) async fn enter(
        &self,
        access: &Access,
        takes_slot: bool,
        limits: &Limits,
        queued: &AtomicBool,
    ) -> Result<Place> {
        let claim = Claim::new(access, takes_slot);
        let (place, woken) = {
            let mut state = self.0.lock();
            if state.can_run(&claim) {
                state.start(&claim);
                return Ok(Place { state: self.0.clone(), claim, waiter: None });
            }
            if state.users.get(&claim.user).map_or(0, |load| load.waiting) >= limits.max_user_queued {
                let most = limits.max_user_queued;
                return Err(Error::Busy(format!(
                    "this user already has {most} statements waiting (limits.max_user_queued)"
                )));
            }
            state.tick += 1;
            let (id, (wake, woken)) = (state.tick, oneshot::channel());
            state.users.entry(claim.user).or_default().waiting += 1;
            state.waiting.push(Waiter { id, access: access.clone(), claim, wake: Some(wake) });
            state.refuse_stranded();
            (Place { state: self.0.clone(), claim, waiter: Some(id) }, woken)
        };
        queued.store(true, Relaxed);
        match tokio::time::timeout(limits.queue_timeout.duration(), woken).await {
            Ok(Ok(())) => Ok(place),
            Ok(Err(_)) => Err(Error::Unavailable("the backend is paused, and the gateway is shutting down".into())),
            Err(_) => Err(Error::TimedOut(format!(
                "the statement waited in the queue for {} (limits.queue_timeout)",
                limits.queue_timeout
            ))),
        }
    }

    /// For a result whose reader has gone on. It does not wait, or one slow statement would stall each batch. Nor does
    /// it take a slot that is not free, or a user's many streams would keep everybody else waiting.
    pub(super) fn resume(&self, access: &Access) -> Place {
        let (claim, mut state) = (Claim::new(access, true), self.0.lock());
        let claim = Claim { takes_slot: state.has_room(&claim), ..claim };
        state.start(&claim);
        Place { state: self.0.clone(), claim, waiter: None }
    }

    pub fn set_paused(&self, backend: BackendId, paused: bool) {
        let mut state = self.0.lock();
        if paused {
            state.paused.insert(backend);
            state.refuse_stranded();
        } else {
            state.paused.remove(&backend);
            state.wake();
        }
    }

    /// From now on no statement waits for a paused backend.
    pub fn give_up_on_paused(&self) {
        let mut state = self.0.lock();
        state.is_draining = true;
        state.refuse_stranded();
    }

    /// Holds the statements that wait to a reloaded configuration's limits.
    pub fn follow(&self, directory: &Directory) {
        let mut state = self.0.lock();
        state.paused.retain(|paused| directory.backends.values().any(|backend| backend.id == *paused));
        for waiter in &mut state.waiting {
            if let Ok(access) = directory.successor(&waiter.access) {
                waiter.claim = Claim::new(&access, waiter.claim.takes_slot);
            }
        }
        state.wake();
    }

    pub fn load(&self, backend: BackendId) -> Load {
        let state = self.0.lock();
        Load {
            running: state.backends.get(&backend).copied().unwrap_or(0),
            queued: state.waiting.iter().filter(|waiter| waiter.claim.backend == backend).count(),
            paused: state.paused.contains(&backend),
        }
    }
}

impl State {
    fn can_run(&self, claim: &Claim) -> bool {
        !self.paused.contains(&claim.backend) && (!claim.takes_slot || self.has_room(claim))
    }

    fn has_room(&self, claim: &Claim) -> bool {
        self.users.get(&claim.user).is_none_or(|load| load.running < claim.user_limit)
            && self.backends.get(&claim.backend).is_none_or(|running| *running < claim.backend_limit)
    }

    fn start(&mut self, claim: &Claim) {
        if claim.takes_slot {
            self.tick += 1;
            let load = self.users.entry(claim.user).or_default();
            load.running += 1;
            load.last_served = self.tick;
            *self.backends.entry(claim.backend).or_default() += 1;
        }
    }

    fn finish(&mut self, claim: &Claim) {
        self.change_user(claim.user, |load| load.running -= 1);
        match self.backends.get_mut(&claim.backend) {
            Some(running) if *running > 1 => *running -= 1,
            _ => drop(self.backends.remove(&claim.backend)),
        }
        self.wake();
    }

    /// Starts whoever can run: first the user with the least running, then the one served longest ago.
    fn wake(&mut self) {
        loop {
            let ready = self.waiting.iter().enumerate().filter(|(_, waiter)| self.can_run(&waiter.claim));
            let next = ready.min_by_key(|(_, waiter)| {
                self.users.get(&waiter.claim.user).map(|load| (load.running, load.last_served))
            });
            let Some((index, _)) = next else { return };
            self.start(&self.waiting[index].claim.clone());
            if let Some(wake) = self.remove_waiter(index).wake {
                wake.send(()).ok();
            }
        }
    }

    fn refuse_stranded(&mut self) {
        if self.is_draining {
            let stranded = self.waiting.iter_mut().filter(|waiter| self.paused.contains(&waiter.claim.backend));
            stranded.for_each(|waiter| waiter.wake = None);
        }
    }

    fn remove_waiter(&mut self, index: usize) -> Waiter {
        let waiter = self.waiting.remove(index);
        self.change_user(waiter.claim.user, |load| load.waiting -= 1);
        waiter
    }

    fn change_user(&mut self, user: UserId, change: impl FnOnce(&mut UserLoad)) {
        let load = self.users.entry(user).or_default();
        change(load);
        if load.running + load.waiting == 0 {
            self.users.remove(&user);
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut state = self.state.lock();
        match self.waiter.and_then(|id| state.waiting.binary_search_by_key(&id, |waiter| waiter.id).ok()) {
            Some(index) => drop(state.remove_waiter(index)),
            None if self.claim.takes_slot => state.finish(&self.claim),
            None => {}
        }
    }
}
