//! An entry's signature, in the last tagged field of its record. `docs/protocol.md` has the layout.
//!
//! One signature covers a whole write: it is of the root of a hash tree, and each entry carries its way
//! up. So a router signs and checks a list of 200 vouchers as quickly as one.

use blake2::{Blake2s256, Digest};
use ed25519_dalek::{Signer, SigningKey, VerifyingKey};

use crate::binary::{Put, Reader};
use crate::error::{Error, Result};
use crate::state::entry::{Content, Entry, Life};
use crate::state::slot::Slot;
use crate::state::type_id::Key;
use crate::state::value::Value;
use crate::state::{lineage, record, seen};

const TAG: u64 = 3;
/// What a signature is of, before the root.
const CONTEXT: &[u8] = b"shared-state entries 1";
/// What a private key's file begins with. Nobody takes that for a public key.
const PRIVATE: &str = "private-";

pub type Hash = [u8; 16];

/// The first byte keeps its uses apart.
pub(super) fn hash(purpose: u8, bytes: &[u8]) -> Hash {
    let mut hash = Hash::default();
    hash.copy_from_slice(
        &Blake2s256::new_with_prefix([purpose]).chain_update(bytes).finalize()[..16],
    );
    hash
}

fn value_hash(content: &Content) -> Hash {
    hash(b'v', content.value().map_or("", Value::text).as_bytes())
}

fn parent(left: &Hash, right: &Hash) -> Hash {
    hash(b'n', [*left.min(right), *left.max(right)].as_flattened())
}

/// Of all that makes an entry the write that it is. Its age is not.
fn leaf_of(path: &str, key: &str, entry: &Entry, fields: &[u8], value: &Hash) -> Hash {
    let life = entry.life.map(|life| Life::new(0, life.deadline - life.born));
    let mut bytes = value.to_vec();
    bytes.text(path);
    let plain = Entry { life, extra: Some(fields.into()), ..entry.clone() };
    record::encode(&mut bytes, key, &plain, false, 0);
    hash(b'l', &bytes)
}

/// What names an entry of the type at `path`, in a signature and in the policy.
pub fn leaf(path: &str, key: &str, entry: &Entry) -> Hash {
    if let Some(signature) = Signature::of(entry) {
        return leaf_of(path, key, entry, signature.fields, signature.value);
    }
    if !entry.dot.is_derived() {
        return leaf_of(path, key, entry, &[], &value_hash(&entry.content));
    }
    // Of the lineage of an unsigned entry of format 1, only this is the same on every node.
    let ((run, place), mut dot) = (lineage::dot(key, entry), vec![0]);
    dot.word(run);
    dot.word(place);
    leaf_of(path, key, entry, &dot, &value_hash(&entry.content))
}

#[derive(Clone, Copy)]
pub struct Signature<'a> {
    /// The entry's other fields.
    fields: &'a [u8],
    /// The start of the public key.
    pub signer: &'a [u8; 8],
    value: &'a Hash,
    signature: &'a [u8; 64],
    way: &'a [Hash],
    /// Whether this node has found the signature good. See [`mark`].
    pub is_checked: bool,
}

impl<'a> Signature<'a> {
    pub fn of(entry: &'a Entry) -> Option<Self> {
        let extra = entry.extra.as_deref()?;
        let mut input = Reader(&extra[seen::field(entry).len()..]);
        while !input.is_empty() {
            let fields = &extra[..extra.len() - input.0.len()];
            let (tag, body) = (input.number().ok()?, input.bytes().ok()?);
            if tag == TAG && input.is_empty() {
                let (signer, body) = body.split_first_chunk()?;
                let (value, body) = body.split_first_chunk()?;
                let (signature, body) = body.split_first_chunk()?;
                let (way, &[mark]) = body.as_chunks() else { return None };
                return Some(Self { fields, signer, value, signature, way, is_checked: mark == 1 });
            }
        }
        None
    }

    /// Who has signed an entry, by its own word.
    pub fn signer_of(entry: &'a Entry) -> Option<&'a [u8; 8]> {
        Self::of(entry).map(|signature| signature.signer)
    }

    /// Whether that is the text which was signed. The order of its members counts.
    pub fn fits(&self, content: &Content) -> bool {
        matches!(content, Content::Withheld(_)) || value_hash(content) == *self.value
    }

    /// The signature, and what it has to be of.
    pub fn claim(&self, leaf: Hash) -> Claim {
        let root = self.way.iter().fold(leaf, |below, beside| parent(&below, beside));
        Claim { signature: *self.signature, root }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Claim {
    signature: [u8; 64],
    root: Hash,
}

impl Claim {
    /// This is what takes a router's time.
    pub fn is_by(&self, key: &str) -> bool {
        let (message, signature) =
            ([CONTEXT, &self.root].concat(), ed25519_dalek::Signature::from_bytes(&self.signature));
        public_key(key).is_some_and(|key| key.verify_strict(&message, &signature).is_ok())
    }
}

pub fn public_key(text: &str) -> Option<VerifyingKey> {
    let mut bytes = [0; 32];
    hex::decode_to_slice(text, &mut bytes).ok()?;
    VerifyingKey::from_bytes(&bytes).ok()
}

/// Notes whether a signed entry has been checked. Only a node's own files are believed in that.
pub fn mark(entry: &mut Entry, is_checked: bool) {
    if Signature::of(entry).is_some() {
        let mut extra = entry.extra.as_deref().unwrap_or_default().to_vec();
        extra.pop();
        extra.push(is_checked.into());
        entry.extra = Some(extra.into());
    }
}

/// A node's or an administrator's pair of keys. It cannot be printed by accident.
pub struct Identity {
    secret: SigningKey,
    /// In hexadecimal.
    pub public: String,
}

impl Identity {
    /// What its file holds, for so many random bytes.
    pub fn file(random: [u8; 32]) -> String {
        format!("{PRIVATE}{}\n", hex::encode(random))
    }

    /// Reads that. The error does not repeat it.
    pub fn parse(file: &[u8]) -> Result<Self> {
        let (mut bytes, text) = ([0; 32], crate::json::decode(file).unwrap_or_default());
        let digits = text.trim_ascii().strip_prefix(PRIVATE).unwrap_or_default();
        hex::decode_to_slice(digits, &mut bytes).map_err(|_| {
            Error::input("it is no private key, which is 'private-' and 64 hexadecimal digits")
        })?;
        let secret = SigningKey::from_bytes(&bytes);
        Ok(Self { public: hex::encode(secret.verifying_key().as_bytes()), secret })
    }

    /// What its signatures name it by.
    pub fn signer(&self) -> [u8; 8] {
        self.secret.verifying_key().to_bytes().first_chunk().copied().unwrap_or_default()
    }

    /// Signs one write to the type at `path`.
    pub fn sign(&self, path: &str, slots: &mut [(Key, Slot)]) {
        let mut levels = vec![Vec::new()];
        for (key, Slot { entry, .. }) in slots.iter() {
            let value = value_hash(&entry.content);
            levels[0].push(leaf_of(path, key, entry, seen::field(entry), &value));
        }
        while let Some(level @ [_, _, ..]) = levels.last().map(Vec::as_slice) {
            let above =
                level.chunks(2).map(|pair| pair.get(1).map_or(pair[0], |it| parent(&pair[0], it)));
            levels.push(above.collect());
        }
        let Some(root) = levels.last().and_then(|top| top.first()) else { return };
        let signature = self.secret.sign(&[CONTEXT, root].concat()).to_bytes();
        for (index, (_, Slot { entry, .. })) in slots.iter_mut().enumerate() {
            let mut body = [&self.signer()[..], &value_hash(&entry.content), &signature].concat();
            for (height, level) in levels.iter().enumerate() {
                level.get(index >> height ^ 1).inspect(|beside| body.extend_from_slice(*beside));
            }
            body.push(1);
            let mut extra = seen::field(entry).to_vec();
            extra.number(TAG);
            extra.bytes(&body);
            entry.extra = Some(extra.into());
        }
    }
}
