//! Finds unfinished work in a JFFS2 of either byte order. The layouts are `jffs2_raw_dirent` and
//! `jffs2_raw_inode` of Linux's `linux/jffs2.h`.

use std::collections::{BTreeMap, BTreeSet};

const DIRENT: u32 = 0xe001_1985;
const INODE: u32 = 0xe002_1985;
/// A directory entry's length up to its name. All that is read of an inode's node lies within it too.
const HEADER: usize = 40;
/// The guest's page size.
const PAGE: u32 = 4096;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Unfinished {
    /// The inodes of the `*.tmp` files, which exist only during a compaction.
    pub temporary: BTreeSet<u32>,
    /// The inode and size of each file that ends with a full page. JFFS2 stores a write page by
    /// page, each with the size so far, so a half-written file ends there. A whole one seldom does.
    pub half_written: BTreeSet<(u32, u32)>,
}

impl Unfinished {
    pub fn find(content: &[u8]) -> Self {
        // Erase blocks are used in any order, so the highest version counts.
        let (mut entries, mut sizes) = (BTreeMap::new(), BTreeMap::new());
        for start in (0..content.len()).step_by(4) {
            let Some((header, rest)) = content[start..].split_at_checked(HEADER) else { break };
            // A node begins with two 16-bit words: the magic number, and its kind.
            let is_big = header[..2] == [0x19, 0x85];
            let read = if is_big { u32::from_be_bytes } else { u32::from_le_bytes };
            let word = |at: usize| read([0, 1, 2, 3].map(|byte| header[at + byte]));
            let (latest, said) = match word(0).rotate_left(if is_big { 16 } else { 0 }) {
                DIRENT => {
                    let Some(name) = rest.get(..header[28].into()) else { continue };
                    (entries.entry((word(12), name)).or_default(), word(20))
                }
                INODE => (sizes.entry(word(12)).or_default(), word(28)),
                _ => continue,
            };
            *latest = (word(16), said).max(*latest);
        }
        let mut found = Self::default();
        // An entry with no inode records a removal.
        for ((_, name), (_, inode)) in entries.into_iter().filter(|(_, (_, inode))| *inode != 0) {
            let size = sizes.get(&inode).map_or(0, |(_, size)| *size);
            found.temporary.extend(name.ends_with(b".tmp").then_some(inode));
            found.half_written.extend((size > 0 && size % PAGE == 0).then_some((inode, size)));
        }
        found
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn entry(name: &str, version: u32, inode: u32) -> Vec<u8> {
        let words = [DIRENT, 0, 0, 1, version, inode, 0, name.len() as u32, 0, 0];
        let mut entry = [&words.map(u32::to_le_bytes).concat(), name.as_bytes()].concat();
        entry.resize(entry.len().next_multiple_of(4), 0xff);
        entry
    }

    pub fn data(inode: u32, version: u32, size: u32) -> Vec<u8> {
        let mut node = [INODE, 0, 0, inode, version, 0, 0, size].map(u32::to_le_bytes).concat();
        node.resize(68, 0);
        node
    }

    #[test]
    fn a_temporary_file_counts_until_it_is_renamed() {
        let begun = [entry("a.json", 1, 7), entry("a.json.tmp", 2, 8)].concat();
        assert_eq!(Unfinished::find(&begun).temporary, BTreeSet::from([8]));
        let renamed = [entry("a.json", 3, 8), entry("a.json.tmp", 4, 0), begun].concat();
        assert_eq!(Unfinished::find(&renamed), Unfinished::default());
    }

    #[test]
    fn a_file_is_half_written_from_its_first_page_until_its_last() {
        let created = [entry("notes", 1, 7), data(7, 1, 0)].concat();
        assert_eq!(Unfinished::find(&created), Unfinished::default());
        let begun = [created, data(7, 2, 4096)].concat();
        assert_eq!(Unfinished::find(&begun).half_written, BTreeSet::from([(7, 4096)]));
        let ended = [data(7, 3, 6000), begun].concat();
        assert_eq!(Unfinished::find(&ended), Unfinished::default());
    }

    #[test]
    fn the_remains_of_a_removed_file_are_not_half_written() {
        let removed = [entry("notes", 1, 7), data(7, 2, 4096), entry("notes", 2, 0)].concat();
        assert_eq!(Unfinished::find(&removed), Unfinished::default());
    }

    #[test]
    fn a_torn_entry_is_no_file() {
        let whole = entry("ab.json.tmp", 1, 7);
        for length in 0..whole.len() - 1 {
            assert_eq!(Unfinished::find(&whole[..length]), Unfinished::default());
        }
    }
}
