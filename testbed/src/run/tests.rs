//! Each check against a history that breaks it, and against the nearest one that does not.

use super::checks::{Parts, disagreement, violations};
use super::history::{History, Written};
use crate::backend::Lost;
use crate::check::Check;
use crate::data::{Ack, Held, Millis, Type};
use crate::scenario::topology::{Members, Plan};
use crate::scenario::{File, Scenario};

const A: usize = 0;
const B: usize = 1;

/// The history of one key on two nodes.
struct Story {
    history: History,
    scenario: Scenario,
    of: Type,
    now: Millis,
}

impl Story {
    fn new(expiring: bool) -> Self {
        let file = File::new(Plan { line: Some(Members::Count(2)), ..Plan::default() });
        let (scenario, of) =
            (Scenario::from_file(file, "story"), Type { expiring, name: "t".into() });
        Self { history: History::new(2), scenario: scenario.unwrap(), of, now: 0 }
    }

    fn at(mut self, seconds: Millis) -> Self {
        self.now = seconds * 1000;
        self
    }

    fn tries(mut self, node: usize, value: Option<&str>, ack: Ack) -> Self {
        let write = Written {
            drops: false,
            serial: 0,
            node,
            life: self.history.lives[node],
            value: value.map(Into::into),
            damaged: None,
            saw: None,
            ttl: self.of.expiring.then_some(100_000),
            started: self.now,
            ended: self.now,
            ack,
            foreign: false,
        };
        self.history.wrote(&self.of, "k", write, true);
        self
    }

    fn writes(self, node: usize, value: Option<&str>) -> Self {
        self.tries(node, value, Ack::Done).shows(node, value)
    }

    fn shows(mut self, node: usize, value: Option<&str>) -> Self {
        let held = value.map(|value| ("k".into(), Held { value: value.into(), author: "".into() }));
        self.history.saw(node, &self.of, held.into_iter().collect(), [self.now; 2], false);
        self
    }

    fn all_show(self, value: Option<&str>) -> Self {
        self.shows(A, value).shows(B, value)
    }

    fn lists(mut self, value: &str) -> Self {
        let (name, key) = (self.of.name.clone(), Some("k".into()));
        self.history.fates.lost.extend([Lost { name, key, value: Some(value.into()) }]);
        self
    }

    fn reboots(mut self, node: usize, wiped: bool) -> Self {
        self.history.lost_power(node, self.now - 2000);
        if wiped {
            self.history.lost_flash(node);
        }
        self
    }

    fn broken(self) -> Vec<Check> {
        let parts =
            Parts { all: vec![vec![A, B]], native: vec![vec![A, B]], current: vec![vec![A, B]] };
        let (history, scenario) = (&self.history, &self.scenario);
        let found =
            violations(history, scenario, &parts, self.now).into_iter().map(|found| found.0);
        let apart = disagreement(history, scenario, &parts).map(|_| Check::Agreement);
        Vec::from_iter(std::collections::BTreeSet::from_iter(found.chain(apart)))
    }
}

#[test]
fn either_rival_may_win_but_one_must() {
    let rivals = || Story::new(false).writes(A, Some("1")).writes(B, Some("2"));
    assert_eq!(rivals().all_show(Some("1")).lists("2").broken(), []);
    assert_eq!(rivals().all_show(Some("2")).lists("1").broken(), []);
    assert_eq!(rivals().lists("1").lists("2").broken(), [Check::Agreement]);
}

#[test]
fn the_rival_that_loses_is_listed() {
    let won = || Story::new(false).writes(A, Some("1")).writes(B, Some("2")).all_show(Some("1"));
    assert_eq!(won().broken(), [Check::Conflicts]);
    assert_eq!(won().lists("1").broken(), [Check::Conflicts]);
}

#[test]
fn a_write_loses_to_nothing_that_its_writer_saw() {
    let story = Story::new(false).writes(A, Some("1")).shows(B, Some("1")).writes(B, Some("2"));
    assert_eq!(story.all_show(Some("1")).broken(), [Check::Lost]);
}

#[test]
fn a_power_cut_may_take_an_interrupted_write_but_not_an_acknowledged_one() {
    let cut = |ack| {
        let story = Story::new(false).writes(A, Some("1")).tries(A, Some("2"), ack);
        story.reboots(A, false).all_show(Some("1")).broken()
    };
    assert_eq!(cut(Ack::Unknown), []);
    assert_eq!(cut(Ack::Done), [Check::Lost]);
}

#[test]
fn a_refused_write_is_never_shown() {
    let story = Story::new(false).tries(A, Some("1"), Ack::Refused("full".into()));
    assert_eq!(story.all_show(Some("1")).broken(), [Check::Exact]);
}

#[test]
fn a_node_goes_back_to_an_older_value_only_by_losing_power() {
    let second = || Story::new(false).writes(A, Some("1")).writes(A, Some("2")).shows(B, Some("2"));
    let relapse = |story: Story| story.shows(B, Some("1")).shows(B, Some("2")).broken();
    assert_eq!(relapse(second()), [Check::Backwards]);
    assert_eq!(relapse(second().reboots(B, false)), []);
}

#[test]
fn a_removed_value_stays_gone() {
    let removed = || Story::new(false).writes(A, Some("1")).shows(B, Some("1")).writes(B, None);
    assert_eq!(removed().all_show(None).broken(), []);
    assert_eq!(removed().all_show(Some("1")).broken(), [Check::Resurrected]);
}

#[test]
fn a_reflashed_nodes_new_value_beats_its_old_one() {
    let story = Story::new(false).writes(A, Some("1")).reboots(A, true).writes(A, Some("2"));
    assert_eq!(story.all_show(Some("1")).broken(), [Check::Lost]);
}

#[test]
fn the_later_expiring_write_wins_even_unseen() {
    let moved = || Story::new(true).writes(A, Some("1")).at(30).writes(B, Some("2"));
    assert_eq!(moved().all_show(Some("2")).broken(), []);
    assert_eq!(moved().all_show(Some("1")).broken(), [Check::Lost]);
}

#[test]
fn an_entry_ends_neither_early_nor_late_and_does_not_return() {
    let written = || Story::new(true).writes(A, Some("1")).shows(B, Some("1"));
    assert_eq!(written().at(101).all_show(None).broken(), []);
    assert_eq!(written().at(90).all_show(None).broken(), [Check::Expiry]);
    assert_eq!(written().at(110).all_show(Some("1")).broken(), [Check::Expiry]);
    let back = written().at(100).all_show(None).at(101).all_show(Some("1"));
    assert_eq!(back.broken(), [Check::Resurrected]);
}

#[test]
fn a_power_cut_takes_only_what_a_peer_sent_in_the_last_moments() {
    let cut_at = |seconds| {
        let story = Story::new(false).writes(A, Some("1")).writes(A, Some("2")).shows(B, Some("2"));
        story.at(seconds).reboots(B, false).shows(B, Some("1")).shows(B, Some("2")).broken()
    };
    assert_eq!(cut_at(1), []);
    assert_eq!(cut_at(3), [Check::Backwards]);
}

#[test]
fn a_restored_node_may_show_its_old_value_and_its_peer_may_not() {
    let second = || Story::new(false).writes(A, Some("1")).writes(A, Some("2")).shows(B, Some("2"));
    let restored = || second().reboots(A, true).shows(A, Some("1"));
    assert_eq!(restored().all_show(Some("2")).broken(), []);
    assert_eq!(restored().all_show(Some("1")).broken(), [Check::Backwards]);
}

#[test]
fn a_removal_counts_unless_its_node_lacked_the_key_and_said_so() {
    let unseen = |ack| Story::new(false).writes(A, Some("1")).tries(B, None, ack).all_show(None);
    assert_eq!(unseen(Ack::Done).lists("1").broken(), []);
    assert_eq!(unseen(Ack::Absent).broken(), [Check::Lost]);
    let seen = Story::new(false).writes(A, Some("1")).shows(B, Some("1"));
    assert_eq!(seen.tries(B, None, Ack::Absent).all_show(Some("1")).broken(), [Check::Resurrected]);
}

#[test]
fn an_expiring_write_loses_to_nothing_that_its_writer_saw_on_another_node() {
    let story = Story::new(true).writes(A, Some("1")).shows(B, Some("1")).writes(B, Some("2"));
    assert_eq!(story.all_show(Some("1")).broken(), [Check::Lost]);
}

#[test]
fn damage_excuses_an_old_value_only_if_it_took_the_lineage_and_the_counter_may_have_risen() {
    let after = |files: &[&str]| {
        let mut story = Story::new(false).writes(A, Some("1")).shows(B, Some("1")).writes(B, None);
        files.iter().for_each(|file| story.history.damage(A, file));
        story.reboots(A, true).all_show(Some("1")).broken()
    };
    assert_eq!(after(&["t.meta"]), [Check::Resurrected]);
    assert_eq!(after(&["t.json", "t.journal"]), [Check::Resurrected]);
    assert_eq!(after(&["t.meta", "t.json"]), []);
}

#[test]
fn damage_excuses_an_altered_value_only_if_it_hit_both_files_of_a_node_that_held_one() {
    let after = |files: &[(usize, &str)]| {
        let mut story = Story::new(false).writes(A, Some("1"));
        files.iter().for_each(|(node, file)| story.history.damage(*node, file));
        story.reboots(A, true).all_show(Some("3")).broken()
    };
    assert_eq!(after(&[(A, "t.json"), (A, "t.journal")]), [Check::Exact]);
    assert_eq!(after(&[(A, "t.json"), (B, "t.meta")]), [Check::Exact]);
    assert_eq!(after(&[(B, "t.json"), (B, "t.meta")]), [Check::Exact]);
    assert_eq!(after(&[(A, "t.json"), (A, "t.meta")]), []);
}
