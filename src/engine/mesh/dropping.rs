//! `drop`. An ending has to list every write that it ends, so a drop first asks all nodes which writes they
//! hold. A write that no node reports is not ended, and survives the drop.

use super::messages::{Question, decode_holding, fitting};
use crate::codec::binary::Reader;
use crate::control::{Response, Target};
use crate::engine::flash::{FlashQueue, Waiter};
use crate::engine::io::Id;
use crate::engine::output::Output;
use crate::entry::{Kind, TypeId};
use crate::error::{Error, Result, exit};
use crate::node::commands::endings::Holding;
use crate::node::commands::hints;
use crate::node::{Node, roster};
use crate::state::{State, Table, Tables};
use crate::time::Instant;

pub struct Dropping {
    id: TypeId,
    dry_run: bool,
    /// Every write that this node held at any time that it asked. Other nodes leave these out of their
    /// answers.
    own: Holding,
    others: Holding,
    /// Whether some node holds more than fitted into its answer.
    is_incomplete: bool,
    /// What the user may have meant, if there turns out to be nothing to drop.
    hint: Option<String>,
}

impl Dropping {
    /// Refuses a drop that this node may not make.
    pub fn new(node: &Node, of: &Target, dry_run: bool) -> Result<Self> {
        let state = &node.state;
        let id = node.settings.admit(of)?;
        state.room.check_writable(Some(&id))?;
        state.check_may_end(&id)?;
        let hint = hints::other_kind(&state.tables, of);
        // Upstream's expiring entries have no dots, so they would all come back as new writes.
        let upstream = upstream_nodes(state);
        if id.kind() == Kind::Expiring && !upstream.is_empty() {
            let cause = hint.unwrap_or_else(|| format!(
                "upstream's programs run on {upstream}; upgrade them, or use 'nodes forget' for those \
                 that are gone"
            ));
            return Err(Error::new(exit::FORBIDDEN, format!("nothing was dropped: {cause}")));
        }
        Ok(Self {
            id,
            dry_run,
            own: Holding::default(),
            others: Holding::default(),
            is_incomplete: false,
            hint,
        })
    }

    pub fn note_own_writes(&mut self, node: &mut Node, now: Instant) {
        self.own.add(&Holding::of(node, &self.id, now));
    }

    pub fn question(&self, tables: &Tables) -> Question {
        Question::Drop(
            self.id.clone(),
            tables.get(&self.id).map_or(0, Table::digest),
            fitting(&self.own.dots),
        )
    }

    pub fn add(&mut self, answer: Reader<'_>) {
        let (holding, is_cut) = decode_holding(answer).unwrap_or((Holding::default(), true));
        self.others.add(&holding);
        self.is_incomplete |= is_cut;
    }

    /// Queues the ending for the flash or, in a dry run, answers at once. `silent` names the nodes that have
    /// not answered.
    pub fn conclude(
        mut self,
        client: Id,
        silent: &str,
        flash: &mut FlashQueue,
        node: &mut Node,
        out: &mut Output,
        now: Instant,
    ) {
        self.note_own_writes(node, now);
        let mut to_end = std::mem::take(&mut self.own);
        let mut ends_unshown = node.store.is_partial(&self.id);
        let others_hold_more = !self.others.dots.without(&to_end.dots).is_empty();
        if node.state.tables.is_protected(&self.id) {
            // Anybody can answer a roll call, and this node's signature must not vouch for what they list.
            self.is_incomplete |= others_hold_more;
        } else {
            ends_unshown |= others_hold_more;
            to_end.add(&self.others);
        }
        let response = if to_end.dots.is_empty() && !self.is_incomplete {
            Response::warning(Some(self.nothing_to_drop(silent)))
        } else {
            let text = if to_end.dots.is_empty() {
                String::new()
            } else {
                self.summary(&node.state.tables, ends_unshown)
            };
            Response::from(Ok(text)).warn(self.warning(silent, &node.state))
        };
        if self.dry_run {
            out.answer(client, response);
        } else {
            flash.push(client, Waiter::Drop(self.id, to_end, response));
        }
    }

    /// Counts the values that this node shows. Of what only others hold, it knows just the dots.
    fn summary(&self, tables: &Tables, ends_unshown: bool) -> String {
        let verb = if self.dry_run { "would drop" } else { "dropped" };
        let count = tables.get(&self.id).map_or(0, Table::value_count);
        let noun = if count == 1 { "entry" } else { "entries" };
        let more =
            if ends_unshown { ", and further writes that this node does not show" } else { "" };
        format!("{verb} {count} {noun} of {}{more}", self.id)
    }

    fn nothing_to_drop(&self, silent: &str) -> String {
        let mut text = String::from("nothing was changed: no node that answered has such a type");
        if !silent.is_empty() {
            text += &format!(", and {silent} did not answer");
        }
        if let Some(hint) = &self.hint {
            text += &format!("; {hint}");
        }
        text
    }

    fn warning(&self, silent: &str, state: &State) -> Option<String> {
        if self.is_incomplete {
            return Some("some nodes hold more of the type: run it again".into());
        }
        if !silent.is_empty() {
            return Some(format!(
                "{silent} did not answer, and will drop it when back, but for the writes that no \
                 other node had"
            ));
        }
        let upstream = upstream_nodes(state);
        (!upstream.is_empty())
            .then(|| format!("upstream's programs keep their copy, on {upstream}"))
    }
}

fn upstream_nodes(state: &State) -> String {
    roster::listed(state).join(&|row| roster::is_upstream(&row.version))
}
