//! `status --node` and `peers --node`. The question names one node, and that answers with what it would print.

use crate::codec::binary::{Put, Reader};
use crate::codec::json;
use crate::control::{Format, Page, Response};
use crate::entry::{Dots, Kind, TypeId};
use crate::error::{Error, OneLine, Result, exit};
use crate::node::commands::{peers, status};
use crate::node::{Node, roster};
use crate::state::{State, Table};
use crate::time::Instant;

/// The most ranges of dots in one question. Further types are compared by their counts.
const MAX_RANGES: usize = 4096;

#[derive(Clone)]
pub struct Inspection {
    /// The node's row in the list.
    pub row: String,
    pub page: Page,
    format: Format,
    held: Vec<Held>,
}

/// What the asker holds of one type.
#[derive(Clone)]
struct Held {
    id: TypeId,
    values: u64,
    /// The dots of those values. An expiring type has none, since its entries are renewed all the time.
    dots: Dots,
}

impl Held {
    /// How many of these entries a node lacks. It does not lack a write that it knows to have ended.
    fn lacking_on(&self, state: &State) -> u64 {
        let table = state.tables.get(&self.id);
        if self.dots.is_empty() {
            return self.values.saturating_sub(table.map_or(0, Table::value_count) as u64);
        }
        let ended =
            state.tables.endings(&self.id).all.iter().filter_map(|ending| ending.entry.ends());
        let unheld = self.dots.without(&table.map(value_dots).unwrap_or_default());
        ended.fold(unheld, |lacking, ended| lacking.without(ended)).count()
    }
}

fn value_dots(table: &Table) -> Dots {
    let values =
        table.writes().iter().filter(|(_, slot)| slot.is_live() && !slot.entry.is_tombstone());
    Vec::from_iter(values.map(|(_, slot)| slot.entry.dot)).into()
}

impl Inspection {
    pub fn new(state: &State, name: &str, page: Page, format: Format) -> Result<Self> {
        let listed = roster::listed(state);
        let row = listed.find(name, &|_| true)?;
        if roster::is_upstream(&row.version) {
            return Err(Error::input(format!(
                "{} runs upstream's programs, which cannot be asked",
                row.name
            )));
        }
        let (mut held, mut ranges) = (Vec::new(), 0);
        for table in state.tables.visible().filter(|_| page == Page::Status) {
            let dots = (table.id().kind() == Kind::Multiwriter).then(|| value_dots(table));
            let dots = dots.filter(|dots| ranges + dots.ranges() <= MAX_RANGES).unwrap_or_default();
            ranges += dots.ranges();
            held.push(Held { id: table.id().clone(), values: table.value_count() as u64, dots });
        }
        Ok(Self { row: row.key.to_string(), page, format, held })
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = vec![self.page as u8, self.format as u8];
        out.text(&self.row);
        for Held { id, values, dots } in &self.held {
            id.encode(&mut out);
            out.number(*values);
            dots.encode(&mut out);
        }
        out
    }

    pub fn decode(mut input: Reader<'_>) -> Result<Self> {
        let ([page, json], row, mut held) = (input.array()?, input.text()?.into(), Vec::new());
        let page = *[Page::Status, Page::Peers]
            .get(usize::from(page))
            .ok_or_else(|| Error::protocol("unknown page"))?;
        while !input.is_empty() {
            held.push(Held {
                id: TypeId::decode(&mut input)?,
                values: input.number()?,
                dots: Dots::decode(&mut input)?,
            });
        }
        Ok(Self { row, page, format: Format::json_if(json != 0), held })
    }

    /// The answer of the node that is asked.
    pub fn answer(&self, node: &mut Node, now: Instant) -> Vec<u8> {
        let kept = self.held.iter().filter(|held| node.state.room.keeps(&held.id));
        let lacks = kept.map(|held| (&held.id, held.lacking_on(&node.state)));
        let lacks = Vec::from_iter(lacks.filter(|(_, count)| *count > 0));
        let mut response = match self.page {
            Page::Status => status::status(node, self.format, Some(&lacks), now),
            Page::Peers => Ok(peers::show(node, self.format, now)).into(),
        };
        let mut out = vec![u8::from(response.error().is_some())];
        out.append(&mut response.output);
        out
    }

    /// What the asker prints for that answer. Another node's text must not drive a terminal, or pass for JSON.
    pub fn read_answer(&self, mut answer: Reader<'_>) -> Result<Response> {
        let (has_problem, text) = (answer.byte()? != 0, json::decode(answer.0)?);
        let output = match self.format {
            Format::Json => json::check(text)?.into(),
            Format::Text => text.lines().map(|line| format!("{}\n", OneLine(line))).collect(),
        };
        Ok(Response::from(Ok(output)).or_failure(if has_problem {
            Err(Error::new(exit::FAILURE, ""))
        } else {
            Ok(())
        }))
    }
}
