//! How a turn gets its place in the queue and its lease.

use std::sync::atomic::Ordering::Relaxed;

use super::lane::Line;
use super::queue::Place;
use super::turn::Turn;
use crate::error::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
pub enum Admission {
    /// One of the backend's running slots.
    Slot,
    /// For short steps, which wait only while the backend is paused.
    Unpaused,
}

impl Turn {
    /// Waits in the queue, and takes a lease.
    pub async fn admit(&mut self, admission: Admission) -> Result<()> {
        self.bind()?;
        self.line.loss.take().map_or(Ok(()), Err)?;
        if self.place.as_ref().is_some_and(|place| place.has_slot() || admission == Admission::Unpaused)
            && self.line.lease.is_some()
        {
            return Ok(());
        }
        let stop = self.clock.stop.clone();
        let admitted = stop.guard(self.wait_for_lease(admission)).await;
        self.record.running.queued.store(false, Relaxed);
        admitted
    }

    /// Brings the line up to date with the settings, and with the state of its lease.
    pub(super) fn bind(&mut self) -> Result<()> {
        self.notice_loss();
        self.line.bind(&self.access, &self.record.session)
    }

    async fn wait_for_lease(&mut self, admission: Admission) -> Result<()> {
        self.wait_for_place(admission).await?;
        if self.place.as_ref().is_some_and(Place::has_waited) {
            // An operator pauses a backend in order to change it.
            self.access = self.session().access();
            self.bind()?;
            self.line.loss.take().map_or(Ok(()), Err)?;
        }
        if self.line.lease.is_some() {
            return Ok(());
        }
        let backend = &self.access.backend;
        if backend.config.is_passthrough() {
            return Err(Error::Unavailable(format!(
                "this session's login to the backend {} is gone; log in again",
                backend.name
            )));
        }
        let Line { binding: Some((_, tenancy)), namespace, .. } = &*self.line else {
            return Err(Error::Internal("a call has no backend".into()));
        };
        let turn = match tenancy.try_turn() {
            Some(turn) => turn,
            None => {
                // The leases are held by transactions, which may need this slot in order to finish.
                self.place = None;
                self.record.running.queued.store(true, Relaxed);
                tenancy.wait_for_turn().await?
            }
        };
        self.line.lease = Some(tenancy.lease(turn, namespace).await?);
        if self.place.is_none() {
            self.wait_for_place(admission).await?;
        }
        Ok(())
    }

    async fn wait_for_place(&mut self, admission: Admission) -> Result<()> {
        self.place = None;
        let gateway = &self.record.session.gateway;
        let (directory, queued) = (gateway.directory(), &self.record.running.queued);
        let place = gateway.queue.enter(&self.access, admission == Admission::Slot, &directory.config.limits, queued);
        self.place = Some(place.await?);
        Ok(())
    }

    /// Gives up the running slot while `wait` waits for a reader, and takes it back without queueing again.
    pub async fn without_slot<T>(&mut self, wait: impl Future<Output = T>) -> T {
        self.place = None;
        let outcome = wait.await;
        self.place = Some(self.record.session.gateway.queue.resume(&self.access));
        outcome
    }
}
