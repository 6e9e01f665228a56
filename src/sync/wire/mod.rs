//! The bytes of the native protocol. `docs/internals/protocol.md` has the layouts.

pub mod beacon;
pub mod card;
pub mod credentials;
pub mod framing;
pub mod message;
pub mod noise;
pub mod patch;
pub mod refusal;
