//! A write's name as text, for the places that hold JSON: Lua peers, snapshots, exports and
//! `--if-version`.

use crate::codec::binary::{Reader, hash_with};
use crate::entry::Entry;
use crate::entry::dots::Dot;

/// The member of a JSON entry that holds the token. Lua passes on members that it does not know.
pub const VERSION_MEMBER: &str = "ssVersion";
const CONDITIONAL: u8 = 1;

fn short(hash: u64) -> [u8; 3] {
    let [.., a, b, c] = hash.to_be_bytes();
    [a, b, c]
}

/// Binds a name to the write's other members, so that an edit which keeps the token is another write.
fn check(key: &str, entry: &Entry, dot: Dot) -> [u8; 3] {
    let mut plain = entry.clone();
    plain.derive_dot(key);
    short(hash_with(dot.incarnation ^ plain.dot.incarnation, dot.number.into(), &[]))
}

impl Entry {
    /// The token of this write: its name, flags, and a check of its members.
    pub fn version(&self, key: &str) -> String {
        let mut bytes = Vec::new();
        self.dot.encode(&mut bytes);
        bytes.push(if self.conditional { CONDITIONAL } else { 0 });
        bytes.extend(check(key, self, self.dot));
        hex::encode(bytes)
    }

    /// The same for this copy of it. Unless an upstream program has relayed that, a check of its
    /// value follows.
    pub fn version_of_copy(&self, key: &str) -> String {
        let value = self.firsthand.then(|| hex::encode(short(self.content.hash())));
        self.version(key) + &value.unwrap_or_default()
    }

    /// Takes its name from the token that it came with or, without a fitting one, from its content.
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
            self.firsthand = input.0 == short(self.content.hash());
        }
    }
}
