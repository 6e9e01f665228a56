//! The ID by which a node is listed, whatever it is called.
//!
//! It is a hash of one of the machine's MAC addresses, so a reflashed router gets its old ID again. It is stored,
//! so that a new interface does not change it. A stored ID that fits none of the addresses came with a copied store.

use std::path::PathBuf;

use crate::codec::binary::{hash, hash_with};
use crate::entry::Key;
use crate::machine::{Hardware, Machine};
use crate::paths;
use crate::paths::Root;
use crate::store::{Fs, replace};

/// What the key of a native node's row begins with, before its ID. Other rows have a hostname or an address.
pub const PREFIX: char = '=';
/// The digits at the end of an ID that follow from the node's root alone.
const ROOT_DIGITS: usize = 4;

/// The ID of the node below `root` on a machine with this address, as the key of its row.
pub fn derive(address: &str, root: &Root) -> Key {
    let root = hash(root.0.as_os_str().as_encoded_bytes());
    let id = hash_with(root, 0, address.as_bytes()) << 16 | root & 0xffff;
    format!("{PREFIX}{}", hex::encode(id.to_be_bytes())).into()
}

fn path(root: &Root) -> PathBuf {
    root.join(paths::PERSISTENT).join(".node")
}

pub struct Choice {
    pub id: Key,
    /// What the store says, or nothing.
    pub stored: String,
    /// Whether `stored` may be this machine's too, since its addresses can change at a boot.
    pub replaces_stored: bool,
}

pub fn choose(machine: &dyn Machine, fs: &mut dyn Fs, root: &Root) -> Choice {
    let stored = String::from_utf8(fs.read(&path(root)).unwrap_or_default()).unwrap_or_default();
    let Hardware { addresses, is_lasting } = machine.hardware();
    let mut id = derive(addresses.first().map_or("", String::as_str), root);
    if addresses.iter().any(|address| *derive(address, root) == *stored) {
        id = stored.as_str().into();
    }
    let replaces_stored = !is_lasting && stored.ends_with(&id[id.len() - ROOT_DIGITS..]);
    Choice { id, stored, replaces_stored }
}

/// A failure is ignored, since the same addresses give the same ID again.
pub fn store(id: &str, fs: &mut dyn Fs, root: &Root) {
    let _ = replace(fs, &path(root), id.as_bytes(), true);
}
