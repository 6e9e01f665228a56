//! What a stolen router can offer its peers that no command would write.

use anyhow::{Context, Result};
use rand::RngExt;
use shared_state::internals::engine::Input;
use shared_state::internals::entry::limits::MAX_CHANGES;
use shared_state::internals::entry::{
    Cause, Content, Dot, Dots, Entry, FORTUNES, Key, Kind, Slot, Slots, TypeId, Value,
};
use shared_state::internals::state::{Rewrite, Write, sweep};
use shared_state::internals::time::{Duration, Instant};
use shared_state::internals::trust::Identity;

use super::Sim;
use super::router::type_id;
use crate::data::Batch;
use crate::keys;
use crate::scenario::step::Untruth;

impl Sim {
    /// The dots of all that any node holds of a type, endings included.
    fn all_dots(&self, id: &TypeId) -> Dots {
        let mut dots = Dots::default();
        for state in self.routers.iter().filter_map(|router| router.state()) {
            if let Some(table) = state.tables.get(id) {
                dots.add(&state.author.dots_to_drop(table));
            }
            dots.add(&state.tables.endings(id).dots());
        }
        dots
    }

    /// Returns whether the node had what that takes.
    pub(super) fn tell_lie(&mut self, node: usize, batch: &Batch, how: Untruth) -> Result<bool> {
        let id = match how {
            Untruth::Policy => TypeId::new(Kind::Multiwriter, "_ss-policy")?,
            _ => type_id(&batch.of)?,
        };
        let Some(slots) = self.invent(node, &id, batch, how)? else { return Ok(false) };
        let router = &mut self.routers[node];
        let now = Instant::from_millis(router.clock.read(self.now));
        let state = &mut router.daemon.as_mut().context("it is off")?.engine.node_mut().state;
        for (key, slot) in slots {
            // As its own write, the node would sign it anew.
            state.adopt(&id, &key, Slot { own: false, ..slot }, Cause::Rewrite, now);
        }
        sweep::sweep(&mut state.tables, &id, now);
        self.changed.insert(node);
        self.feed(node, Input::Tick);
        Ok(true)
    }

    fn invent(
        &mut self,
        node: usize,
        id: &TypeId,
        batch: &Batch,
        how: Untruth,
    ) -> Result<Option<Slots>> {
        let (everything, random) = (self.all_dots(id), &mut self.random);
        let stranger =
            self.routers[random.random_range(0..self.routers.len())].board.hostname.clone();
        if how == Untruth::Policy {
            let ending = Entry::relayed("", Content::ending(everything));
            let ending = Entry {
                dot: Dot::first(random.random()),
                changes: 1000,
                firsthand: true,
                ..ending
            };
            return Ok(Some(vec![(Key::default(), Slot::new(ending))]));
        }
        let router = &mut self.routers[node];
        let (now, own) = (
            Instant::from_millis(router.clock.read(self.now)),
            Identity::parse(keys::node_file(&router.name).as_bytes())?,
        );
        let state = &mut router.daemon.as_mut().context("it is off")?.engine.node_mut().state;
        let (key, json) = batch.values.first().context("it names no key")?;
        let held = state.tables.slot(id, key).map(|slot| slot.entry.clone());
        let write = match how {
            Untruth::UnsignedDrop | Untruth::SweepingDrop => Write::ending(id.clone(), everything),
            _ => Write::new(
                id.clone(),
                vec![(key.as_str().into(), json.as_deref().map(Value::parse).transpose()?)],
            ),
        };
        let ttl = Duration::from_secs(batch.ttl.unwrap_or(0));
        let mut slots = state
            .prepare(Write { ttl, rewrite: Rewrite::Always, ..write }, now)
            .unwrap_or_default();
        let Some((_, Slot { entry, .. })) = slots.last_mut() else { return Ok(None) };
        match (how, held) {
            (Untruth::Backdated, held) => {
                let changes =
                    held.map_or(0, |held| held.changes.saturating_sub(random.random_range(0..2)));
                (entry.changes, entry.fortune) = (changes, FORTUNES.end - 1);
            }
            (Untruth::Inflated, _) => {
                entry.changes =
                    [1000, (1 << 30) - 2, (1 << 30) - 1, MAX_CHANGES][random.random_range(0..4)];
            }
            (Untruth::Impostor, held) => {
                entry.author = stranger.as_str().into();
                entry.extra = held.and_then(|held| held.extra);
            }
            (Untruth::SweepingDrop, _) => {}
            (Untruth::Unsigned | Untruth::UnsignedDrop, _) => {
                slots.iter_mut().for_each(|(_, slot)| slot.entry.extra = None);
            }
            // The thief's own good signature, for another fortune.
            (Untruth::Altered, _) if random.random() => entry.fortune ^= 2,
            (Untruth::Altered, Some(held)) => entry.extra = held.extra,
            (Untruth::Replayed, Some(held)) if held.content.value().is_some() => {
                *entry = Entry { changes: (held.changes + 1000).min(MAX_CHANGES), ..held };
            }
            _ => return Ok(None),
        }
        if how.is_signed() {
            own.sign(&format!("{}/{}", id.kind().as_str(), id.name()), &mut slots);
        } else if matches!(how, Untruth::Altered | Untruth::Replayed) {
            // The ending that goes with it would count.
            slots.drain(..slots.len() - 1);
        }
        Ok(Some(slots))
    }
}
