//! The roll calls that this node makes: asking, gathering the answers, and what follows from them.

use super::dropping::Dropping;
use super::listing::Listing;
use super::messages::{ANSWER, QUESTION, Question, Version, read_answer};
use crate::control::Response;
use crate::engine::flash::FlashQueue;
use crate::engine::io::Id;
use crate::engine::output::Output;
use crate::entry::{Builtin, Dots, KeyMap, KeySet, Kind, Slot, TypeId, Value};
use crate::error::{Error, Result, excerpt, exit};
use crate::node::roster::is_upstream;
use crate::node::{Node, roster};
use crate::state::{KeyRange, State, Table, conflicts};
use crate::time::{Duration, Instant, earliest};

/// A node counts as silent once no answer has come for this long.
const QUIET: Duration = Duration::from_secs(5);
/// The least time between two readings of the answers, since each reading goes through all of them.
const PACE: Duration = Duration::from_millis(20);
/// A question about a write is first checked after `FIRST_RETRY`. It is asked again if it is out of date,
/// or if it is `LAST_RETRY` old and so about to expire.
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LAST_RETRY: Duration = Duration::from_secs(20);

pub enum Purpose {
    /// `nodes`.
    List(Listing),
    /// `--wait-all`, with its deadline.
    Confirm(TypeId, Awaited, Instant),
    /// `drop`.
    Drop(Dropping),
}

/// What every node has to have stored.
pub enum Awaited {
    /// These keys, or the whole type if the list is empty.
    Keys(Vec<String>),
    /// These endings.
    Endings(Dots),
}

struct Call {
    client: Id,
    purpose: Purpose,
    /// A number in the question's key, which differs from that of this node's other open calls.
    slot: usize,
    name: [u8; 4],
    question: Vec<u8>,
    rounds: u32,
    asked_at: Instant,
    news_at: Instant,
    /// The names of the nodes that are waited for, and the rows of those that have answered.
    missing: String,
    answered: KeySet,
}

#[derive(Default)]
pub struct Asker {
    calls: Vec<Call>,
    /// The digest of the state when the answers were last read, and when they may be read next.
    seen: u64,
    look_at: Instant,
    pub due: Option<Instant>,
    /// When each node was last heard of, in any call.
    heard: KeyMap<Instant>,
}

fn version(state: &State, id: &TypeId, key: &str) -> Version {
    let mut writes = state.tables.writes_of(id, key);
    writes.retain(Slot::is_live);
    let shown = writes.first().map(|slot| &slot.entry);
    let has_value = shown.is_some_and(|entry| !entry.is_tombstone());
    let (mut dots, mut rank) = (Dots::default(), (0, 0));
    match id.kind() {
        Kind::Multiwriter => {
            dots = writes.iter().map(|slot| slot.entry.dot).collect::<Vec<_>>().into()
        }
        Kind::Expiring => rank = shown.map_or(rank, |entry| (entry.changes, entry.fortune.into())),
    }
    Version { key: key.into(), has_value, dots, rank }
}

impl Purpose {
    fn question(&self, state: &State) -> Question {
        let digest = |id| state.tables.get(id).map_or(0, Table::digest);
        match self {
            Self::List(_) => Question::Report(state.room.options.keeps.clone()),
            Self::Drop(dropping) => dropping.question(&state.tables),
            Self::Confirm(id, Awaited::Endings(dots), _) => {
                // Endings that a later ending has absorbed cannot arrive, so ask for the current ones.
                let held = state.tables.endings(id).dots();
                Question::Ended(
                    id.clone(),
                    if dots.without(&held).is_empty() { dots.clone() } else { held },
                )
            }
            Self::Confirm(id, Awaited::Keys(keys), _) => Question::Holds(
                id.clone(),
                digest(id),
                keys.iter().map(|key| version(state, id, key)).collect(),
            ),
        }
    }
}

impl Call {
    fn ask(&mut self, node: &mut Node, now: Instant) -> Result<()> {
        if let Purpose::Drop(dropping) = &mut self.purpose {
            dropping.note_own_writes(node, now);
        }
        let state = &mut node.state;
        self.name = state.author.draw_fortune().to_be_bytes();
        self.question = self.purpose.question(state).encode();
        self.rounds += 1;
        self.asked_at = now;
        self.news_at = now;
        let key = format!("{QUESTION}{}.{}", state.author.process, self.slot);
        let value = Value::from_bytes(&[&self.name, &self.question[..]].concat())?;
        state.write_builtin(Builtin::Calls, &key, Some(value), now)?;
        self.count_missing(&node.state);
        Ok(())
    }

    fn count_missing(&mut self, state: &State) {
        // Upstream nodes cannot answer. `--wait-all` still waits for them, but `nodes` and `drop` do not.
        let needs_all = matches!(self.purpose, Purpose::Confirm(..));
        self.missing = roster::listed(state).join(&|row| {
            !self.answered.contains(&row.key) && (needs_all || !is_upstream(&row.version))
        });
        if needs_all && self.missing.is_empty() && roster::is_alone(state) {
            self.missing = "the nodes that this one has yet to meet".into();
        }
    }

    fn gather(&mut self, node: &Node, now: Instant) {
        let answers = KeyRange { start: ANSWER.into(), end: Some(QUESTION.into()) };
        for (key, slot) in node.state.tables.builtin(Builtin::Calls).live(&answers) {
            let Some(row) = key.strip_prefix(ANSWER).filter(|row| !self.answered.contains(row))
            else {
                continue;
            };
            let bytes = slot.entry.content.value().and_then(Value::to_bytes).unwrap_or_default();
            let Some(answer) = read_answer(&bytes, self.name) else { continue };
            self.answered.add(&row.into());
            self.news_at = now;
            match &mut self.purpose {
                Purpose::List(listing) => listing.add(row, &slot.entry.author, answer, now),
                Purpose::Drop(dropping) => dropping.add(answer),
                Purpose::Confirm(..) => {}
            }
        }
        // A node may have been listed meanwhile.
        self.count_missing(&node.state);
    }

    /// When the call next has to act if no further answer comes.
    fn deadline(&self) -> Instant {
        match self.purpose {
            Purpose::Confirm(.., until) => {
                until.min(self.news_at + FIRST_RETRY.doubled(self.rounds - 1, LAST_RETRY / 4))
            }
            _ => self.news_at + QUIET,
        }
    }

    /// Asks again, if that can still bring the missing answers. Returns whether the call goes on.
    fn persist(&mut self, node: &mut Node, now: Instant) -> Result<bool> {
        if !matches!(self.purpose, Purpose::Confirm(.., until) if now < until) {
            return Ok(false);
        }
        let is_current = self.purpose.question(&node.state).encode() == self.question;
        if is_current && now < self.asked_at + LAST_RETRY {
            self.rounds += 1;
            self.news_at = now;
            return Ok(true);
        }
        self.ask(node, now).map(|()| true)
    }

    /// Acts on the answers.
    fn conclude(
        self,
        heard: &mut KeyMap<Instant>,
        flash: &mut FlashQueue,
        node: &mut Node,
        out: &mut Output,
        now: Instant,
    ) {
        let missing = self.missing;
        let response = match self.purpose {
            Purpose::Drop(dropping) => {
                return dropping.conclude(self.client, &missing, flash, node, out, now);
            }
            Purpose::List(listing) => Ok(listing.render(heard, &node.state, now)).into(),
            Purpose::Confirm(..) if !missing.is_empty() => Error::new(
                exit::TIMED_OUT,
                format!("it is lacking on {missing}; see 'shared-state nodes'"),
            )
            .into(),
            Purpose::Confirm(_, Awaited::Endings(_), _) => Response::default(),
            Purpose::Confirm(id, Awaited::Keys(keys), _) => {
                let contested =
                    keys.iter().find(|key| conflicts::is_contested(&node.state.tables, &id, key));
                let warning = |key: &String| {
                    format!("a write to {} has lost: see 'shared-state conflicts'", excerpt(key))
                };
                Response::default().warn(contested.map(warning))
            }
        };
        out.answer(self.client, response);
    }
}

impl Asker {
    pub fn call(
        &mut self,
        client: Id,
        purpose: Purpose,
        node: &mut Node,
        now: Instant,
    ) -> Result<()> {
        let is_free = |slot: &usize| self.calls.iter().all(|call| call.slot != *slot);
        let mut call = Call {
            client,
            purpose,
            slot: (0..).find(is_free).unwrap_or_default(),
            name: [0; 4],
            question: Vec::new(),
            rounds: 0,
            asked_at: now,
            news_at: now,
            missing: String::new(),
            answered: KeySet::default(),
        };
        call.ask(node, now)?;
        self.calls.push(call);
        Ok(())
    }

    pub fn abandon(&mut self, client: Id) {
        self.calls.retain(|call| call.client != client);
    }

    /// Returns whether a call has ended.
    pub fn advance(
        &mut self,
        flash: &mut FlashQueue,
        node: &mut Node,
        out: &mut Output,
        now: Instant,
    ) -> bool {
        let (digest, count) = (node.state.tables.digest(), self.calls.len());
        // Without a daemon there are no peers, and this node's own answer is all that comes.
        let is_alone = !node.is_daemon;
        let reads = self.seen != digest && (self.look_at <= now || is_alone) && count > 0;
        if reads {
            self.seen = digest;
            self.look_at = now + PACE;
        }
        self.due = None;
        for mut call in std::mem::take(&mut self.calls) {
            let is_late = call.deadline() <= now;
            if reads || is_late {
                call.gather(node, now);
            }
            if let Purpose::List(listing) = &mut call.purpose {
                listing.follow(&node.state);
            }
            let goes_on = if call.missing.is_empty() || (is_alone && !call.answered.is_empty()) {
                Ok(false)
            } else if call.deadline() <= now {
                call.persist(node, now)
            } else {
                Ok(true)
            };
            if goes_on == Ok(true) {
                let unread = (self.seen != digest).then_some(self.look_at);
                self.due = earliest(earliest(self.due, unread), Some(call.deadline()));
                self.calls.push(call);
                continue;
            }
            match goes_on {
                Ok(_) => call.conclude(&mut self.heard, flash, node, out, now),
                Err(error) => out.answer(call.client, error.into()),
            }
        }
        self.calls.len() < count
    }
}
