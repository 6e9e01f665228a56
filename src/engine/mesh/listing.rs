//! `nodes`: the listed nodes, with what they and their neighbours have answered.

use std::rc::Rc;

use super::responder::lasting_digest;
use crate::codec::binary::Reader;
use crate::codec::json;
use crate::control::Format;
use crate::entry::{Builtin, KeyMap};
use crate::error::{OneLine, Result};
use crate::node::columns::{Cell, Columns};
use crate::node::roster;
use crate::node::roster::is_upstream;
use crate::state::{KeepList, State};
use crate::time::{Duration, Instant};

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
    format: Format,
    /// The digests that this node has had during the call. A node with any of them counts as in step,
    /// since a change may be on its way.
    digests: Vec<u64>,
    reports: KeyMap<Report>,
    /// What neighbours report of each node: when they last heard it and, if it answers them, whether it
    /// is in step.
    hearsay: KeyMap<(Instant, Option<bool>)>,
}

impl Listing {
    pub fn new(format: Format) -> Self {
        Self { format, digests: Vec::new(), reports: KeyMap::default(), hearsay: KeyMap::default() }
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
        while !input.is_empty() {
            let (name, seconds, standing) = (input.text()?, input.number()?, input.byte()?);
            let heard = now - Duration::from_secs(seconds.min(u32::MAX.into()) as u32);
            if self.hearsay.get(name).is_none_or(|known| known.0 < heard) {
                self.hearsay.insert(name.into(), (heard, (standing > 0).then_some(standing > 1)));
            }
        }
        Ok(())
    }

    /// Formats the table of nodes. `heard` holds when earlier calls heard of each node, and is updated.
    pub fn render(&self, heard: &mut KeyMap<Instant>, state: &State, now: Instant) -> String {
        let mut nodes = roster::listed(state);
        for (row, report) in self.reports.iter() {
            if *row != state.author.node_id
                && state.tables.value(&Builtin::Nodes.into(), row).is_none()
            {
                nodes.add(row, &report.name, &report.version);
            }
        }
        let (mut rows, mut lines, earlier) = (Vec::new(), String::new(), std::mem::take(heard));
        for row in nodes.iter() {
            let (report, hearsay) = (self.reports.get(&row.key), self.hearsay.get(&row.name));
            let (name, version) =
                report.map_or((&row.name, &row.version), |it| (&it.name, &it.version));
            let last = report.map(|report| report.at).or(hearsay.map(|said| said.0));
            let last = last.max(earlier.get(&row.key).copied());
            if let Some(last) = last {
                heard.insert(row.key.clone(), last);
            }
            let (reachable, in_step) = match (report, hearsay) {
                (Some(report), _) => {
                    let agrees = self.digests.contains(&report.digest)
                        || lasting_digest(state, &report.keeps) == report.digest;
                    (Cell::Flag(true), Cell::Flag(agrees && !report.is_troubled))
                }
                (None, Some((at, Some(in_step)))) if is_upstream(version) && now - *at < RECENT => {
                    (Cell::Flag(true), Cell::Flag(*in_step))
                }
                // Nobody can ask an upstream node that is nobody's neighbour.
                (None, None) if is_upstream(version) && !roster::has_row(&state.tables, name) => {
                    (Cell::Absent, Cell::Absent)
                }
                (None, _) => (Cell::Flag(false), Cell::Flag(false)),
            };
            let problems = report.map_or(&[][..], |report| &report.problems);
            for problem in problems {
                lines +=
                    &format!("\nProblem on {}: {}", OneLine(&nodes.label(row)), OneLine(problem));
            }
            let problems = match self.format {
                Format::Json => Cell::Json(json::strings(problems)),
                Format::Text => Cell::Number(problems.len() as u64),
            };
            let last = Cell::since(last, now);
            rows.push(vec![
                Cell::text(name),
                Cell::text(version),
                reachable,
                in_step,
                last,
                problems,
                Cell::text(row.id().unwrap_or_default()),
            ]);
        }
        let names = &["name", "version", "reachable", "in_step", "last_heard", "problems", "id"];
        let table = Columns { names, rows };
        if self.format == Format::Json { table.json() } else { table.plain("") + &lines }
    }
}
