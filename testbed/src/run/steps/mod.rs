//! What each step of a scenario does. The files add methods to the [`Runner`](super::Runner).

pub mod actions;
pub mod afflictions;
pub mod expectations;
mod gaps;
pub mod orders;
pub mod programs;
pub mod stores;
pub mod trust;
pub mod values;
pub mod writes;
