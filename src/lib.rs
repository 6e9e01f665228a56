//! Keeps named maps from keys to JSON values the same on every router of a mesh.
//!
//! **To run a node inside your own program, use [`embed`].** [`cli`] is the `shared-state` program.
//! The other modules are its layers. What they have made public stays so, but is no help in getting
//! started: `docs/architecture.md` explains them.

pub mod binary;
pub mod cli;
mod complaints;
pub mod config;
pub mod control;
pub mod daemon;
pub mod embed;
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
mod spawn;
pub mod state;
pub mod store;
pub mod sync;
mod system;
mod time;
pub mod upstream;
