//! The roll calls that this node makes: asking, gathering the answers, and what follows from them.

use super::listing::Listing;
use super::messages::{ANSWER, QUESTION, Question, Version, decode_holding, fitting, read_answer};
use crate::binary::Reader;
use crate::control::Response;
use crate::engine::context::Context;
use crate::engine::flash::{Queue, Waiter};
use crate::engine::io::Id;
use crate::error::{Error, Result, excerpt, exit};
use crate::service::Holding;
use crate::service::roster::is_upstream;
use crate::state::builtin::{pack, unpack};
use crate::state::{
    Builtin, Dots, Key, KeyMap, KeyRange, KeySet, Kind, Slot, State, Table, TypeId,
};
use crate::time::{Duration, Instant, earliest};

/// A node counts as silent once no answer has come for this long.
const QUIET: Duration = Duration::from_secs(5);
/// Answers are read this often at most, since each time all are.
const PACE: Duration = Duration::from_millis(20);
/// A question about a write is asked again once it is out of date, or about to expire.
const FIRST_REPEAT: Duration = Duration::from_millis(500);
const LAST_REPEAT: Duration = Duration::from_secs(20);
/// The most nodes that a message names.
const MAX_NAMED: usize = 100;

pub enum Purpose {
    /// `nodes`.
    List(Listing),
    /// `--wait-all`, until then.
    Confirm(TypeId, Subject, Instant),
    /// `drop`.
    Drop(Dropping),
}

/// What every node has to have stored.
pub enum Subject {
    /// Some keys or, without any, the whole type.
    Keys(Vec<String>),
    /// These endings.
    Endings(Dots),
}

/// A drop that gathers what the other nodes hold.
pub struct Dropping {
    pub id: TypeId,
    /// What this node has held whenever it asked. The others leave that out of their answers.
    pub own: Holding,
    pub others: Holding,
    /// Whether a node holds more than it could say.
    pub is_cut: bool,
    /// What to add if there is nothing to drop.
    pub hint: Option<String>,
}

struct Call {
    client: Id,
    purpose: Purpose,
    /// Tells its key from those of this node's other calls.
    slot: usize,
    name: [u8; 4],
    question: Vec<u8>,
    rounds: u32,
    asked_at: Instant,
    news_at: Instant,
    /// The nodes that are waited for, and those that have answered.
    missing: KeySet,
    answered: KeySet,
}

#[derive(Default)]
pub struct Asker {
    calls: Vec<Call>,
    /// The commands that wait for the flash: the built-in type, whether it is queued, and what to say.
    storing: Vec<(Id, Option<Builtin>, Response)>,
    /// The digest of the state when the answers were last read, and when they next may be.
    seen: u64,
    look_at: Instant,
    pub due: Option<Instant>,
    /// When each node was last heard of, in any call.
    heard: KeyMap<Instant>,
}

/// The first of them, for a message.
pub fn names(all: &mut dyn Iterator<Item = &Key>) -> String {
    let text = all.take(MAX_NAMED).map(|name| &**name).collect::<Vec<_>>().join(", ");
    match all.count() {
        0 => text,
        more => format!("{text} and {more} more"),
    }
}

fn version(state: &State, id: &TypeId, key: &str) -> Version {
    let mut writes = state.writes_of(id, key);
    writes.retain(Slot::is_live);
    let shown = writes.first().map(|slot| &slot.entry);
    let has_value = shown.is_some_and(|entry| !entry.is_tombstone());
    let (mut names, mut rank) = (Dots::default(), (0, 0));
    match id.kind() {
        Kind::Multiwriter => {
            names = writes.iter().map(|slot| slot.entry.dot).collect::<Vec<_>>().into()
        }
        Kind::Expiring => rank = shown.map_or(rank, |entry| (entry.changes, entry.fortune.into())),
    }
    Version { key: key.into(), has_value, dots: names, rank }
}

impl Purpose {
    fn question(&self, state: &State) -> Question {
        let digest = |id| state.table(id).map_or(0, Table::digest);
        match self {
            Self::List(_) => Question::Report(state.policy.keeps.clone()),
            Self::Drop(Dropping { id, own, .. }) => {
                Question::Drop(id.clone(), digest(id), fitting(&own.dots))
            }
            Self::Confirm(id, Subject::Endings(names), _) => {
                // Those that have been absorbed since are no longer to be had.
                let held = state.ending_dots(id);
                Question::Ended(
                    id.clone(),
                    if names.without(&held).is_empty() { names.clone() } else { held },
                )
            }
            Self::Confirm(id, Subject::Keys(keys), _) => Question::Holds(
                id.clone(),
                digest(id),
                keys.iter().map(|key| version(state, id, key)).collect(),
            ),
        }
    }
}

impl Dropping {
    fn add(&mut self, answer: Reader<'_>) {
        let (holding, is_cut) = decode_holding(answer).unwrap_or((Holding::default(), true));
        self.others.add(&holding);
        self.is_cut |= is_cut;
    }

    /// What to say beside success. `missing` are the nodes that have not answered.
    fn conclude(mut self, client: Id, missing: String, cx: &mut Context) -> Waiter {
        self.own.add(&cx.service.holding(&self.id, cx.now));
        if cx.service.node.state.is_protected(&self.id) {
            // Anyone can answer, and this node's signature would vouch for what they name.
            self.is_cut |= !self.others.dots.without(&self.own.dots).is_empty();
            self.others = Holding::default();
        }
        self.others.add(&self.own);
        let listed = cx.service.listed();
        let upstream = names(&mut listed.iter().filter(|it| is_upstream(it.1)).map(|it| it.0));
        let warning = if self.is_cut {
            Some("some nodes hold more of the type: run it again".into())
        } else if self.others.dots.is_empty() {
            let hint = self.hint.map(|hint| format!("; {hint}")).unwrap_or_default();
            let silent = if missing.is_empty() {
                missing
            } else {
                format!(", and {missing} did not answer")
            };
            Some(format!(
                "nothing was changed: no node that answered has such a type{silent}{hint}"
            ))
        } else if !missing.is_empty() {
            Some(format!(
                "{missing} did not answer, and will drop it when back, but for the writes that no other node had"
            ))
        } else {
            (!upstream.is_empty())
                .then(|| format!("upstream's programs keep their copy, on {upstream}"))
        };
        Waiter::Drop(client, self.id, self.others, warning)
    }
}

impl Call {
    fn ask(&mut self, cx: &mut Context) -> Result<()> {
        if let Purpose::Drop(Dropping { id, own, .. }) = &mut self.purpose {
            own.add(&cx.service.holding(id, cx.now));
        }
        let state = &mut cx.service.node.state;
        (self.name, self.question) =
            (state.draw().to_be_bytes(), self.purpose.question(state).encode());
        (self.rounds, self.asked_at, self.news_at) = (self.rounds + 1, cx.now, cx.now);
        let key = format!("{QUESTION}{}.{}", state.run, self.slot);
        let text = pack(&[&self.name, &self.question[..]].concat());
        state.post(Builtin::Calls, &key, Some(&text), cx.now.millis())?;
        self.count_missing(cx);
        Ok(())
    }

    fn count_missing(&mut self, cx: &Context) {
        // Only a listing and a drop do without the nodes that cannot answer.
        let needs_all = matches!(self.purpose, Purpose::Confirm(..));
        self.missing = KeySet::default();
        for (name, version) in cx.service.listed().iter() {
            if !self.answered.contains(name) && (needs_all || !is_upstream(version)) {
                self.missing.add(name);
            }
        }
        if needs_all && cx.service.node.state.is_alone() {
            self.missing.add(&"the nodes that this one has yet to meet".into());
        }
    }

    fn gather(&mut self, cx: &Context) {
        let answers = KeyRange { start: ANSWER.into(), end: Some(QUESTION.into()) };
        let was_waiting = !self.missing.is_empty();
        for (key, slot) in cx.service.node.state.builtin(Builtin::Calls).live(&answers) {
            let Some(name) = key.strip_prefix(ANSWER).filter(|name| !self.answered.contains(name))
            else {
                continue;
            };
            let bytes = unpack(slot).unwrap_or_default();
            let Some(answer) = read_answer(&bytes, self.name) else { continue };
            self.answered.add(&name.into());
            self.missing.remove(name);
            self.news_at = cx.now;
            match &mut self.purpose {
                Purpose::List(listing) => listing.add(name, answer, cx.now),
                Purpose::Drop(dropping) => dropping.add(answer),
                Purpose::Confirm(..) => {}
            }
        }
        // A node may have been listed meanwhile.
        if was_waiting && self.missing.is_empty() {
            self.count_missing(cx);
        }
    }

    /// When it next acts without another answer.
    fn deadline(&self) -> Instant {
        match self.purpose {
            Purpose::Confirm(.., until) => {
                until.min(self.news_at + FIRST_REPEAT.doubled(self.rounds - 1, LAST_REPEAT / 4))
            }
            _ => self.news_at + QUIET,
        }
    }

    /// Asks again, if that can still bring the missing answers. Returns whether the call goes on.
    fn persist(&mut self, cx: &mut Context) -> Result<bool> {
        if !matches!(self.purpose, Purpose::Confirm(.., until) if cx.now < until) {
            return Ok(false);
        }
        let is_current = self.purpose.question(&cx.service.node.state).encode() == self.question;
        if is_current && cx.now < self.asked_at + LAST_REPEAT {
            (self.rounds, self.news_at) = (self.rounds + 1, cx.now);
            self.count_missing(cx);
            return Ok(true);
        }
        self.ask(cx).map(|()| true)
    }

    /// Acts on the answers.
    fn conclude(self, heard: &mut KeyMap<Instant>, flash: &mut Queue, cx: &mut Context) {
        let missing = names(&mut self.missing.iter().map(|(name, ())| name));
        let response = match self.purpose {
            Purpose::Drop(dropping) => {
                return flash.push(dropping.conclude(self.client, missing, cx));
            }
            Purpose::List(listing) => Ok(listing.render(heard, cx)).into(),
            Purpose::Confirm(..) if !self.missing.is_empty() => Error::new(
                exit::TIMED_OUT,
                format!("it is lacking on {missing}; see 'shared-state nodes'"),
            )
            .into(),
            Purpose::Confirm(_, Subject::Endings(_), _) => Response::default(),
            Purpose::Confirm(id, Subject::Keys(keys), _) => {
                let contested =
                    keys.iter().find(|key| cx.service.node.state.is_contested(&id, key));
                let warning = |key: &String| {
                    format!("a write to {} has lost: see 'shared-state conflicts'", excerpt(key))
                };
                Response::default().warn(contested.map(warning))
            }
        };
        cx.answer(self.client, response);
    }
}

impl Asker {
    pub fn call(&mut self, client: Id, purpose: Purpose, cx: &mut Context) -> Result<()> {
        let is_free = |slot: &usize| self.calls.iter().all(|call| call.slot != *slot);
        let mut call = Call {
            client,
            purpose,
            slot: (0..).find(is_free).unwrap_or_default(),
            name: [0; 4],
            question: Vec::new(),
            rounds: 0,
            asked_at: cx.now,
            news_at: cx.now,
            missing: KeySet::default(),
            answered: KeySet::default(),
        };
        call.ask(cx)?;
        self.calls.push(call);
        Ok(())
    }

    /// Answers a command once a built-in type is on flash.
    pub fn answer_after(&mut self, client: Id, which: Builtin, response: Response) {
        self.storing.push((client, Some(which), response));
    }

    pub fn stored(&mut self, ticket: Id, outcome: Result<()>, cx: &mut Context) {
        if let Some(index) = self.storing.iter().position(|waiter| waiter.0 == ticket) {
            let (client, _, response) = self.storing.remove(index);
            let failure =
                outcome.err().map(|error| error.about("it is done, but not stored").into());
            cx.answer(client, failure.unwrap_or(response));
        }
    }

    pub fn abandon(&mut self, client: Id) {
        self.calls.retain(|call| call.client != client);
    }

    /// Returns whether a call has ended.
    pub fn advance(&mut self, flash: &mut Queue, cx: &mut Context) -> bool {
        let (digest, count) = (cx.service.node.state.digest(), self.calls.len());
        // Without a daemon there are no peers, and this node's own answer is all that comes.
        let is_alone = !cx.service.serving;
        let reads = self.seen != digest && (self.look_at <= cx.now || is_alone) && count > 0;
        if reads {
            (self.seen, self.look_at) = (digest, cx.now + PACE);
        }
        self.due = None;
        for mut call in std::mem::take(&mut self.calls) {
            let is_late = call.deadline() <= cx.now;
            if reads || is_late {
                call.gather(cx);
            }
            if let Purpose::List(listing) = &mut call.purpose {
                listing.follow(&cx.service.node.state);
            }
            let goes_on = match call.missing.is_empty() || (is_alone && !call.answered.is_empty()) {
                true => Ok(false),
                false if call.deadline() <= cx.now => call.persist(cx),
                false => Ok(true),
            };
            if goes_on == Ok(true) {
                let unread = (self.seen != digest).then_some(self.look_at);
                self.due = earliest(earliest(self.due, unread), Some(call.deadline()));
                self.calls.push(call);
                continue;
            }
            match goes_on {
                Ok(_) => call.conclude(&mut self.heard, flash, cx),
                Err(error) => cx.answer(call.client, error.into()),
            }
        }
        for (client, which, _) in &mut self.storing {
            which.take().inspect(|which| flash.push(Waiter::Roll(*client, (*which).into())));
        }
        self.calls.len() < count
    }
}
