//! `nodes`: the listed nodes, with what they and their neighbours have answered.

use std::rc::Rc;

use super::responder::lasting_digest;
use super::standing;
use super::standing::{Health, Standing};
use crate::codec::binary::Reader;
use crate::control::{Response, View};
use crate::entry::limits::MAX_AUTHOR;
use crate::entry::{Builtin, KeyMap};
use crate::error::Result;
use crate::node::naming::Named;
use crate::node::roster::is_upstream;
use crate::node::{Node, naming, roster};
use crate::state::{KeepList, State};
use crate::time::{Duration, Instant};
use crate::trust::Verb;

/// The most nodes that are shown as asking to join.
const MAX_ASKERS: usize = 64;
/// The most digests of this node's state that another node's digest is compared with.
const MAX_DIGESTS: usize = 4096;
/// An upstream node counts as reachable if a neighbour has heard it within this time. Lua nodes sync
/// every 5 minutes.
const RECENT: Duration = Duration::from_mins(11);

struct Report {
    name: Rc<str>,
    version: String,
    digest: u64,
    keeps: KeepList,
    is_troubled: bool,
    problems: Vec<String>,
    at: Instant,
}

pub struct Listing {
    view: View,
    checks: bool,
    askers: Vec<Named>,
    /// The digests that this node has had during the call. A node with any of them counts as in step,
    /// since a change may be on its way.
    digests: Vec<u64>,
    reports: KeyMap<Report>,
    /// What neighbours report of each node: when they last heard it and, if it answers them, whether it
    /// is in step.
    hearsay: KeyMap<(Instant, Option<bool>)>,
}

impl Listing {
    pub fn new(view: View, checks: bool) -> Self {
        Self {
            view,
            checks,
            askers: Vec::new(),
            digests: Vec::new(),
            reports: KeyMap::default(),
            hearsay: KeyMap::default(),
        }
    }

    pub fn follow(&mut self, state: &State) {
        let digest = lasting_digest(state, &KeepList::default());
        if self.digests.last() != Some(&digest) && self.digests.len() < MAX_DIGESTS {
            self.digests.push(digest);
        }
    }

    /// Takes what can be read of a node's report.
    pub fn add(&mut self, row: &str, name: &Rc<str>, report: Reader<'_>, now: Instant) {
        let _ = self.read(row, name.clone(), report, now);
    }

    fn read(
        &mut self,
        row: &str,
        name: Rc<str>,
        mut input: Reader<'_>,
        now: Instant,
    ) -> Result<()> {
        let (version, digest) = (input.text()?.into(), input.word()?);
        let (keeps, [is_troubled, count]) = (KeepList::from_bytes(input.bytes()?), input.array()?);
        let problems = (0..count).map(|_| input.text().map(String::from)).collect::<Result<_>>()?;
        let report = Report {
            name,
            version,
            digest,
            keeps,
            is_troubled: is_troubled != 0,
            problems,
            at: now,
        };
        self.reports.insert(row.into(), report);
        for _ in 0..input.byte()? {
            let (name, key) = (input.text()?, hex::encode(input.array::<32>()?));
            if self.askers.len() < MAX_ASKERS && name.len() <= MAX_AUTHOR {
                naming::add(&mut self.askers, name, &key);
            }
        }
        while !input.is_empty() {
            let (name, seconds, standing) = (input.text()?, input.number()?, input.byte()?);
            let heard = now - Duration::from_secs(seconds.min(u32::MAX.into()) as u32);
            if self.hearsay.get(name).is_none_or(|known| known.0 < heard) {
                self.hearsay.insert(name.into(), (heard, (standing > 0).then_some(standing > 1)));
            }
        }
        Ok(())
    }

    /// What the command prints. `heard` holds when earlier calls heard of each node, and is updated.
    pub fn conclude(
        mut self,
        heard: &mut KeyMap<Instant>,
        node: &mut Node,
        now: Instant,
    ) -> Response {
        let trust = &node.state.trust;
        self.askers.retain(|it| {
            !trust.membership.lets_in(&it.key) && !trust.says(Verb::Revoke, "", &it.key)
        });
        let standings = self.standings(heard, &node.state, now);
        let output = match self.view {
            View::Table(format) => standing::table(&standings, &self.askers, format, now),
            View::Metrics => standing::metrics(&standings, &self.askers, now),
        };
        let check = if self.checks { standing::check(&standings) } else { Ok(()) };
        node.askers = self.askers;
        Response::from(Ok(output)).or_failure(check)
    }

    fn standings(&self, heard: &mut KeyMap<Instant>, state: &State, now: Instant) -> Vec<Standing> {
        let mut nodes = roster::listed(state);
        for (row, report) in self.reports.iter() {
            if *row != state.author.node_id
                && state.tables.value(&Builtin::Nodes.into(), row).is_none()
            {
                nodes.add(row, &report.name, &report.version, "");
            }
        }
        let (mut standings, earlier) = (Vec::new(), std::mem::take(heard));
        for row in nodes.iter() {
            let (report, hearsay) = (self.reports.get(&row.key), self.hearsay.get(&row.name));
            let (name, version) =
                report.map_or((&row.name, &row.version), |it| (&it.name, &it.version));
            let last = report.map(|report| report.at).or(hearsay.map(|said| said.0));
            let last = last.max(earlier.get(&row.key).copied());
            if let Some(last) = last {
                heard.insert(row.key.clone(), last);
            }
            let health = match (report, hearsay) {
                (Some(report), _) => {
                    let agrees = self.digests.contains(&report.digest)
                        || lasting_digest(state, &report.keeps) == report.digest;
                    Health::Reachable { in_step: agrees && !report.is_troubled }
                }
                (None, Some((at, Some(in_step)))) if is_upstream(version) && now - *at < RECENT => {
                    Health::Reachable { in_step: *in_step }
                }
                // Nobody can ask an upstream node that is nobody's neighbour.
                (None, None) if is_upstream(version) && !roster::has_row(&state.tables, name) => {
                    Health::Unknown
                }
                (None, _) => Health::Unreachable,
            };
            standings.push(Standing {
                name: name.to_string(),
                label: nodes.label(row),
                id: row.id().unwrap_or_default().into(),
                version: version.clone(),
                public_key: row.public_key.clone(),
                health,
                heard: last,
                problems: report.map(|report| report.problems.clone()).unwrap_or_default(),
            });
        }
        standings
    }
}
