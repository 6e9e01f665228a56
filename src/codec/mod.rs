//! Turning values into bytes or text, and back. Nothing here knows about types or nodes.

pub mod address;
pub mod binary;
pub mod input;
pub mod json;
