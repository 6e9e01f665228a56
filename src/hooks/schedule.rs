//! When each type's hooks run: at once after a rest, ever more seldom while changes keep coming,
//! and again after a failure. There is no I/O here.

use std::path::PathBuf;

use crate::entry::{Key, TypeId};
use crate::time::{Duration, Instant, earliest};

/// The pause after a run grows by this much with each further one, up to [`LONGEST_PAUSE`]. Hooks
/// restart services, and 40 changes in 10 s then run them five or six times.
const PAUSE_STEP: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// The pause starts short again after this long without a run.
const CALM: Duration = Duration::from_secs(10);
/// The wait before a failed hook runs again, which doubles up to the second.
const FIRST_RETRY: Duration = Duration::from_secs(5);
const LONGEST_RETRY: Duration = Duration::from_secs(3600);
/// The most keys that are named to a hook, and their bytes: an environment has limits.
const MAX_KEYS: usize = 256;
const MAX_KEY_BYTES: usize = 16 * 1024;

/// Why hooks run.
#[derive(Clone, Copy)]
pub enum Reason {
    Change,
    Expiry,
    Start,
    Reload,
    Publish,
    Retry,
}

/// How one hook's last run ended.
#[derive(Clone, PartialEq, Eq)]
pub struct Outcome {
    pub hook: PathBuf,
    /// What went wrong, with the hook's last line of error output.
    pub fault: Option<String>,
}

/// A run of one type's hooks that is owed.
pub struct Call {
    /// The type.
    pub id: TypeId,
    /// A bit for each [`Reason`]. An inquiry has none.
    reasons: u8,
    /// The keys that have changed, unless any may have.
    pub keys: Option<Vec<Key>>,
    /// Whether Lua's folder of hooks serves this kind of type.
    pub owns_lua_folder: bool,
}

impl Call {
    pub fn new(id: &TypeId, reason: Reason, key: Option<&Key>) -> Self {
        let keys = key.map(|key| vec![key.clone()]);
        Self { id: id.clone(), reasons: 1 << reason as u8, keys, owns_lua_folder: true }
    }

    /// Asks how the hooks stand, for `--wait-applied`. By itself it runs only those that have not succeeded.
    pub fn inquiry(id: &TypeId) -> Self {
        Self { id: id.clone(), reasons: 0, keys: Some(Vec::new()), owns_lua_folder: true }
    }

    /// Makes it stand for a later call too.
    pub fn fold(&mut self, later: Self) {
        self.reasons |= later.reasons;
        self.owns_lua_folder = later.owns_lua_folder;
        self.keys = self.keys.take().zip(later.keys).and_then(|(mut keys, more)| {
            for key in more {
                if !keys.contains(&key) {
                    keys.push(key);
                }
            }
            let bytes: usize = keys.iter().map(|key| key.len()).sum();
            (keys.len() <= MAX_KEYS && bytes <= MAX_KEY_BYTES).then_some(keys)
        });
    }

    /// The reasons, as words.
    pub fn reasons(&self) -> String {
        let words = ["change", "expiry", "start", "reload", "publish", "retry"].into_iter();
        let given = words.enumerate().filter(|(bit, _)| self.reasons >> bit & 1 != 0);
        given.map(|(_, word)| word).collect::<Vec<_>>().join(" ")
    }

    /// Whether the hooks that succeeded in their last run are left out.
    pub fn is_retry(&self) -> bool {
        self.reasons == 1 << Reason::Retry as u8
    }
}

struct Pace {
    id: TypeId,
    owed: Option<Call>,
    running: bool,
    /// Whether the run is only for an inquiry.
    is_inquiry: bool,
    /// When the last run ended, and the pause after it.
    ended: Instant,
    pause: Duration,
    /// How each hook stands, and the wait before those that have failed run again.
    outcomes: Vec<Outcome>,
    backoff: Duration,
    owns_lua_folder: bool,
}

impl Pace {
    fn has_failed(&self) -> bool {
        self.outcomes.iter().any(|outcome| outcome.fault.is_some())
    }

    fn due(&self) -> Option<Instant> {
        let pauses = |call: &Call| call.reasons != 0 || self.has_failed();
        let change = self
            .owed
            .as_ref()
            .map(|call| if pauses(call) { self.ended + self.pause } else { self.ended });
        let retry = self.has_failed().then_some(self.ended + self.backoff);
        earliest(change, retry).filter(|_| !self.running)
    }
}

#[derive(Default)]
pub struct Schedule(Vec<Pace>);

impl Schedule {
    pub fn owe(&mut self, call: Call, now: Instant) {
        let calm = |pace: &Pace| !pace.running && pace.owed.is_none() && now >= pace.ended + CALM;
        self.0.retain(|pace| !calm(pace) || !pace.outcomes.is_empty());
        match self.0.iter_mut().find(|pace| pace.id == call.id) {
            Some(Pace { owed: Some(owed), .. }) => owed.fold(call),
            Some(pace) => {
                pace.pause = if calm(pace) { Duration::ZERO } else { pace.pause };
                pace.owed = Some(call);
            }
            None => self.0.push(Pace {
                id: call.id.clone(),
                owed: Some(call),
                running: false,
                is_inquiry: false,
                ended: now,
                pause: Duration::ZERO,
                outcomes: Vec::new(),
                backoff: Duration::ZERO,
                owns_lua_folder: true,
            }),
        }
    }

    /// When [`Schedule::take_due`] next has a run.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.0.iter().filter_map(Pace::due).min()
    }

    /// A run to start, with the outcomes of the last. Its end goes to [`Schedule::ended`].
    pub fn take_due(&mut self, now: Instant) -> Option<(Call, Vec<Outcome>)> {
        let pace = self.0.iter_mut().find(|pace| pace.due().is_some_and(|due| due <= now))?;
        let owed = pace.owed.take();
        pace.running = true;
        pace.is_inquiry = owed.as_ref().is_some_and(|call| call.reasons == 0);
        pace.owns_lua_folder =
            owed.as_ref().map_or(pace.owns_lua_folder, |call| call.owns_lua_folder);
        let retry = Call {
            owns_lua_folder: pace.owns_lua_folder,
            ..Call::new(&pace.id, Reason::Retry, None)
        };
        Some((owed.filter(|_| !pace.is_inquiry).unwrap_or(retry), pace.outcomes.clone()))
    }

    /// `outcomes` is none if the type turned out to have no hooks to run.
    pub fn ended(&mut self, id: &TypeId, outcomes: Option<Vec<Outcome>>, now: Instant) {
        let Some(index) = self.0.iter().position(|pace| pace.id == *id) else { return };
        let Some(outcomes) = outcomes else {
            if let Some(call) = self.0.remove(index).owed {
                self.owe(call, now);
            }
            return;
        };
        let pace = &mut self.0[index];
        pace.running = false;
        if pace.is_inquiry && pace.outcomes == outcomes && !pace.has_failed() {
            // No hook has run.
            return;
        }
        pace.ended = now;
        pace.pause = (pace.pause + PAUSE_STEP).min(LONGEST_PAUSE);
        pace.backoff =
            if pace.has_failed() { (pace.backoff * 2).min(LONGEST_RETRY) } else { FIRST_RETRY };
        pace.outcomes = outcomes;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::entry::Kind;

    fn id() -> TypeId {
        TypeId::new(Kind::Expiring, "t").unwrap()
    }

    /// The time and the call of each run, for changes at `changes`. A run takes 50 ms.
    fn runs(changes: &[i64], fails_until: i64, end: i64) -> Vec<(i64, Call)> {
        let (mut schedule, mut runs) = (Schedule::default(), Vec::<(i64, Call)>::new());
        for now in (0..end).step_by(50) {
            let at = Instant::from_millis(now);
            if runs.last().is_some_and(|run| run.0 + 50 == now) {
                let fault = (now < fails_until).then(|| "failed".into());
                schedule.ended(&id(), Some(vec![Outcome { hook: "hook".into(), fault }]), at);
            }
            if changes.contains(&now) {
                schedule.owe(Call::new(&id(), Reason::Change, Some(&now.to_string().into())), at);
            }
            runs.extend(schedule.take_due(at).map(|(call, _)| (now, call)));
        }
        assert_eq!(schedule.next_deadline(), None);
        runs
    }

    fn times(runs: &[(i64, Call)]) -> Vec<i64> {
        runs.iter().map(|run| run.0).collect()
    }

    #[test]
    fn forty_changes_in_ten_seconds_run_the_hooks_five_times_and_each_key_is_named_once() {
        let changes: Vec<i64> = (0..40).map(|number| number * 250).collect();
        let runs = runs(&changes, 0, 60_000);
        assert_eq!(times(&runs), [0, 1050, 3100, 6150, 10_200]);
        let keys = runs.iter().flat_map(|(_, call)| call.keys.clone().unwrap());
        assert_eq!(keys.map(|key| key.parse().unwrap()).collect::<Vec<i64>>(), changes);
    }

    #[test]
    fn a_publisher_that_never_rests_gets_a_run_every_five_seconds() {
        let changes: Vec<i64> = (0..600).map(|number| number * 100).collect();
        let times = times(&runs(&changes, 0, 90_000));
        assert!(times[4..].windows(2).all(|pair| pair[1] - pair[0] == 5050), "{times:?}");
    }

    #[test]
    fn after_a_rest_a_change_runs_the_hooks_at_once_and_the_pause_is_short_again() {
        let changes = [0, 100, 1200, 20_000, 20_100];
        assert_eq!(times(&runs(&changes, 0, 60_000)), [0, 1050, 3100, 20_000, 21_050]);
    }

    #[test]
    fn a_failed_hook_runs_again_ever_more_seldom_until_it_succeeds() {
        let runs = runs(&[0], 60_000, 300_000);
        assert_eq!(times(&runs), [0, 5050, 15_100, 35_150, 75_200]);
        assert!(runs[1..].iter().all(|(_, call)| call.reasons() == "retry" && call.keys.is_none()));
    }

    #[test]
    fn a_change_is_still_owed_when_the_run_before_it_turns_out_to_have_no_hooks() {
        let (mut schedule, now) = (Schedule::default(), Instant::default());
        schedule.owe(Call::new(&id(), Reason::Change, None), now);
        assert!(schedule.take_due(now).is_some());
        schedule.owe(Call::new(&id(), Reason::Change, None), now);
        schedule.ended(&id(), None, now);
        assert!(schedule.take_due(now).is_some());
    }

    #[test]
    fn an_inquiry_neither_waits_for_the_pause_nor_lengthens_it() {
        let (mut schedule, at) = (Schedule::default(), Instant::from_millis);
        let mut run = |call, now| {
            schedule.owe(call, at(now));
            let due = schedule.next_deadline().unwrap().max(at(now));
            let (call, _) = schedule.take_due(due).unwrap();
            schedule.ended(&id(), Some(vec![Outcome { hook: "hook".into(), fault: None }]), due);
            (due.millis(), call.is_retry())
        };
        let change = || Call::new(&id(), Reason::Change, None);
        assert_eq!(run(change(), 0), (0, false));
        assert_eq!(run(Call::inquiry(&id()), 10), (10, true));
        assert_eq!(run(change(), 20), (1000, false));
    }

    #[test]
    fn too_many_keys_are_not_named() {
        let mut call = Call::new(&id(), Reason::Expiry, Some(&"first".into()));
        for number in 0..MAX_KEYS {
            assert!(call.keys.is_some());
            call.fold(Call::new(&id(), Reason::Change, Some(&number.to_string().into())));
        }
        assert_eq!((call.reasons(), call.keys), ("change expiry".into(), None));
    }
}
