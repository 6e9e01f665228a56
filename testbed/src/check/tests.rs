//! Each rule against a history that breaks it, and against the nearest one that does not.

mod closed;
mod patches;

use std::collections::BTreeSet;

use super::{Mesh, violations};
use crate::data::{Ack, Conflict, Held, Millis, Picture, Type};
use crate::history::{Act, Confirmation, Guard, History, Operation, Revocation, Rule};
use crate::scenario::topology::{Members, Plan};
use crate::scenario::{Check, File, Program, Scenario};

const A: usize = 0;
const B: usize = 1;
const C: usize = 2;

/// The history of one key on three nodes in a line. C is off, unless it has shown something.
struct Story {
    history: History,
    scenario: Scenario,
    of: Type,
    now: Millis,
}

/// The first word is what `get` shows, and the others are what `conflicts` lists. `-` is nothing, and a
/// node's name is its removal.
fn picture(words: &str) -> Picture {
    let mut words = words.split(' ');
    let shown = words.next().filter(|word| *word != "-");
    let held = |value: &str| ("k".into(), Held { value: value.into(), author: "".into() });
    let row = |word: &str| {
        let value = (!word.starts_with('n')).then(|| word.into());
        Conflict { value, author: word.into(), has_lost: true }
    };
    Picture {
        shown: shown.map(held).into_iter().collect(),
        listed: [("k".into(), words.map(row).collect())].into(),
    }
}

fn write(value: &str) -> Act {
    Act::Write(value.into())
}

impl Story {
    fn new(expiring: bool) -> Self {
        let file = File::new(Plan { line: Some(Members::Count(3)), ..Plan::default() });
        let (scenario, of) =
            (Scenario::from_file(file, "story"), Type { expiring, name: "t".into() });
        Self { history: History::new(3, true), scenario: scenario.unwrap(), of, now: 0 }
            .all_show("-")
    }

    fn at(mut self, seconds: Millis) -> Self {
        self.now = seconds * 1000;
        self
    }

    fn running(mut self, node: usize, program: Program) -> Self {
        self.scenario.nodes[node].program = program;
        self
    }

    fn does(mut self, node: usize, act: Act, change: impl Fn(&mut Operation)) -> Self {
        let mut operation = Operation {
            node,
            life: self.history.lives[node],
            ttl: self.of.expiring.then_some(100_000).filter(|_| act != Act::Drop),
            act,
            guard: None,
            is_set: true,
            is_patch: false,
            serials: self.history.next_serial()..self.history.next_serial(),
            started: self.now,
            ended: self.now,
            ack: Ack::Done,
            reach: [node].into(),
            is_watched: true,
            is_foreign: self.scenario.nodes[node].program != Program::Native,
        };
        change(&mut operation);
        self.history.add(&self.of, Some("k"), operation);
        self
    }

    fn writes(self, node: usize, value: &str) -> Self {
        self.does(node, write(value), |_| ()).shows(node, value)
    }

    fn removes(self, node: usize) -> Self {
        self.does(node, Act::Remove, |_| ()).shows(node, "-")
    }

    fn shows(mut self, node: usize, words: &str) -> Self {
        self.history.saw(node, &self.of, picture(words), [self.now; 2], false);
        self
    }

    /// As `shows`, with the name of the node that wrote the value.
    fn shows_by(mut self, node: usize, value: &str, author: usize) -> Self {
        let (mut picture, author) = (picture(value), &self.scenario.nodes[author].hostname);
        picture.shown.values_mut().for_each(|held| held.author = author.as_str().into());
        self.history.saw(node, &self.of, picture, [self.now; 2], false);
        self
    }

    fn all_show(self, words: &str) -> Self {
        self.shows(A, words).shows(B, words)
    }

    fn reboots(mut self, node: usize, wiped: bool) -> Self {
        self.history.lost_power(node, self.now - 2000);
        if wiped {
            self.history.lost_flash(node);
        }
        self
    }

    fn confirms(mut self, is_for_all: bool, stored: [&str; 2]) -> Self {
        let serials = self.history.next_serial()..self.history.next_serial();
        let (of, stored) =
            (self.of.clone(), vec![(B, picture(stored[0])), (C, picture(stored[1]))]);
        let confirmation =
            Confirmation { node: A, of, is_for_all, serials, ended: self.now, stored };
        self.history.confirmations.push(confirmation);
        self
    }

    /// All three may write, and then C is stolen.
    fn protected(expiring: bool) -> Self {
        let mut story = Self::new(expiring);
        let (serials, told) = (0..story.history.next_serial(), vec![(A, 0), (B, 0), (C, 0)]);
        let rule = Rule { on: A, serials, at: 0, writers: vec![A, B, C], told };
        story.history.trust.rules.insert("t".into(), vec![rule]);
        story.at(20)
    }

    fn steals(mut self) -> Self {
        self.history.trust.stolen.insert(C);
        self.history.trust.broken_at = Some(self.history.next_serial());
        self
    }

    fn revokes(self) -> Self {
        self.revokes_on(A, true)
    }

    fn revokes_on(mut self, on: usize, discard: bool) -> Self {
        let (serials, life) =
            (self.history.next_serial()..self.history.next_serial(), self.history.lives[on]);
        let revocation = Revocation { revoked: C, on, life, serials, at: 0, discard };
        self.history.trust.revocations.push(revocation);
        self
    }

    fn broken(self) -> Vec<Check> {
        let (history, scenario) = (&self.history, &self.scenario);
        let is_on =
            !history.types[&self.of]["k"].on(C).is_empty() && history.trust.stolen.is_empty();
        let mut mesh = Mesh::new(scenario, vec![true, true, is_on], vec![true; 2]);
        let found = violations(history, scenario, mesh.parts(Vec::new()), self.now);
        let apart = mesh.difference(history).map(|_| Check::Agreement);
        Vec::from_iter(BTreeSet::from_iter(found.into_iter().map(|found| found.0).chain(apart)))
    }
}

fn rivals() -> Story {
    Story::new(false).writes(A, "1").writes(B, "2")
}

/// A has written twice, and B shows the second value.
fn second() -> Story {
    Story::new(false).writes(A, "1").writes(A, "2").shows(B, "2")
}

#[test]
fn either_rival_may_win_and_the_other_is_listed_on_every_node() {
    assert_eq!(rivals().all_show("1 2").broken(), []);
    assert_eq!(rivals().all_show("2 1").broken(), []);
    assert_eq!(rivals().all_show("1").broken(), [Check::Lost]);
    assert_eq!(rivals().shows(B, "1 2").broken(), [Check::Agreement]);
}

#[test]
fn a_loser_is_listed_after_any_number_of_runs() {
    let run = |story: Story, number: usize| story.reboots(A, false).writes(A, &number.to_string());
    let story = || (10..200).fold(Story::new(false), run).writes(B, "2");
    assert_eq!(story().all_show("199 2").broken(), []);
    assert_eq!(story().all_show("199").broken(), [Check::Lost]);
}

#[test]
fn a_write_that_was_seen_is_neither_shown_nor_listed() {
    let story = || Story::new(false).writes(A, "1").shows(B, "1").writes(B, "2");
    assert_eq!(story().all_show("2").broken(), []);
    assert_eq!(story().all_show("2 1").broken(), [Check::Conflicts]);
    assert_eq!(story().all_show("1").broken(), [Check::Backwards]);
}

#[test]
fn a_drop_ends_only_what_a_node_within_reach_held() {
    let dropped = |reach: &[usize]| {
        rivals().does(A, Act::Drop, |drop| drop.reach = reach.into()).all_show("-").broken()
    };
    assert_eq!(dropped(&[A, B]), []);
    assert_eq!(dropped(&[A]), [Check::Lost]);
}

#[test]
fn a_purge_ends_no_value() {
    let story = Story::new(false).writes(A, "1").does(A, Act::Purge, |_| ());
    assert_eq!(story.all_show("-").broken(), [Check::Lost]);
}

#[test]
fn clearing_ends_what_was_listed_and_not_what_was_shown() {
    let cleared = || rivals().all_show("1 2").does(A, Act::Clear, |_| ());
    assert_eq!(cleared().all_show("1").broken(), []);
    assert_eq!(cleared().all_show("1 2").broken(), [Check::Conflicts]);
    assert_eq!(cleared().all_show("-").broken(), [Check::Lost]);
}

#[test]
fn a_conditional_write_ends_only_the_write_that_was_read() {
    let over = |guard: Guard| {
        rivals().all_show("1 2").does(A, write("3"), |it| it.guard = Some(guard.clone()))
    };
    assert_eq!(over(Guard::Changes).all_show("3 2").broken(), []);
    assert_eq!(over(Guard::Changes).all_show("3").broken(), [Check::Lost]);
    assert_eq!(over(Guard::Version("2".into())).all_show("3").broken(), [Check::Lost]);
}

#[test]
fn a_removal_hides_no_edit_that_it_did_not_see_and_is_listed() {
    let story = || Story::new(false).writes(A, "1").shows(B, "1").removes(B).writes(A, "2");
    assert_eq!(story().all_show("2 n2").broken(), []);
    assert_eq!(story().all_show("2").broken(), [Check::Lost]);
    assert_eq!(story().all_show("-").broken(), [Check::Lost]);
    assert_eq!(story().all_show("- 2").broken(), [Check::Lost, Check::Conflicts]);
    assert_eq!(story().all_show("2 n1 n2").broken(), [Check::Exact]);
}

#[test]
fn to_set_the_value_that_a_key_shows_is_a_write_and_to_insert_it_is_not() {
    let again = |is_set| {
        let story = Story::new(false).writes(A, "1").shows(B, "1").writes(B, "2");
        story.does(A, write("1"), |it| it.is_set = is_set).all_show("2").broken()
    };
    assert_eq!(again(false), []);
    assert_eq!(again(true), [Check::Lost]);
}

#[test]
fn a_power_cut_may_take_an_interrupted_write_but_not_an_acknowledged_one() {
    let cut = |ack: Ack| {
        let story = Story::new(false).writes(A, "1").does(A, write("2"), |it| it.ack = ack.clone());
        story.reboots(A, false).all_show("1").broken()
    };
    assert_eq!(cut(Ack::Unknown), []);
    assert_eq!(cut(Ack::Done), [Check::Lost, Check::Backwards]);
}

#[test]
fn a_refused_write_is_never_shown() {
    let story = Story::new(false).does(A, write("1"), |it| it.ack = Ack::Refused("full".into()));
    assert_eq!(story.all_show("1").broken(), [Check::Exact]);
}

#[test]
fn a_power_cut_takes_only_what_a_peer_sent_in_the_last_moments() {
    let relapse = |story: Story| story.shows(B, "1").shows(B, "2").broken();
    assert_eq!(relapse(second()), [Check::Backwards]);
    assert_eq!(relapse(second().at(1).reboots(B, false)), []);
    assert_eq!(relapse(second().at(3).reboots(B, false)), [Check::Backwards]);
}

#[test]
fn a_restored_node_may_show_its_old_value_and_its_peer_may_not() {
    let restored = || second().reboots(A, true).shows(A, "1");
    assert_eq!(restored().all_show("2").broken(), []);
    assert_eq!(restored().all_show("1").broken(), [Check::Backwards]);
}

#[test]
fn a_removed_value_stays_gone_on_a_node_that_has_seen_it_go() {
    let removed = || Story::new(false).writes(A, "1").shows(B, "1").removes(B).shows(A, "-");
    assert_eq!(removed().broken(), []);
    assert_eq!(removed().shows(A, "1").shows(A, "-").broken(), [Check::Resurrected]);
}

#[test]
fn a_node_cannot_say_that_it_lacked_a_key_which_it_showed() {
    let story = Story::new(false).writes(A, "1").shows(B, "1");
    let story = story.does(B, Act::Remove, |it| it.ack = Ack::Absent);
    assert_eq!(story.all_show("1").broken(), [Check::Resurrected]);
}

#[test]
fn a_reflashed_nodes_new_value_is_shown_above_its_old_one() {
    let story = || Story::new(false).writes(A, "1").shows(B, "1").reboots(A, true).writes(A, "2");
    assert_eq!(story().all_show("2 1").broken(), []);
    assert_eq!(story().all_show("1 2").broken(), [Check::Lost]);
}

#[test]
fn what_is_confirmed_is_stored_on_a_neighbour_or_on_all() {
    assert_eq!(second().confirms(false, ["2", "1"]).broken(), []);
    assert_eq!(second().confirms(false, ["1", "-"]).broken(), [Check::Confirmed]);
    assert_eq!(second().confirms(true, ["2", "2"]).broken(), []);
    assert_eq!(second().confirms(true, ["2", "1"]).broken(), [Check::Confirmed]);
}

#[test]
fn only_a_write_that_lua_has_had_gives_way_unlisted() {
    let story = || rivals().running(C, Program::Lua);
    assert_eq!(story().shows(C, "2").shows(C, "1").all_show("1").broken(), []);
    assert_eq!(story().shows(C, "1").all_show("1").broken(), [Check::Lost]);
}

#[test]
fn cpp_nodes_that_have_written_one_key_may_differ_but_none_may_lack_it() {
    let story = || {
        let story =
            [A, B, C].into_iter().fold(Story::new(true), |it, node| it.running(node, Program::Cpp));
        story.writes(A, "1").writes(B, "2")
    };
    let kept = || story().shows_by(A, "1", A).shows_by(B, "2", B);
    assert_eq!(kept().shows_by(C, "2", B).broken(), []);
    assert_eq!(kept().shows(C, "-").broken(), [Check::Agreement]);
    // Only an entry under its own name makes a C++ node refuse another.
    assert_eq!(story().shows(C, "2").broken(), [Check::Agreement]);
}

#[test]
fn all_before_a_theft_is_judged_and_the_end_after_it() {
    let written = || Story::protected(false).writes(A, "1").all_show("1");
    let lied = |story: Story| story.shows(C, "1").writes(C, "9").all_show("9").revokes();
    assert_eq!(lied(written().steals()).all_show("1").broken(), []);
    assert_eq!(lied(written().steals()).all_show("-").broken(), [Check::Lost]);
    assert_eq!(
        lied(written().steals()).shows(A, "1").all_show("9").broken(),
        [Check::Exact, Check::Trusted]
    );
    assert_eq!(lied(written().shows(B, "-").steals()).all_show("1").broken(), [Check::Lost]);
}

#[test]
fn a_kept_write_is_void_only_after_two_revocations_and_a_raise() {
    let written = || Story::protected(false).writes(C, "1").all_show("1").steals();
    let raised = || written().shows(C, "1 n3");
    let once = |story: Story| story.revokes_on(A, false);
    let twice = |story: Story| once(story).revokes_on(B, false);
    assert_eq!(twice(raised()).all_show("-").broken(), []);
    assert_eq!(once(raised()).all_show("-").broken(), [Check::Lost]);
    assert_eq!(twice(written()).all_show("-").broken(), [Check::Lost]);
}

#[test]
fn after_a_theft_an_expiring_write_ends_with_a_dropped_rival_only_if_it_gave_way_to_that() {
    let rivals = || Story::protected(true).steals().writes(A, "1").writes(B, "2");
    let dropped = |story: Story| story.does(B, Act::Drop, |_| ()).all_show("-").broken();
    assert_eq!(dropped(rivals().shows(A, "2")), []);
    assert_eq!(dropped(rivals()), [Check::Expiry]);
}

#[test]
fn the_later_expiring_write_wins_even_unseen() {
    let moved = || Story::new(true).writes(A, "1").at(30).writes(B, "2");
    assert_eq!(moved().all_show("2").broken(), []);
    assert_eq!(moved().all_show("1").broken(), [Check::Lost]);
}

#[test]
fn an_expiring_write_loses_to_nothing_that_its_writer_saw() {
    let story = Story::new(true).writes(A, "1").shows(B, "1").writes(B, "2");
    assert_eq!(story.all_show("1").broken(), [Check::Backwards]);
}

#[test]
fn an_entry_ends_neither_early_nor_late_and_does_not_return() {
    let written = || Story::new(true).writes(A, "1").shows(B, "1");
    assert_eq!(written().at(101).all_show("-").broken(), []);
    assert_eq!(written().at(90).all_show("-").broken(), [Check::Lost, Check::Expiry]);
    assert_eq!(written().at(101).all_show("1").broken(), [Check::Expiry]);
    assert_eq!(written().at(100).all_show("-").all_show("1").broken(), [Check::Resurrected]);
}

#[test]
fn an_entry_is_late_by_no_more_than_it_was_on_its_way() {
    let kept_until = |seconds| {
        let story = Story::new(true).writes(A, "1").at(3).shows(B, "1").at(100).shows(A, "-");
        story.at(seconds).shows(B, "1").shows(B, "-").broken()
    };
    assert_eq!(kept_until(103), []);
    assert_eq!(kept_until(104), [Check::Expiry]);
}

#[test]
fn an_expiring_drop_spares_a_write_that_it_did_not_see() {
    let dropped = |reach: &[usize]| {
        let story = Story::new(true).writes(A, "1").writes(B, "2");
        story.does(A, Act::Drop, |drop| drop.reach = reach.into()).all_show("-").broken()
    };
    assert_eq!(dropped(&[A, B]), []);
    assert_eq!(dropped(&[A]), [Check::Expiry]);
}
