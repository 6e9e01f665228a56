//! Talking to `shared-state-async`, upstream's C++ program.

pub mod connections;
pub mod state;
pub mod statistics;
pub mod wire;
