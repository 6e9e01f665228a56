//! The user's programs. A *hook* runs when a type changes, and a *publisher* writes this router's entries.
//!
//! [`schedule`], [`owed`] and [`publishers`] decide when they run, and do no I/O. [`runner`] runs hooks.

pub mod folders;
pub mod owed;
pub mod publishers;
pub mod runner;
pub mod schedule;

/// What the topic of a hook's problem starts with, before the hook's path.
pub const TOPIC: &str = "hook ";
