//! The operations of a history: what each may end, and how the shipped code carries it out.

use super::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Set(&'static str),
    Conditional(&'static str),
    Remove(&'static str),
    Drop,
    /// A drop after a roll call that every node has answered.
    DropEverywhere,
    Purge,
    Clear,
    /// A write without a name, with this counter.
    Lua(&'static str, u64),
    /// Only passes on a write that the node has raised.
    Relay,
}

impl Search {
    /// Adds an operation to the history, and returns the replica after it, unless it does nothing.
    pub(super) fn operate(
        &mut self,
        node: usize,
        before: &Replica,
        operation: Operation,
    ) -> Option<Replica> {
        let (id, index, table) = (self.id.clone(), self.facts.len(), &before.table);
        let (held, mut after) = (self.held(table), before.clone());
        let label = (node, operation);
        if let Lua(key, changes) = operation {
            let text = format!(r#"{{"changes":{changes},"fortune":{index},"data":"{index}"}}"#);
            let (key, entry) =
                (Key::from(key), shape::read_multiwriter(key, &text, false).unwrap());
            let made = Some((key.clone(), entry.clone()));
            self.facts.push(Fact { label, ends: 0, knew: 0, may_have_known: 0, made });
            self.network.push(Record { key, entry, operation: index, needs: Dots::NONE });
            return Some(after);
        }
        let everywhere = (0..index).filter(|it| self.facts[*it].made.is_some());
        let everywhere = everywhere.fold(0, |bits, write| bits | 1 << write);
        let of_key = |wanted: &str| self.those(held, |key, _| key == wanted);
        let ends = match operation {
            Set(key) => of_key(key),
            Conditional(key) => of_key(key) & !self.losers(table),
            Remove(key) if table.get(key)?.entry.is_tombstone() => return None,
            Remove(key) => of_key(key),
            Drop => held,
            DropEverywhere if everywhere != held => everywhere,
            Purge => self.those(held, |_, entry| entry.is_tombstone()),
            Clear => self.losers(table),
            Relay if self.is_ahead(table) => 0,
            _ => return None,
        };
        if ends == 0 && matches!(operation, Drop | Purge | Clear) {
            return None;
        }

        // The same run as before, and other fortunes.
        let seed = (2 * node) as u8 + u8::from(before.is_reflashed);
        let mut state = crate::state::tests::node(HOSTNAMES[node], seed);
        (0..=before.named).for_each(|_| _ = state.author.next_dot(&state.tables, &id, None));
        state.author.reseed([8 * seed + index as u8; 32]);
        state.tables.resume_with(table);
        // Alice and carol write the same value, and bob another.
        let value = Value::parse(&(node % 2).to_string()).ok();
        let write = |key: &str, value, insists| Write {
            rewrite: insists,
            ..Write::new(id.clone(), vec![(key.into(), value)])
        };
        let ending = |dots: Vec<Dot>| Write::ending(id.clone(), dots.into());
        let all_names = || members(everywhere).map(|write| self.made(write).1.dot).collect();
        let write = match operation {
            Set(key) => write(key, value, Rewrite::Always),
            Conditional(key) => write(key, value, Rewrite::Conditional),
            Remove(key) => write(key, None, Rewrite::Never),
            Drop if self.flaw != Some(Flaw::DropEndsUnseenWrites) => {
                Write::ending(id.clone(), state.dots_to_drop(&id))
            }
            Drop | DropEverywhere => ending(all_names()),
            Purge => ending(state.tombstones(&id)),
            Clear => ending(
                conflicts::in_table(table, None).into_iter().map(|it| it.loser.dot).collect(),
            ),
            Lua(..) | Relay => ending(Vec::new()),
        };
        let mut slots = state.prepare(write, at(0)).unwrap();
        if let Some((_, Slot { entry, .. })) =
            slots.first_mut().filter(|_| self.flaw == Some(Flaw::AbsorbingLosesNames))
            && let Some((dots, earlier)) = entry.ends().zip(table.endings().first())
        {
            entry.content = Content::ending(dots.without(earlier.entry.ends().unwrap()));
        }
        state.apply(&id, slots.clone(), Cause::Local, at(0));

        after.named += slots.len() as u32;
        (after.knows, after.may_know) = (after.knows | 1 << index, after.may_know | 1 << index);
        let made = slots.last().filter(|it| it.1.entry.ends().is_none());
        let made = made.map(|(key, slot)| (key.clone(), slot.entry.clone()));
        made.iter().for_each(|(key, entry)| after.note(index, key, entry));
        self.facts.push(Fact {
            label,
            ends,
            knew: after.knows,
            may_have_known: after.may_know,
            made,
        });
        let needs = state.tables.endings(&id).dots();
        for (key, Slot { entry, .. }) in slots {
            self.network.push(Record { key, entry, operation: index, needs: needs.clone() });
        }
        after.table = state.tables.take_last().unwrap();
        for (key, Slot { entry, .. }) in after.table.writes().iter() {
            if !self.is_sent(entry) {
                let (key, operation) = (key.clone(), self.bit(entry).ilog2() as usize);
                self.network.push(Record {
                    key,
                    entry: entry.clone(),
                    operation,
                    needs: needs.clone(),
                });
            }
        }
        Some(after)
    }
}
