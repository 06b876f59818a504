//! The tests of the real binary that need more calls than Python could make in good time. They link as one program.

mod cancel_race;
mod harness;
