//! Writes lines from a thread of its own, in batches, so that a slow, full or closed target never holds up a client.
//!
//! Lines that cannot be written wait in memory. Past a bound, new ones are lost and counted, and the target is told how
//! many as soon as it takes lines again.

use std::io::{self, ErrorKind, Write};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

const RETRY_AFTER: Duration = Duration::from_millis(200);

pub type Target = Box<dyn Write + Send>;

pub struct Policy {
    /// The most bytes that may wait.
    pub capacity: usize,
    /// How long lines gather after a write.
    pub pause: Duration,
    /// The line that stands for this many lost ones.
    pub gap: Box<dyn Fn(u64) -> Vec<u8> + Send + Sync>,
    /// Called when writing starts to fail.
    pub on_error: fn(&io::Error),
}

pub struct Outlet {
    policy: Policy,
    state: Mutex<State>,
    has_work: Condvar,
    has_written: Condvar,
}

#[derive(Default)]
struct State {
    lines: Vec<u8>,
    next_target: Option<Target>,
    /// Bytes accepted and written since the start.
    accepted: u64,
    written: u64,
    lost: u64,
    /// How many of the lost the target has not been told of.
    untold: u64,
}

impl Outlet {
    pub fn new(target: Target, policy: Policy) -> Arc<Self> {
        let outlet =
            Arc::new(Self { policy, state: Mutex::default(), has_work: Condvar::new(), has_written: Condvar::new() });
        let own = outlet.clone();
        // It lives as long as the process: a write that blocks cannot be interrupted, so nobody may wait to join it.
        thread::spawn(move || own.run(target));
        outlet
    }

    /// `line` ends with its line feed.
    pub fn send(&self, line: &[u8]) {
        let mut state = self.state.lock();
        if state.untold > 0 || state.waiting() >= self.policy.capacity as u64 {
            state.lost += 1;
            state.untold += 1;
            return;
        }
        state.accept(line);
        drop(state);
        self.has_work.notify_one();
    }

    /// Whatever the present target has not taken goes to the new one.
    pub fn redirect(&self, target: Target) {
        self.state.lock().next_target = Some(target);
        self.has_work.notify_one();
    }

    /// Blocks until the lines sent so far are written, and returns whether they were in time.
    pub fn flush(&self, patience: Duration) -> bool {
        let mut state = self.state.lock();
        let goal = state.accepted;
        let is_behind = |state: &mut State| state.written < goal || state.next_target.is_some();
        !self.has_written.wait_while_for(&mut state, is_behind, patience).timed_out()
    }

    /// Lines lost, and bytes that wait.
    pub fn health(&self) -> (u64, u64) {
        let state = self.state.lock();
        (state.lost, state.waiting())
    }

    fn run(&self, mut target: Target) {
        let (mut batch, mut done, mut is_failing) = (Vec::new(), 0, false);
        loop {
            if batch.is_empty() {
                let mut state = self.state.lock();
                self.has_work.wait_while(&mut state, |state| state.lines.is_empty() && state.next_target.is_none());
                batch = std::mem::take(&mut state.lines);
            }
            let outcome = write_rest(&mut target, &batch, &mut done);
            let next_target = self.note(outcome.is_ok().then_some(batch.len()));
            match &outcome {
                Ok(()) => (batch, done) = (Vec::new(), 0),
                Err(error) if !is_failing => (self.policy.on_error)(error),
                Err(_) => {}
            }
            is_failing = outcome.is_err();
            if let Some(next) = next_target {
                // A line that was cut short starts again.
                done = batch[..done].iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
                target = next;
            } else {
                thread::sleep(if is_failing { RETRY_AFTER } else { self.policy.pause });
            }
        }
    }

    /// Notes a batch that was written, if it was, and returns the target to change to.
    fn note(&self, written: Option<usize>) -> Option<Target> {
        let mut state = self.state.lock();
        state.written += written.unwrap_or(0) as u64;
        if written.is_some() && state.untold > 0 {
            let gap = (self.policy.gap)(std::mem::take(&mut state.untold));
            state.accept(&gap);
        }
        self.has_written.notify_all();
        state.next_target.take()
    }
}

impl State {
    fn accept(&mut self, line: &[u8]) {
        self.lines.extend_from_slice(line);
        self.accepted += line.len() as u64;
    }

    fn waiting(&self) -> u64 {
        self.accepted - self.written
    }
}

/// `write_all`, but it can go on after an error.
fn write_rest(target: &mut Target, bytes: &[u8], done: &mut usize) -> io::Result<()> {
    while *done < bytes.len() {
        match target.write(&bytes[*done..])? {
            0 => return Err(ErrorKind::WriteZero.into()),
            written => *done += written,
        }
    }
    Ok(())
}

impl Write for &Outlet {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.send(line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
