//! Tests of the protocol's parts, whose bytes the test delivers.

mod channels;
mod sessions;
mod tree;
