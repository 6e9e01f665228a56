//! Keeps named maps from keys to JSON values the same on every router of a mesh.
//!
//! [`state`] and [`sync`] decide and do no I/O. [`store`] keeps files through a trait, and [`node`]
//! joins the three, which is all that a simulator needs. [`service`] puts a node on a real machine
//! and answers commands, [`daemon`] gives it sockets, and [`cli`] is the program.
//! `docs/architecture.md` has the reasons.

pub mod binary;
pub mod cli;
mod complaints;
pub mod config;
pub mod control;
pub mod daemon;
#[doc(hidden)]
pub mod engine;
pub mod error;
mod hooks;
mod input;
pub mod json;
mod linux;
mod machine;
pub mod node;
pub mod notice;
pub mod paths;
mod presence;
mod program;
mod released;
mod route;
pub mod service;
pub mod state;
pub mod store;
pub mod sync;
mod system;
mod time;
pub mod upstream;
