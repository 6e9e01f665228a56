//! Checks of what a node does, where the history only tells what it shows. The figures are those of
//! the manual, and not taken from the product. All times are on the node's own clock.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use shared_state::internals::entry::TypeId;
use shared_state::internals::state::State;
use shared_state::internals::time::Instant;

use crate::data::Millis;
use crate::scenario::{Check, Violation};
use crate::text::duration;

/// The pause between runs of a type's hooks grows by a step to the longest, and is none again after
/// a rest.
const PAUSE_STEP: Millis = 1000;
const LONGEST_PAUSE: Millis = 5000;
const REST: Millis = 10_000;
/// The wait before a failed hook runs again, which doubles up to the second.
const FIRST_RETRY: Millis = 5000;
const LONGEST_RETRY: Millis = 3_600_000;
/// What the simulator's own clock may add.
const ROUNDING: Millis = 5;
/// A peer that refuses connections is dialled at most so often in so long.
const MAX_REFUSALS: usize = 15;
const REFUSAL_WINDOW: Millis = 10_000;
/// Each of its earlier daemons is a peer of its own, until it has refused so often.
const UNTIL_FORGOTTEN: usize = 6;

/// The runs of one type's hooks.
#[derive(Default)]
struct Runs {
    started: Millis,
    /// None while they run.
    ended: Option<Millis>,
    /// How many there have been since the last rest, and how many in a row have failed.
    streak: Millis,
    failures: u32,
    /// When a change was first seen that no run has been started for.
    owed: Option<Millis>,
}

impl Runs {
    fn due(&self) -> Option<Millis> {
        let ended = self.ended?;
        let retry =
            self.failures.checked_sub(1).map(|n| (FIRST_RETRY << n.min(16)).min(LONGEST_RETRY));
        let pause = if self.streak == 0 { 0 } else { LONGEST_PAUSE };
        let change = self.owed.map(|owed| owed.max(ended + pause));
        change.into_iter().chain(retry.map(|retry| ended + retry)).min()
    }
}

/// What one daemon has done since its start.
pub struct Conduct {
    /// Since when it has had hooks, and has not been frozen.
    hooks_since: Option<Millis>,
    awake_since: Millis,
    runs: BTreeMap<TypeId, Runs>,
    refusals: BTreeMap<SocketAddr, Vec<Millis>>,
    /// To be drained by the simulator.
    pub found: Vec<Violation>,
}

impl Conduct {
    pub fn new(hooks_since: Option<Millis>) -> Self {
        let (runs, refusals, found) = Default::default();
        Self { hooks_since, awake_since: 0, runs, refusals, found }
    }

    pub fn has_hooks(&mut self, now: Millis) {
        self.hooks_since.get_or_insert(now);
    }

    pub fn thawed(&mut self, now: Millis) {
        self.awake_since = now;
    }

    /// Notes the changes that hooks have to run for.
    pub fn look(&mut self, state: &State) {
        let Some(since) = self.hooks_since else { return };
        for table in state.tables.visible() {
            let Some(changed) =
                table.changed.map(Instant::millis).filter(|changed| *changed > since)
            else {
                continue;
            };
            let never = || Runs { ended: Some(since), ..Runs::default() };
            let runs = self.runs.entry(table.id().clone()).or_insert_with(never);
            if changed > runs.started {
                runs.owed.get_or_insert(changed);
            }
        }
    }

    /// Finds the runs that are late. It comes before the node is given an input.
    pub fn check_pace(&mut self, now: Millis) {
        for (id, runs) in &mut self.runs {
            if let Some(due) = runs.due().filter(|due| now > ROUNDING + self.awake_since.max(*due))
            {
                let text = format!("has not run the hooks of {id} for {}", duration(now - due));
                self.found.push((Check::Hooks, text + " after they were due"));
                (runs.owed, runs.failures) = (None, 0);
            }
        }
    }

    pub fn hooks_started(&mut self, id: &TypeId, now: Millis) {
        let runs =
            self.runs.entry(id.clone()).or_insert(Runs { ended: Some(0), ..Runs::default() });
        let pause = runs.ended.map(|ended| now - ended);
        let least = (runs.streak * PAUSE_STEP).min(LONGEST_PAUSE);
        let fault = match pause {
            None => Some("while they were running".into()),
            Some(pause) if pause < least => {
                Some(format!("{} after run {} of a row", duration(pause), runs.streak))
            }
            Some(_) => None,
        };
        self.found
            .extend(fault.map(|when| (Check::Hooks, format!("ran the hooks of {id} {when}"))));
        runs.streak = if pause.is_some_and(|pause| pause >= REST) { 1 } else { runs.streak + 1 };
        (runs.started, runs.ended, runs.owed) = (now, None, None);
    }

    pub fn hooks_ended(&mut self, id: &TypeId, failed: bool, now: Millis) {
        if let Some(runs) = self.runs.get_mut(id) {
            (runs.ended, runs.failures) = (Some(now), if failed { runs.failures + 1 } else { 0 });
        }
    }

    /// Notes a connection that was refused, and that no command had asked for.
    pub fn refused(&mut self, peer: SocketAddr, restarts: u64, now: Millis) {
        let times = self.refusals.entry(peer).or_default();
        times.retain(|at| now - at < REFUSAL_WINDOW);
        times.push(now);
        if times.len() > MAX_REFUSALS + restarts as usize * UNTIL_FORGOTTEN {
            let text =
                format!("dialled {peer} {} times in {}", times.len(), duration(REFUSAL_WINDOW));
            self.found.push((Check::Dials, text));
            times.clear();
        }
    }
}
