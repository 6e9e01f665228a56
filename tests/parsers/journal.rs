//! The files of the store.
//!
//! The first byte of an input chooses the file that the rest replaces, and whether the checksums
//! of its frames are put right first, so that a mutation reaches the records.

use std::path::Path;

use shared_state::internals::codec::binary::hash;
use shared_state::internals::engine::Input;
use shared_state::internals::store;
use shared_state::internals::store::Fs;
use shared_state::internals::store::memory::Memory;
use shared_state::internals::time::Duration;

use super::rig::{Router, START};

const FILES: [&str; 4] = [
    "/etc/shared-state/persistent-data/t.journal",
    "/etc/shared-state/persistent-data/t.meta",
    "/var/shared-state/expiring.journal",
    "/etc/shared-state/persistent-data/t.json",
];
const RESEAL: u8 = 16;

macro_rules! format_1 {
    ($($root:literal $name:literal),*) => {
        [$((
            concat!("/etc/shared-state/persistent-data/", $name),
            include_bytes!(concat!("../node/format-1-9253a3d/", $root, "/etc/shared-state/persistent-data/", $name)),
        )),*]
    };
}

/// Files of format 1, with the records of a purge that one of them still awaits.
const OLD_FILES: [(&str, &[u8]); 10] = format_1!(
    "alice" "notes.journal", "alice" "notes.meta", "alice" "notes.json",
    "cut" "leases.meta", "cut" "leases.json",
    "alice" "_ss-gone.journal", "alice" "_ss-gone.meta", "alice" "_ss-gone.json",
    "alice" "_ss-displaced.meta", "alice" "_ss-displaced.json"
);
const FILE_COUNT: u8 = (FILES.len() + OLD_FILES.len()) as u8;

/// A store with every file of one format, and the path of the file that `mode` chooses.
fn disk(mode: u8) -> (Memory, &'static Path) {
    let (mut disk, index) = (Memory::default(), usize::from(mode % RESEAL % FILE_COUNT));
    if let Some(index) = index.checked_sub(FILES.len()) {
        for (path, content) in OLD_FILES {
            store::replace(&mut disk, Path::new(path), content, true).unwrap();
        }
        return (disk, Path::new(OLD_FILES[index].0));
    }
    let mut node = Router::start(&disk, "alice", "", START);
    node.fill(r#"{"a":{"b":[1,null]},"c":"ñ","gone":1}"#);
    node.engine.close(START).unwrap();
    let mut node = Router::start(&disk, "alice", "", START + Duration::from_millis(5));
    node.fill(r#"{"a":2,"d":0.1,"gone":2}"#);
    node.handle(Input::Tick);
    (disk, Path::new(FILES[index]))
}

fn reseal(mut file: &mut [u8]) {
    let checksum = |bytes: &[u8]| (hash(bytes) as u32).to_be_bytes();
    while let Some((header, rest)) = file.split_first_chunk_mut::<12>() {
        let length = rest.len().min(u32::from_be_bytes(*header.first_chunk().unwrap()) as usize);
        let word = (length as u32).to_be_bytes();
        header.copy_from_slice([word, checksum(&word), checksum(&rest[..length])].as_flattened());
        file = &mut rest[length..];
    }
}

/// Returns whether the store opened without a complaint.
pub fn check(input: &[u8]) -> bool {
    let Some((&mode, content)) = input.split_first() else { return false };
    let ((mut disk, path), mut content) = (disk(mode), content.to_vec());
    if mode & RESEAL != 0 {
        reseal(&mut content);
    }
    store::replace(&mut disk, path, &content, true).unwrap();
    let mut node = Router::start(&disk, "alice", "", START + Duration::from_millis(1000));
    let clean = node.opened_clean;
    node.fill(r#"{"written after the damage":1}"#);
    node.assert_sound();
    clean
}

pub fn samples() -> Vec<Vec<u8>> {
    let mut samples = Vec::new();
    for mode in 0..FILE_COUNT {
        let (mut disk, path) = disk(mode);
        let content = disk.read(path).unwrap();
        let has_frames = path.extension().is_some_and(|it| it != "json");
        samples.extend(has_frames.then(|| [&[mode | RESEAL], &content[..]].concat()));
        samples.push([vec![mode], content].concat());
    }
    samples
}
