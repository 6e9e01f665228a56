//! Which markers a purge ends, and when a node begins one by itself.

use std::sync::Arc;

use super::asker::{Asker, Purpose, names};
use crate::engine::Context;
use crate::error::{Error, Result, exit};
use crate::service::roster::is_older;
use crate::state::limits::{ENTRY_OVERHEAD, MAX_VALUE};
use crate::state::{Builtin, Gone, Key, Kind, Slot, State, Table, TypeId};
use crate::time::{Duration, Instant};

/// The most bytes of a type's record. As text, two of them have to fit into one value.
const MAX_RECORD: usize = MAX_VALUE / 4 - 1024;
/// A purge costs a roll call and a compaction on every node. So markers go soon only if there are so
/// many more, and a quarter of the type, if they take its room, or if so many types have nothing else.
pub const MANY: usize = 128;
const MANY_EMPTIED: usize = 64;
const SOON: Duration = Duration::from_secs(1);
/// The wait after a try that left markers doubles from the first to the second. That is also how long
/// a few markers stay.
const RETRY: Duration = Duration::from_secs(30);
const DAY: Duration = Duration::from_mins(24 * 60);

/// What ends a type's markers, and their number, unless that is none or would not fit. Without a
/// `generation` it takes only those whose lineage is whole, and that the `earlier` plan took.
pub fn plan(
    state: &State,
    id: &TypeId,
    generation: u64,
    earlier: Option<&Gone>,
) -> Option<(Gone, usize)> {
    let goes = |key: &Key, slot: &Slot| {
        // A conflict that comes back does no harm.
        let is_safe = id.is_builtin() || slot.entry.has_whole_lineage();
        generation > 0 || (is_safe && earlier.is_none_or(|plan| plan.has(key, &slot.entry)))
    };
    let table = state.table(id)?;
    let plan = Gone::sparing(table, generation, &goes);
    let count = table.slots().filter(|(key, slot)| plan.has(key, &slot.entry)).count();
    let record = plan.join(state.gone(id).map_or(&plan, |known| known));
    (count > 0 && record.encode().len() <= MAX_RECORD).then_some((plan, count))
}

/// An older node would keep what is gone, and could write no more to the type.
pub fn refuse_beside_older(verb: &str, cx: &Context) -> Result<()> {
    let listed = cx.service.listed();
    let mut older = listed.iter().filter(|(_, version)| is_older(version)).map(|(name, _)| name);
    match names(&mut older) {
        names if names.is_empty() => Ok(()),
        names => Err(Error::new(
            exit::FORBIDDEN,
            format!(
                "nothing was {verb}: older programs run on {names}; upgrade them, or use 'nodes \
                 forget' for those that are gone"
            ),
        )),
    }
}

struct Due {
    id: TypeId,
    at: Instant,
    tries: u32,
    /// The fewest markers that it has had since the last try.
    markers: usize,
}

#[derive(Default)]
pub struct Schedule {
    types: Vec<Due>,
    /// The digests of the state and of the list of nodes, at the last look.
    seen: (u64, u64),
    pub due: Option<Instant>,
}

impl Schedule {
    /// Whoever has removed a key sees to its marker, and the first node of the list to all.
    fn review(&mut self, state: &State, has_new_list: bool, now: Instant) {
        let mut listed = state
            .builtin(Builtin::Nodes)
            .slots()
            .filter(|(_, s)| s.entry.content.value().is_some());
        let is_first = listed.next().is_some_and(|(name, _)| *name == state.hostname);
        let tables = || {
            let is_lasting = |id: &TypeId| id.kind() == Kind::Multiwriter && id.is_reclaimable();
            state.all_tables().filter(move |table| table.markers() > 0 && is_lasting(table.id()))
        };
        let is_emptied = |table: &&Table| table.values() == 0;
        let (emptied, mut earlier) =
            (tables().filter(is_emptied).count(), std::mem::take(&mut self.types));
        for table in tables().filter(|table| table.has_own_markers() || is_first) {
            let mut due = match earlier.iter().position(|due| due.id == *table.id()) {
                Some(index) => earlier.remove(index),
                None => Due { id: table.id().clone(), at: now + DAY, tries: 0, markers: 0 },
            };
            if table.markers() < due.markers {
                (due.markers, due.tries, due.at) = (0, 0, now + DAY);
            }
            let is_crowding =
                state.room_for(table.id(), true) < table.markers() * ENTRY_OVERHEAD / 4;
            let is_ripe = table.markers() >= due.markers + MANY.max(table.len() / 4)
                || (is_crowding && table.markers() > due.markers + due.markers / 4)
                || (due.tries == 0 && emptied >= MANY_EMPTIED && is_emptied(&table));
            if is_ripe || (has_new_list && due.tries > 0) {
                due.at = due.at.min(now + if table.has_own_markers() { SOON } else { RETRY });
            }
            self.types.push(due);
        }
    }

    pub fn advance(&mut self, asker: &mut Asker, cx: &mut Context) {
        let state = &cx.service.node.state;
        let seen = (state.digest(), state.builtin(Builtin::Nodes).digest());
        if self.seen != seen {
            self.review(state, self.seen.1 != seen.1, cx.now);
            self.seen = seen;
        }
        while !asker.is_purging()
            && let Some(due) = self.types.iter_mut().find(|due| due.at <= cx.now)
        {
            let (state, id) = (&cx.service.node.state, &due.id);
            due.markers = state.table(id).map_or(0, Table::markers);
            (due.at, due.tries) = (cx.now + RETRY.doubled(due.tries, DAY), due.tries + 1);
            if state.check_writable(None).is_ok()
                && state.policy.keeps.has(id)
                && !state.is_protected(id)
                // Half of the room for records is kept for commands.
                && (state.gone(id).is_some()
                    || state.builtin(Builtin::Gone).bytes() < state.limits.builtin() / 2)
                && !cx.service.listed().iter().any(|(_, version)| is_older(version))
                && let Some((plan, count)) = plan(state, id, 0, None)
            {
                // It is tried again later.
                let _ =
                    asker.call(None, Purpose::Purge(id.clone(), Arc::new(plan), count, true), cx);
            }
        }
        self.due = self.types.iter().map(|due| due.at).min().filter(|_| !asker.is_purging());
    }
}
