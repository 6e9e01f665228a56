//! Earlier names in `state`.

pub use crate::state::Visibility as Standing;
use crate::state::{Entry, Value};
pub use crate::upstream::echoes::Echoes;

impl Value {
    /// A hash that survives upstream relays. It is 0 for `null`.
    pub fn likeness(&self) -> u64 {
        self.fingerprint()
    }
}

impl Entry {
    /// A hash of the author and the value that is the same after an upstream relay.
    pub fn likeness(&self) -> u64 {
        self.fingerprint()
    }
}
