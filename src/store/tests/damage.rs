//! Damaged files are reported and set aside, and what can be read of them is kept.

use super::*;
use crate::codec::binary::hash;

/// The content of each file that was set aside.
fn set_aside(disk: &Memory) -> Vec<Vec<u8>> {
    let folder = Path::new(SNAPSHOT).parent().unwrap();
    let names = disk.clone().list(folder).unwrap();
    let aside = names.iter().filter(|name| name.contains(".damaged-"));
    aside.map(|name| disk.clone().read(&folder.join(name)).unwrap()).collect()
}

/// A journal of three transactions of one length, for the keys `a`, `b` and `c`.
fn journal() -> Vec<u8> {
    let disk = Memory::default();
    let mut node = open(&disk);
    for key in ["a", "b", "c"] {
        node.change(&multiwriter(), &format!(r#"{{"{key}":"{}"}}"#, "x".repeat(60)), 0).unwrap();
    }
    read(&disk, JOURNAL)
}

fn keys(node: &Node) -> String {
    node.state
        .tables
        .get(&multiwriter())
        .iter()
        .flat_map(|t| t.slots())
        .map(|(key, _)| &**key)
        .collect()
}

#[test]
fn a_damaged_snapshot_is_set_aside_and_its_readable_entries_are_kept() {
    let good = r#""a":{"changes":0,"fortune":1,"author":"bob","data":1}"#;
    for (file, kept) in [
        (format!("{{{good}").into_bytes(), "a"),
        (vec![0; 500], ""),
        (format!(r#"{{"b":{{"data":2}},{good}}}"#).into_bytes(), "a"),
        ([format!("{{{good},").as_bytes(), b"\"\xf1\":3}"].concat(), "a"),
    ] {
        let disk = Memory::default();
        put(&disk, SNAPSHOT, &file);
        let mut node = open(&disk);
        assert!(node.complaints()[0].starts_with(&format!("{SNAPSHOT} is damaged")));
        assert_eq!((keys(&node), read(&disk, SNAPSHOT)), (kept.into(), file.clone()));
        node.receive("z", entry(0, "1"), 0);
        node.tidy(0);
        let mut node = after_power_cut(&disk);
        assert_eq!((set_aside(&disk), node.complaints()), (vec![file], vec![]));
        assert_eq!(keys(&node), format!("{kept}z"));
    }
}

#[test]
fn a_damaged_file_is_not_replaced_while_there_is_no_room_to_keep_it() {
    let (disk, file) = (Memory::default(), "x".repeat(5000));
    put(&disk, SNAPSHOT, &file);
    disk.set_capacity(Some(6000));
    assert!(open(&disk).close(Tidy::Forced, 0).is_err());
    assert_eq!((read(&disk, SNAPSHOT), disk.used()), (file.into(), 5000));
}

#[test]
fn a_flipped_bit_anywhere_in_a_journal_costs_at_most_its_record() {
    let intact = journal();
    for position in 0..intact.len() {
        let (disk, mut file) = (Memory::default(), intact.clone());
        file[position] ^= 1 << (position % 8);
        put(&disk, JOURNAL, &file);
        let mut node = open(&disk);
        let (kept, others) = (keys(&node), ["bc", "ac", "ab"][position * 3 / file.len()]);
        assert!(kept == others || kept == "abc", "byte {position}: {kept}");
        let value = format!(r#""{}""#, "x".repeat(60));
        assert_eq!(node.values(&multiwriter()).matches(&value).count(), kept.len());
        assert_eq!(node.complaints().len(), 1);
        node.tidy(0);
        assert_eq!(set_aside(&disk), [file]);
    }
}

#[test]
fn an_unfinished_last_frame_is_no_damage_and_the_next_write_replaces_it() {
    let intact = journal();
    let transaction = intact.len() / 3;
    let zeros = [&intact[..2 * transaction], &[0; 4096]].concat();
    for file in
        (2 * transaction..3 * transaction).map(|length| &intact[..length]).chain([&zeros[..]])
    {
        let disk = Memory::default();
        put(&disk, JOURNAL, file);
        open(&disk).change(&multiwriter(), r#"{"d":1}"#, 0).unwrap();
        let mut node = after_power_cut(&disk);
        assert_eq!((keys(&node), node.complaints()), ("abd".into(), vec![]));
    }
}

#[test]
fn a_last_write_whose_length_landed_without_its_last_sector_is_no_damage_and_gone_whole() {
    let write = |node: &mut Node, keys: &[&str], bytes: usize| {
        let members = keys.iter().map(|key| format!(r#""{key}":"{}""#, "x".repeat(bytes)));
        let text = format!("{{{}}}", members.collect::<Vec<_>>().join(","));
        node.change(&multiwriter(), &text, 0).unwrap();
    };
    let mut cuts = 0;
    // The sector's end falls on each byte of the second write in turn, its header included.
    for padding in 0..512 {
        let disk = Memory::default();
        let mut node = open(&disk);
        write(&mut node, &["a"], padding);
        let first = read(&disk, JOURNAL).len();
        write(&mut node, &["b", "c"], 10);
        let mut file = read(&disk, JOURNAL);
        if first > 512 || file.iter().skip(512).all(|byte| *byte == 0) {
            continue;
        }
        file[512..].fill(0);
        cuts += 1;
        let disk = Memory::default();
        put(&disk, JOURNAL, &file);
        let mut node = open(&disk);
        assert_eq!((keys(&node), node.complaints()), ("a".into(), vec![]), "{padding}");
        write(&mut node, &["d"], 1);
        let mut node = after_power_cut(&disk);
        assert_eq!((keys(&node), node.complaints()), ("ad".into(), vec![]), "{padding}");
    }
    assert!(cuts > 100, "{cuts}");
}

#[test]
fn a_write_to_a_journal_that_is_both_damaged_and_unfinished_is_durable() {
    let mut damaged = journal();
    let transaction = damaged.len() / 3;
    damaged[20] ^= 1;
    for length in 2 * transaction..3 * transaction {
        let disk = Memory::default();
        put(&disk, JOURNAL, &damaged[..length]);
        open(&disk).change(&multiwriter(), r#"{"d":1}"#, 0).unwrap();
        assert_eq!(keys(&after_power_cut(&disk)), "bd", "cut at {length}");
    }
}

#[test]
fn a_write_does_not_put_off_the_repair_of_a_damaged_file() {
    let disk = Memory::default();
    put(&disk, SNAPSHOT, "{");
    let mut node = open(&disk);
    node.change(&multiwriter(), r#"{"a":1}"#, 0).unwrap();
    node.tidy(0);
    assert_eq!(set_aside(&disk), [b"{"]);
}

#[test]
fn a_damaged_meta_file_costs_no_value() {
    let disk = Memory::default();
    put(&disk, JOURNAL, journal());
    open(&disk).close(Tidy::All, 0).unwrap();
    put(&disk, META, "not what was written here");
    let mut node = open(&disk);
    assert_eq!((keys(&node), node.complaints().len()), ("abc".into(), 1));
}

#[test]
fn a_frame_of_a_later_release_is_named_as_such_and_kept() {
    let (disk, checksum) = (Memory::default(), |b: &[u8]| (hash(b) as u32).to_be_bytes());
    let length = 1_u32.to_be_bytes();
    let file =
        [[length, checksum(&length), checksum(&[99])].as_flattened(), &[99], &journal()].concat();
    put(&disk, JOURNAL, &file);
    let mut node = open(&disk);
    assert!(node.complaints()[0].contains("written by a later release"));
    node.tidy(0);
    assert_eq!((keys(&node), set_aside(&disk)), ("abc".into(), vec![file]));
}
