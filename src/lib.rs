//! Keeps named maps from keys to JSON values the same on every router of a mesh.
//!
//! To run a node inside your own program, use [`embed`]. Nothing else here is for other programs.

// Only `embed` is for other programs, and only its items all need a comment.
#![allow(missing_docs)]

mod binary;
mod cli;
mod complaints;
mod config;
mod control;
mod daemon;
#[warn(missing_docs)]
pub mod embed;
mod engine;
mod error;
mod hooks;
mod input;
mod json;
mod linux;
mod machine;
mod node;
mod notice;
mod paths;
mod presence;
mod program;
mod route;
mod service;
mod spawn;
mod state;
mod store;
mod sync;
mod system;
mod time;
mod upstream;

#[doc(hidden)]
pub use cli::main;

/// The layers, for the project's own testbed and fuzzers. They change without notice.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    macro_rules! expose {
        ($($layer:ident),*) => { $(pub mod $layer { pub use crate::$layer::*; })* };
    }
    expose!(
        binary, config, control, engine, error, json, node, notice, paths, service, state, store,
        sync, upstream
    );
}
