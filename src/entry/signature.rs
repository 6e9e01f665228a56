//! The field of an entry that holds its signature. [`crate::trust`] makes and checks signatures.
//!
//! One signature covers all the entries of a write. It signs the root of a hash tree over them, and each
//! entry carries its path to that root. So a list of 200 vouchers costs as much to check as one voucher.

use blake2::{Blake2s256, Digest};

use super::dots::Signer;
use super::value::Value;
use super::{Content, Entry, patch_log, seen};
use crate::codec::binary::{Put, Reader};

/// The tag of the field. It is the last field of a record.
const TAG: u64 = 3;

pub type Hash = [u8; 16];

/// Hashes `bytes`. The `purpose` byte keeps the hashes of different uses apart.
pub fn hash_for(purpose: u8, bytes: &[u8]) -> Hash {
    let mut hash = Hash::default();
    hash.copy_from_slice(
        &Blake2s256::new_with_prefix([purpose]).chain_update(bytes).finalize()[..16],
    );
    hash
}

pub fn value_hash(content: &Content) -> Hash {
    hash_for(b'v', content.value().map_or("", Value::text).as_bytes())
}

#[derive(Clone, Copy)]
pub struct Signature<'a> {
    /// The entry's other fields.
    pub fields: &'a [u8],
    /// The start of the public key.
    pub signer: &'a Signer,
    pub value: &'a Hash,
    pub signature: &'a [u8; 64],
    pub way: &'a [Hash],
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

    /// The signer that an entry claims. The signature is not checked here.
    pub fn signer_of(entry: &'a Entry) -> Option<&'a Signer> {
        Self::of(entry).map(|signature| signature.signer)
    }

    /// Whether `content` is the exact text that was signed. The order of its members counts.
    pub fn fits(&self, content: &Content) -> bool {
        matches!(content, Content::Withheld(_)) || value_hash(content) == *self.value
    }
}

/// Notes whether a signed entry has been checked. The note is believed only from a node's own files.
pub fn mark(entry: &mut Entry, is_checked: bool) {
    if Signature::of(entry).is_some() {
        let mut extra = entry.extra.as_deref().unwrap_or_default().to_vec();
        extra.pop();
        extra.push(is_checked.into());
        entry.extra = Some(extra.into());
    }
}

/// The fields that stay when this node signs an entry.
pub fn signed_fields(entry: &Entry) -> Vec<u8> {
    [seen::field(entry), &patch_log::field(patch_log::body(entry))].concat()
}

/// Gives an entry the signature that this node has just made. `way` is the path to the tree's root.
pub fn attach(entry: &mut Entry, signer: &Signer, signature: &[u8; 64], way: &[Hash]) {
    let is_checked = [1];
    let body =
        [&signer[..], &value_hash(&entry.content), signature, way.as_flattened(), &is_checked]
            .concat();
    let mut extra = signed_fields(entry);
    extra.number(TAG);
    extra.bytes(&body);
    entry.extra = Some(extra.into());
}

impl Entry {
    /// If this entry came without its value, takes the value of `held`, provided that it is the same.
    pub fn fill_from(&mut self, held: &Self) {
        if self.is_withheld()
            && held.content.hash() == self.content.hash()
            && (!self.respelt || self.dot == held.dot)
            && Signature::of(self).is_none_or(|signature| signature.fits(&held.content))
        {
            self.content = held.content.clone();
        }
    }
}
