//! A write's dot as a text *token*, for wherever JSON is used: Lua peers, snapshots, exports and
//! `--if-version`.

use crate::codec::binary::{Reader, hash_with};
use crate::entry::dots::Dot;
use crate::entry::{Entry, patch_log};

/// The member of a JSON entry that holds the token. Lua passes on members that it does not know.
pub const VERSION_MEMBER: &str = "ssVersion";
const CONDITIONAL: u8 = 1;

fn short(hash: u64) -> [u8; 3] {
    let [.., a, b, c] = hash.to_be_bytes();
    [a, b, c]
}

/// Binds a dot to the write's other members, so that an edit which keeps the token counts as a new write.
fn check(key: &str, entry: &Entry, dot: Dot) -> [u8; 3] {
    let mut plain = entry.clone();
    plain.derive_dot(key);
    short(hash_with(dot.incarnation ^ plain.dot.incarnation, dot.number.into(), &[]))
}

/// Tells a copy that has the value as it was written, and its patch log if it had one.
fn value_check(entry: &Entry) -> [u8; 3] {
    short(match patch_log::body(entry) {
        [] => entry.content.hash(),
        log => hash_with(entry.content.hash(), 0, log),
    })
}

impl Entry {
    /// The token of this write: its dot, flags, and a check of its members.
    pub fn version(&self, key: &str) -> String {
        let mut bytes = Vec::new();
        self.dot.encode(&mut bytes);
        bytes.push(if self.conditional { CONDITIONAL } else { 0 });
        bytes.extend(check(key, self, self.dot));
        hex::encode(bytes)
    }

    /// The token of this copy of the write. A firsthand copy adds a check of its value.
    pub fn version_of_copy(&self, key: &str) -> String {
        let value = self.firsthand.then(|| hex::encode(value_check(self)));
        self.version(key) + &value.unwrap_or_default()
    }

    /// Takes the dot from `token`. If there is no token or its check fails, the dot is derived from the
    /// write.
    pub fn take_dot_from(&mut self, key: &str, token: Option<&str>) {
        self.derive_dot(key);
        let bytes = token.and_then(|token| hex::decode(token).ok()).unwrap_or_default();
        let mut input = Reader(&bytes);
        if let (Ok(dot), Ok([flags, members @ ..])) = (Dot::decode(&mut input), input.array::<4>())
            && members == check(key, self, dot)
            && !dot.is_derived()
        {
            self.dot = dot;
            self.conditional = flags & CONDITIONAL != 0;
            self.firsthand = input.0 == value_check(self);
        }
    }
}
