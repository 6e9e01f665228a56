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

/// A run of one type's hooks that is owed.
pub struct Call {
    /// The type.
    pub id: TypeId,
    /// A bit for each [`Reason`].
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

    /// Whether only the hooks that failed are to run.
    pub fn is_retry(&self) -> bool {
        self.reasons == 1 << Reason::Retry as u8
    }
}

struct Pace {
    id: TypeId,
    owed: Option<Call>,
    running: bool,
    /// When the last run ended, and the pause after it.
    ended: Instant,
    pause: Duration,
    /// The hooks whose last run failed, and the wait before their next.
    failed: Vec<PathBuf>,
    backoff: Duration,
    owns_lua_folder: bool,
}

impl Pace {
    fn due(&self) -> Option<Instant> {
        let change = self.owed.as_ref().map(|_| self.ended + self.pause);
        let retry = (!self.failed.is_empty()).then_some(self.ended + self.backoff);
        earliest(change, retry).filter(|_| !self.running)
    }
}

#[derive(Default)]
pub struct Schedule(Vec<Pace>);

impl Schedule {
    pub fn owe(&mut self, call: Call, now: Instant) {
        let calm = |pace: &Pace| !pace.running && pace.owed.is_none() && now >= pace.ended + CALM;
        self.0.retain(|pace| !calm(pace) || !pace.failed.is_empty());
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
                ended: now,
                pause: Duration::ZERO,
                failed: Vec::new(),
                backoff: Duration::ZERO,
                owns_lua_folder: true,
            }),
        }
    }

    /// When [`Schedule::take_due`] next has a run.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.0.iter().filter_map(Pace::due).min()
    }

    /// A run to start, with the hooks that failed in the last. Its end goes to [`Schedule::ended`].
    pub fn take_due(&mut self, now: Instant) -> Option<(Call, Vec<PathBuf>)> {
        let pace = self.0.iter_mut().find(|pace| pace.due().is_some_and(|due| due <= now))?;
        let retry = Call::new(&pace.id, Reason::Retry, None);
        let call =
            pace.owed.take().unwrap_or(Call { owns_lua_folder: pace.owns_lua_folder, ..retry });
        pace.running = true;
        pace.owns_lua_folder = call.owns_lua_folder;
        Some((call, pace.failed.clone()))
    }

    /// `failed` is none if the type turned out to have no hooks to run.
    pub fn ended(&mut self, id: &TypeId, failed: Option<Vec<PathBuf>>, now: Instant) {
        let Some(index) = self.0.iter().position(|pace| pace.id == *id) else { return };
        let Some(failed) = failed else {
            if let Some(call) = self.0.remove(index).owed {
                self.owe(call, now);
            }
            return;
        };
        let pace = &mut self.0[index];
        pace.running = false;
        pace.ended = now;
        pace.pause = (pace.pause + PAUSE_STEP).min(LONGEST_PAUSE);
        pace.backoff = if pace.failed.is_empty() {
            FIRST_RETRY
        } else {
            (pace.backoff * 2).min(LONGEST_RETRY)
        };
        pace.failed = failed;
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
                let failed = (now < fails_until).then(|| "hook".into());
                schedule.ended(&id(), Some(failed.into_iter().collect()), at);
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
    fn too_many_keys_are_not_named() {
        let mut call = Call::new(&id(), Reason::Expiry, Some(&"first".into()));
        for number in 0..MAX_KEYS {
            assert!(call.keys.is_some());
            call.fold(Call::new(&id(), Reason::Change, Some(&number.to_string().into())));
        }
        assert_eq!((call.reasons(), call.keys), ("change expiry".into(), None));
    }
}
