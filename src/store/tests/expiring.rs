//! Expiring types across a restart, a reboot and a swapped folder.

use super::*;

const EXPIRING: &str = "/var/shared-state/expiring.journal";
const LUA_COPY: &str = "/var/shared-state/data/t.json";

/// A disk where `{"k":1}` was written at 0, and the daemon stopped at `stop`.
fn written(stop: i64) -> Memory {
    let disk = Memory::default();
    let mut node = open(&disk);
    node.change(&expiring(), r#"{"k":1}"#, 0).unwrap();
    node.tidy(0);
    node.close(Tidy::All, stop).unwrap();
    disk
}

fn life(node: &Node) -> (Visibility, i64) {
    let slot = node.state.tables.slot(&expiring(), "k").unwrap();
    (slot.visibility, slot.entry.life.unwrap().deadline.millis())
}

#[test]
fn a_restart_keeps_an_entry_with_its_deadline_and_nothing_goes_to_flash() {
    let disk = written(1000);
    assert_eq!(life(&open_in_boot(&disk, 1, 50_000)), (Visibility::Live, TTL));
    assert!(disk.clone().list(Path::new(SNAPSHOT).parent().unwrap()).unwrap().is_empty());
}

#[test]
fn an_entry_that_expired_while_the_daemon_was_down_stays_gone() {
    let mut node = open_in_boot(&written(1000), 1, TTL);
    let late = Entry { life: Some(Life::new(at(500), at(TTL + 500))), ..entry(0, "1") };
    assert_eq!(node.receive("k", late, TTL), Outcome::Beaten);
    assert_eq!(node.values(&expiring()), "{}");
}

#[test]
fn an_entry_from_an_earlier_boot_is_shown_for_the_time_it_had_left_and_never_offered() {
    let mut node = open_in_boot(&written(TTL - 9000), 2, 100);
    assert_eq!((node.values(&expiring()), node.state.tables.digest()), (r#"{"k":1}"#.into(), 0));
    assert_eq!(life(&node), (Visibility::Leftover, 9100));
    assert_eq!(crate::upstream::lua::offer(&node.state, &expiring(), &[], at(100)), "[]");
    expiry::expire(&mut node.state.tables, at(9100));
    assert_eq!(node.state.tables.all().count(), 0);
}

#[test]
fn a_journal_from_later_than_now_is_of_an_earlier_boot_whatever_its_number() {
    assert_eq!(life(&open_in_boot(&written(TTL - 9000), 1, 100)), (Visibility::Leftover, 9100));
}

#[test]
fn an_entry_from_an_earlier_boot_yields_to_any_version() {
    let mut node = open_in_boot(&written(0), 2, 0);
    let lowest = Entry { life: Some(Life::new(at(-5000), at(1000))), ..entry(0, "2") };
    assert_eq!(node.receive("k", lowest, 0), Outcome::Taken);
    assert_eq!(life(&node), (Visibility::Live, 1000));
}

#[test]
fn restarts_and_reboots_neither_renew_nor_promote_an_entry_from_an_earlier_boot() {
    let disk = written(TTL - 9000);
    open_in_boot(&disk, 2, 0).close(Tidy::All, 1000).unwrap();
    let mut node = open_in_boot(&disk, 2, 2000);
    assert_eq!(life(&node), (Visibility::Leftover, 9000));
    node.close(Tidy::All, 5000).unwrap();
    assert_eq!(life(&open_in_boot(&disk, 3, 0)), (Visibility::Leftover, 4000));
}

#[test]
fn what_the_lua_program_left_is_of_unknown_age_too() {
    let disk = Memory::default();
    put(&disk, LUA_COPY, r#"{"k":{"bleachTTL":3,"author":"bob","data":1},"bad":5}"#);
    let node = open(&disk);
    assert_eq!(node.values(&expiring()), r#"{"k":1}"#);
    assert_eq!(life(&node), (Visibility::Leftover, 360_000));
}

#[test]
fn the_copy_in_luas_format_is_at_most_a_minute_behind_in_its_values_and_ten_in_its_ttls() {
    let disk = Memory::default();
    let mut node = open(&disk);
    let (mut shown, mut values) = (Vec::new(), Vec::new());
    for now in (0..5 * TTL).step_by(1000) {
        if now % 30_000 == 0 && now < 3 * TTL {
            let value = u8::from(now > TTL / 2);
            node.change(&expiring(), &format!(r#"{{"k":{value}}}"#), now).unwrap();
        }
        node.advance(at(now));
        node.tidy(now);
        let without_ttl = |text: &str| text.split_once(',').map(|(_, rest)| rest.to_owned());
        shown.push(Shape::Lua.render(node.state.tables.get(&expiring()), at(now)));
        values.push(without_ttl(&shown[shown.len() - 1]));
        let copy = disk.clone().read(Path::new(LUA_COPY)).unwrap_or(b"[]".into());
        let copy = String::from_utf8(copy).unwrap();
        let is_recent = values.iter().rev().take(61).any(|value| *value == without_ttl(&copy));
        let counts_down = shown.iter().rev().take(661).any(|text| *text == copy);
        assert!(now < BATCH || (is_recent && counts_down), "at {now}");
    }
    assert!(disk.clone().read(Path::new(LUA_COPY)).is_err(), "an empty type leaves no file");
    assert_eq!(node.store.next_deadline(), None);
}

#[test]
fn refreshes_do_not_make_the_journal_grow_without_end() {
    let disk = Memory::default();
    let mut node = open(&disk);
    for now in 0..3000 {
        node.change(&expiring(), r#"{"k":1}"#, now).unwrap();
        node.tidy(now);
    }
    assert!(read(&disk, EXPIRING).len() < 40_000);
    assert_eq!(life(&open_in_boot(&disk, 1, 3000)), (Visibility::Live, 2999 + TTL));
}

#[test]
fn a_folder_that_is_swapped_in_adds_its_entries_and_gets_those_in_ram() {
    let (stick, disk) = (written(0), Memory::default());
    let mut node = open_in_boot(&disk, 2, 0);
    node.change(&expiring(), r#"{"before the swap":2}"#, 0).unwrap();
    node.tidy(0);
    put(&disk, EXPIRING, read(&stick, EXPIRING));
    node.store.follow_folder(&mut node.state, at(10));
    node.propagate(at(10));
    node.tidy(10);
    for node in [node, open_in_boot(&disk, 2, 20)] {
        assert_eq!(node.values(&expiring()), r#"{"before the swap":2,"k":1}"#);
        assert_eq!(life(&node).0, Visibility::Leftover);
    }
}

#[test]
fn a_full_folder_is_reported_and_caught_up_once_there_is_room() {
    let disk = Memory::default();
    disk.set_capacity(Some(10));
    let mut node = open(&disk);
    node.change(&expiring(), r#"{"k":1}"#, 0).unwrap();
    node.tidy(0);
    assert!(node.complaints()[0].contains("will not survive a restart"));
    disk.set_capacity(None);
    node.tidy(BATCH);
    assert_eq!(life(&open_in_boot(&disk, 1, BATCH)), (Visibility::Live, TTL));
}

#[test]
fn refreshes_leave_the_copy_alone_until_the_store_is_closed() {
    let disk = Memory::default();
    let mut node = open(&disk);
    node.change(&expiring(), r#"{"k":1}"#, 0).unwrap();
    node.tidy(BATCH);
    put(&disk, LUA_COPY, "untouched");
    for now in (10_000..TTL).step_by(10_000) {
        node.change(&expiring(), r#"{"k":1}"#, now).unwrap();
        node.tidy(now);
    }
    assert_eq!(read(&disk, LUA_COPY), b"untouched");
    node.close(Tidy::Small, TTL).unwrap();
    assert_eq!(read(&disk, LUA_COPY), br#"{"k":{"bleachTTL":5,"author":"alice","data":1}}"#);
}

/// A node with two writes of its own among 5,000 of bob's, one of which has replaced one of those.
fn in_a_large_mesh(disk: &Memory) -> Node {
    let mut node = open(disk);
    node.store.rely_on_peers();
    node.state.room.registered.push(expiring());
    let unregistered = TypeId::new(Kind::Expiring, "u").unwrap();
    node.change(&unregistered, r#"{"k":1}"#, 0).unwrap();
    node.change(&expiring(), r#"{"own":1,"replaced":1}"#, 0).unwrap();
    let bobs = || Entry { life: Some(Life::new(at(5000), at(TTL))), ..entry(9, "2") };
    (0..5000).for_each(|key| _ = node.receive(&key.to_string(), bobs(), 5000));
    node.tidy(5000);
    assert_eq!(node.receive("replaced", bobs(), 6000), Outcome::Taken);
    node.tidy(6000);
    node
}

#[test]
fn a_large_mesh_leaves_out_of_var_what_peers_and_dump_can_give() {
    let disk = Memory::default();
    let node = in_a_large_mesh(&disk);
    assert_eq!(node.state.tables.get(&expiring()).unwrap().value_count(), 5002);
    assert!(disk.used() < 1000, "{} bytes", disk.used());
    assert!(!read(&disk, "/var/shared-state/data/u.json").is_empty());
    let crashed = open_in_boot(&disk, 1, 7000);
    assert_eq!(crashed.values(&expiring()), r#"{"own":1,"replaced":2}"#);
}

#[test]
fn a_clean_stop_in_a_large_mesh_keeps_every_entry_and_writes_every_copy() {
    let disk = Memory::default();
    let mut node = in_a_large_mesh(&disk);
    node.close(Tidy::All, 7000).unwrap();
    assert_eq!(open_in_boot(&disk, 1, 8000).state.tables.digest(), node.state.tables.digest());
    assert_eq!(
        read(&disk, LUA_COPY),
        Shape::Lua.render(node.state.tables.get(&expiring()), at(7000)).as_bytes()
    );
}

#[test]
fn a_report_in_a_large_mesh_adds_nothing_to_var() {
    let disk = Memory::default();
    let mut node = in_a_large_mesh(&disk);
    node.store.close_expiring(&mut node.state, None, at(7000)).unwrap();
    assert!(disk.used() < 1000, "{} bytes", disk.used());
}
