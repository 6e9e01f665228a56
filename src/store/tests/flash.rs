//! Multiwriter types on a healthy disk: Lua's file, batching, compaction and the reserve.

use super::*;
use crate::codec::json::Members;

/// Every form of entry that the Lua program leaves.
const FROM_LUA: &str = r#"{
    "plain":{"lastModified":1798195037,"fortune":1,"author":"bob","changes":4,"data":{"a":[]}},
    "wide":{"lastModified":4294967296.0,"data":4294967296.0,"fortune":84019,"changes":0,"author":"b"},
    "cl\u00e9\/":{"fortune":1,"author":"bob","changes":1,"data":"ñ","signature":{"v":7}},
    "bare":{"changes":0,"data":false},
    "dataless":{"author":"bob","fortune":1,"changes":9}}"#;
const LUA_VALUES: &str = r#"{"bare":false,"clé/":"ñ","plain":{"a":[]},"wide":4294967296.0}"#;

/// An entry that has no name, and so goes by its counter.
fn from_lua(changes: u64) -> Entry {
    let text = format!(r#"{{"changes":{changes},"fortune":1,"author":"bob","data":1}}"#);
    shape::read_multiwriter("", &text, true).unwrap()
}

fn in_snapshot(disk: &Memory, key: &str) -> Option<String> {
    let file = String::from_utf8(read(disk, SNAPSHOT)).unwrap();
    Members::parse(&file).unwrap().get(key).map(str::to_owned)
}

#[test]
fn a_lua_file_opens_whole_and_is_not_written_to() {
    let disk = Memory::default();
    put(&disk, SNAPSHOT, FROM_LUA);
    let (written, mut node) = (disk.written(), open(&disk));
    assert_eq!(node.values(&multiwriter()), LUA_VALUES);
    let plain = &node.state.tables.slot(&multiwriter(), "plain").unwrap().entry;
    assert_eq!((plain.changes, &*plain.author, plain.modified), (4, "bob", 1_798_195_037));
    assert_eq!(node.receive("dataless", from_lua(8), 0), Outcome::Known);
    node.close(Tidy::All, 0).unwrap();
    assert_eq!((node.complaints().len(), disk.written()), (0, written));
}

#[test]
fn what_lua_leaves_for_an_empty_type_or_numbered_keys_opens_too() {
    let numbered = r#"[{"changes":0,"fortune":1,"author":"a","data":"x"}]"#;
    for (file, values) in
        [("", "{}"), ("[]", "{}"), ("\u{feff}{}\r\n", "{}"), (numbered, r#"{"1":"x"}"#)]
    {
        let disk = Memory::default();
        put(&disk, SNAPSHOT, file);
        let mut node = open(&disk);
        assert_eq!((node.values(&multiwriter()), node.complaints()), (values.into(), vec![]));
    }
}

#[test]
fn unknown_fields_survive_the_journal_and_a_compaction() {
    let (disk, extra) = (Memory::default(), Some([99, 2, 0xff, 0].into()));
    put(&disk, SNAPSHOT, FROM_LUA);
    let mut node = open(&disk);
    node.receive("later", Entry { extra: extra.clone(), ..entry(0, "1") }, 0);
    for tidy in [false, true] {
        node.save().unwrap();
        tidy.then(|| node.close(Tidy::All, 0).unwrap());
        let again = after_power_cut(&disk);
        assert_eq!(again.state.tables.slot(&multiwriter(), "later").unwrap().entry.extra, extra);
        assert_eq!(again.state.tables.digest(), node.state.tables.digest());
    }
    assert!(in_snapshot(&disk, "clé/").unwrap().ends_with(r#""signature":{"v":7}}"#));
}

#[test]
fn the_snapshot_is_luas_format_and_tombstones_are_kept_beside_it() {
    let (disk, id) = (Memory::default(), multiwriter());
    let mut node = open(&disk);
    node.change(&id, r#"{"kept":{},"removed":1}"#, 0).unwrap();
    node.change(&id, r#"["removed"]"#, 0).unwrap();
    node.close(Tidy::All, 0).unwrap();
    let kept = &node.state.tables.slot(&id, "kept").unwrap().entry;
    let (fortune, version) = (kept.fortune, kept.version("kept"));
    let check = kept.content.hash() & 0xff_ffff;
    let expected = format!(
        r#"{{"kept":{{"lastModified":7,"changes":1,"fortune":{fortune},"author":"alice","data":{{}},"ssVersion":"{version}{check:06x}"}}}}"#
    );
    assert_eq!((read(&disk, SNAPSHOT), read(&disk, JOURNAL)), (expected.into(), vec![]));
    assert_eq!(after_power_cut(&disk).receive("removed", from_lua(1), 0), Outcome::Known);
}

#[test]
fn what_lua_wrote_in_between_wins_over_the_files_that_it_does_not_know() {
    let disk = Memory::default();
    let mut node = open(&disk);
    node.change(&multiwriter(), r#"{"a":1}"#, 0).unwrap();
    node.close(Tidy::All, 0).unwrap();
    put(&disk, SNAPSHOT, r#"{"a":{"changes":2,"fortune":1,"author":"alice","data":2}}"#);
    assert_eq!(open(&disk).values(&multiwriter()), r#"{"a":2}"#);
}

#[test]
fn a_node_still_defends_its_own_write_after_a_reboot() {
    let disk = Memory::default();
    open(&disk).change(&multiwriter(), r#"{"k":"new"}"#, 0).unwrap();
    after_power_cut(&disk).close(Tidy::All, 0).unwrap();
    let mut node = after_power_cut(&disk);
    node.receive("k", Entry { author: "alice".into(), ..entry(5, "\"old\"") }, 0);
    assert_eq!(node.values(&multiwriter()), r#"{"k":"new"}"#);
}

#[test]
fn entries_from_peers_gather_before_they_go_to_flash() {
    let disk = Memory::default();
    let mut node = open(&disk);
    for changes in 0..100 {
        node.receive_edit("k", entry(changes, &changes.to_string()), changes as i64);
        node.tidy(changes as i64);
    }
    assert_eq!((disk.written(), node.store.next_deadline()), (0, Some(at(BATCH))));
    node.tidy(BATCH);
    assert_eq!(after_power_cut(&disk).values(&multiwriter()), r#"{"k":99}"#);
}

#[test]
fn writing_the_value_that_a_peer_has_just_sent_makes_it_durable() {
    let disk = Memory::default();
    let mut node = open(&disk);
    node.change(&multiwriter(), r#"{"own":1}"#, 0).unwrap();
    node.receive_edit("own", entry(3, "2"), 0);
    node.change(&multiwriter(), r#"{"own":2}"#, 0).unwrap();
    assert_eq!(after_power_cut(&disk).values(&multiwriter()), r#"{"own":2}"#);
}

#[test]
fn the_snapshot_catches_up_an_hour_after_the_last_change_and_then_the_flash_rests() {
    let disk = Memory::default();
    put(&disk, SNAPSHOT, FROM_LUA);
    let mut node = open(&disk);
    node.change(&multiwriter(), r#"{"k":1}"#, 0).unwrap();
    node.change(&multiwriter(), r#"{"k":2}"#, 1000).unwrap();
    node.tidy(QUIET);
    assert_eq!(in_snapshot(&disk, "k"), None);
    node.tidy(QUIET + 1000);
    assert!(in_snapshot(&disk, "k").is_some());
    assert_eq!(node.store.next_deadline(), None);
}

#[test]
fn a_journal_that_outgrows_its_snapshot_is_compacted() {
    let disk = Memory::default();
    let mut node = open(&disk);
    for round in 0..1000 {
        node.change(&multiwriter(), &format!(r#"{{"k":{round}}}"#), round).unwrap();
        node.tidy(round);
        assert!(disk.used() < 5000 + BALLAST);
    }
    assert_eq!(after_power_cut(&disk).values(&multiwriter()), r#"{"k":999}"#);
}

#[test]
fn one_change_writes_two_bytes_more_with_10_000_entries_than_with_100() {
    let cost = |entries: usize| {
        let disk = Memory::default();
        let mut node = open(&disk);
        let members: Vec<String> = (0..entries).map(|key| format!(r#""{key}":1"#)).collect();
        node.change(&multiwriter(), &format!("{{{}}}", members.join(",")), 0).unwrap();
        node.tidy(0);
        let before = disk.written();
        node.change(&multiwriter(), r#"{"0":2}"#, 0).unwrap();
        node.tidy(0);
        disk.written() - before
    };
    // Its name and that of its ending count the writes of their run, which takes one more byte each.
    assert_eq!(cost(10_000), cost(100) + 2);
}

#[test]
fn peers_entries_stay_in_ram_rather_than_take_the_last_64_kib() {
    let disk = Memory::default();
    disk.set_capacity(Some(RESERVE + 1000));
    let mut node = open(&disk);
    node.receive("peer", entry(0, &format!("\"{}\"", "x".repeat(2000))), 0);
    node.tidy(BATCH);
    assert!(node.complaints()[0].contains("held in RAM only"));
    assert!(disk.used() == 0 && node.values(&multiwriter()).contains("peer"));
    node.change(&multiwriter(), &format!(r#"{{"own":"{}"}}"#, "x".repeat(2000)), BATCH).unwrap();
    disk.set_capacity(None);
    node.tidy(BATCH + RETRY);
    assert_eq!(after_power_cut(&disk).state.tables.digest(), node.state.tables.digest());
}

#[test]
fn a_write_that_cannot_fit_does_not_touch_the_flash() {
    let disk = Memory::default();
    disk.set_capacity(Some(4000));
    let mut node = open(&disk);
    let large = format!(r#"{{"large":"{}"}}"#, "x".repeat(4000));
    assert!(node.change(&multiwriter(), &large, 0).unwrap_err().message.contains("No space left"));
    assert_eq!(disk.written(), 0);
    node.change(&multiwriter(), r#"{"small":1}"#, 0).unwrap();
}

#[test]
fn a_flood_from_peers_goes_to_flash_in_pieces_and_whole() {
    let (disk, value) = (Memory::default(), format!("\"{}\"", "x".repeat(10_000)));
    let mut node = open(&disk);
    (0..100).for_each(|key| _ = node.receive(&key.to_string(), entry(0, &value), 0));
    let job = node.store.flash.upkeep(&node.state, at(BATCH));
    node.store.run(job, at(BATCH)).unwrap();
    assert!((200_000..300_000).contains(&read(&disk, JOURNAL).len()));
    node.tidy(BATCH);
    assert_eq!(after_power_cut(&disk).values(&multiwriter()), node.values(&multiwriter()));
}
