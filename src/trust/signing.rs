//! Keys, and making and checking signatures. [`crate::entry::signature`] has the field that holds one.

use ed25519_dalek::{Signer as _, SigningKey, VerifyingKey};

use crate::codec::binary::Put;
use crate::codec::json;
use crate::entry::signature::{Hash, hash_for, value_hash};
use crate::entry::{
    Entry, Key, Life, Signature, Signer, Slot, lineage, patch_log, record, signature,
};
use crate::error::{Error, Result};
use crate::time::Instant;

/// What a signature is of, before the root.
const CONTEXT: &[u8] = b"shared-state entries 1";
/// What a private key's file begins with. Nobody takes that for a public key.
const PRIVATE: &str = "private-";

fn parent(left: &Hash, right: &Hash) -> Hash {
    hash_for(b'n', [*left.min(right), *left.max(right)].as_flattened())
}

/// Of all that makes an entry the write that it is. Its age is not.
fn leaf_of(path: &str, key: &str, entry: &Entry, fields: &[u8], value: &Hash) -> Hash {
    let life =
        entry.life.map(|life| Life::new(Instant::default(), Instant::default() + life.ttl()));
    let mut bytes = value.to_vec();
    bytes.text(path);
    let plain = Entry { life, extra: Some(fields.into()), ..entry.clone() };
    record::encode(&mut bytes, key, &plain, false, Instant::default());
    hash_for(b'l', &bytes)
}

/// The hash that stands for an entry of the type at `path`, in a signature and in the policy.
pub fn leaf(path: &str, key: &str, entry: &Entry) -> Hash {
    if let Some(signature) = Signature::of(entry) {
        return leaf_of(path, key, entry, signature.fields, signature.value);
    }
    if !entry.dot.is_derived() {
        let log = patch_log::field(patch_log::body(entry));
        return leaf_of(path, key, entry, &log, &value_hash(&entry.content));
    }
    // Of the lineage of an unsigned entry of format 1, only this is the same on every node.
    let ((run, place), mut dot) = (lineage::dot(key, entry), vec![0]);
    dot.word(run);
    dot.word(place);
    leaf_of(path, key, entry, &dot, &value_hash(&entry.content))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Claim {
    signature: [u8; 64],
    root: Hash,
}

impl Claim {
    /// What the signature of an entry with this `leaf` claims to have signed.
    pub fn of(signature: &Signature<'_>, leaf: Hash) -> Self {
        let root = signature.way.iter().fold(leaf, |below, beside| parent(&below, beside));
        Self { signature: *signature.signature, root }
    }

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

/// The X25519 key that goes with [`Identity::handshake_secret`], for the identity with this public key.
pub fn handshake_key(key: &str) -> Option<[u8; 32]> {
    Some(public_key(key)?.to_montgomery().to_bytes())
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

    /// Reads a key file. The error does not quote the file, which is secret.
    pub fn parse(file: &[u8]) -> Result<Self> {
        let (mut bytes, text) = ([0; 32], json::decode(file).unwrap_or_default());
        let digits = text.trim_ascii().strip_prefix(PRIVATE).unwrap_or_default();
        hex::decode_to_slice(digits, &mut bytes).map_err(|_| {
            Error::input("it is no private key, which is 'private-' and 64 hexadecimal digits")
        })?;
        let secret = SigningKey::from_bytes(&bytes);
        Ok(Self { public: hex::encode(secret.verifying_key().as_bytes()), secret })
    }

    /// The ID of this key in its signatures.
    pub fn signer(&self) -> Signer {
        self.secret.verifying_key().to_bytes().first_chunk().copied().unwrap_or_default()
    }

    /// The same pair as an X25519 secret, with which a handshake proves the identity.
    pub fn handshake_secret(&self) -> [u8; 32] {
        self.secret.to_scalar_bytes()
    }

    /// Signs one write to the type at `path`.
    pub fn sign(&self, path: &str, slots: &mut [(Key, Slot)]) {
        let mut levels = vec![Vec::new()];
        for (key, Slot { entry, .. }) in slots.iter() {
            let value = value_hash(&entry.content);
            levels[0].push(leaf_of(path, key, entry, &signature::signed_fields(entry), &value));
        }
        while let Some(level @ [_, _, ..]) = levels.last().map(Vec::as_slice) {
            let above =
                level.chunks(2).map(|pair| pair.get(1).map_or(pair[0], |it| parent(&pair[0], it)));
            levels.push(above.collect());
        }
        let Some(root) = levels.last().and_then(|top| top.first()) else { return };
        let signature = self.secret.sign(&[CONTEXT, root].concat()).to_bytes();
        for (index, (_, Slot { entry, .. })) in slots.iter_mut().enumerate() {
            let beside =
                |(height, level): (usize, &Vec<Hash>)| level.get(index >> height ^ 1).copied();
            let way: Vec<Hash> = levels.iter().enumerate().filter_map(beside).collect();
            signature::attach(entry, &self.signer(), &signature, &way);
        }
    }
}
