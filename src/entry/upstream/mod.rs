//! What an entry needs in order to pass through upstream's programs and their file formats.

pub mod echoes;
pub mod fingerprint;
pub mod shape;
pub mod version;
