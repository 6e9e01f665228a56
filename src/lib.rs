//! Keeps named maps from keys to JSON values the same on every router of a mesh.
//!
//! To run a node inside your own program, use [`embed`]. Nothing else here is for other programs.

// Only `embed` is for other programs, and only its items all need a comment.
#![allow(missing_docs)]

mod cli;
mod codec;
mod config;
mod control;
mod daemon;
#[warn(missing_docs)]
pub mod embed;
mod engine;
mod entry;
mod error;
mod hooks;
mod machine;
mod node;
mod notice;
mod os;
mod paths;
mod state;
mod store;
mod sync;
mod time;
mod trust;
mod upstream;
mod visitors;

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
        codec, entry, trust, config, control, engine, error, node, notice, paths, machine, time,
        hooks, state, store, sync, upstream
    );
}
