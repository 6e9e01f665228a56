//! The community key, and which keys a node accepts.

use blake2::Blake2sMac256;
use blake2::digest::{KeyInit, Mac};

use crate::error::{Error, Result};

/// The length of a beacon's authentication tag.
pub const TAG: usize = 16;

/// A community's secret. It cannot be printed by accident: it has no `Debug` and no `Display`.
#[derive(Clone, PartialEq, Eq)]
pub struct CommunityKey(pub [u8; 32]);

impl CommunityKey {
    /// Reads what `shared-state keygen` printed. The error does not repeat the text.
    pub fn parse(text: &str) -> Result<Self> {
        let mut key = [0; 32];
        hex::decode_to_slice(text.trim_ascii(), &mut key).map_err(|_| {
            Error::input("a key is 64 hexadecimal digits: make one with 'shared-state keygen'")
        })?;
        Ok(Self(key))
    }

    fn mac(&self, purpose: &[u8], data: &[u8]) -> Blake2sMac256 {
        let mut mac = <Blake2sMac256 as KeyInit>::new(&self.0.into());
        mac.update(purpose);
        mac.update(data);
        mac
    }

    /// The pre-shared key of sessions.
    pub fn session_key(&self) -> [u8; 32] {
        self.mac(b"session", &[]).finalize().into_bytes().into()
    }

    pub fn tag(&self, beacon: &[u8]) -> Vec<u8> {
        self.mac(b"beacon", beacon).finalize().into_bytes()[..TAG].to_vec()
    }

    pub fn verifies(&self, beacon: &[u8], tag: &[u8]) -> bool {
        self.mac(b"beacon", beacon).verify_truncated_left(tag).is_ok()
    }
}

/// A way to be let in: a key, or none.
pub type Credential = Option<CommunityKey>;

/// The key that encrypts one node's datagrams to one peer. Each key is derived from the one before, and
/// does not reveal it. The label `b"lane"` in that derivation is part of the wire format, and has to
/// stay.
#[derive(Clone, Copy)]
pub struct ChannelKey {
    pub number: u8,
    pub secret: [u8; 32],
}

impl ChannelKey {
    pub fn next(self) -> Self {
        let secret = CommunityKey(self.secret).mac(b"lane", &[]).finalize().into_bytes().into();
        Self { number: self.number.wrapping_add(1), secret }
    }
}
