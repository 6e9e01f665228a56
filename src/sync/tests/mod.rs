//! Tests of the protocol's parts, whose bytes the test delivers.

mod lanes;
mod sessions;
mod tree;
