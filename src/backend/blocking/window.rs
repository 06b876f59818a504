//! The time in which a call may be interrupted.
//!
//! An engine's interrupt belongs to its connection, not to a statement. Interrupting and closing the window both need
//! it exclusively, so an interrupt that comes late cannot reach the connection's next call, or its next borrower.

use std::sync::Arc;

pub type Interrupt = Arc<dyn Fn() + Send + Sync>;

#[derive(Default)]
pub struct Window {
    interrupt: Option<Interrupt>,
    is_closed: bool,
}

impl Window {
    pub fn interrupt_with(&mut self, interrupt: Interrupt) {
        self.interrupt = Some(interrupt);
    }

    /// Returns whether the call is still running.
    pub fn interrupt(&mut self) -> bool {
        self.interrupt.iter().filter(|_| !self.is_closed).for_each(|interrupt| interrupt());
        !self.is_closed
    }

    pub fn close(&mut self) {
        self.is_closed = true;
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }
}

#[cfg(test)]
mod tests {
    use loom::sync::atomic::{AtomicU8, Ordering::SeqCst};
    use loom::sync::{Arc, Mutex};

    use super::Window;

    #[test]
    fn a_late_cancel_never_reaches_the_next_borrower() {
        loom::model(|| {
            // Whose statement the connection runs: the first borrower's, then the second's.
            let borrower = Arc::new(AtomicU8::new(1));
            let window = Arc::new(Mutex::new(Window::default()));
            let cancels = [window.clone(), window.clone()]
                .map(|window| loom::thread::spawn(move || window.lock().unwrap().interrupt()));

            let seen = borrower.clone();
            window.lock().unwrap().interrupt_with(std::sync::Arc::new(move || assert_eq!(seen.load(SeqCst), 1)));
            window.lock().unwrap().close();
            borrower.store(2, SeqCst);
            for cancel in cancels {
                cancel.join().unwrap();
            }
            assert!(!window.lock().unwrap().interrupt());
        });
    }
}
