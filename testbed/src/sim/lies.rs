//! What a stolen router can offer its peers that no command would write.

use anyhow::{Context, Result};
use rand::RngExt;
use shared_state::internals::engine::Input;
use shared_state::internals::state::limits::MAX_CHANGES;
use shared_state::internals::state::{
    Cause, Content, Dot, Dots, Entry, FORTUNES, Identity, Insistence, Key, Kind, Slot, Slots,
    TypeId, Value, Write,
};

use super::Sim;
use super::router::type_id;
use crate::data::{Batch, Millis};
use crate::keys;
use crate::scenario::step::Untruth;

impl Sim {
    /// The names of all that any node holds of a type, endings included.
    fn all_names(&self, id: &TypeId) -> Dots {
        let mut names = Dots::default();
        for state in self.routers.iter().filter_map(|router| router.state()) {
            names.add(&state.held_dots(id));
            names.add(&state.ending_dots(id));
        }
        names
    }

    /// Returns whether the node had what that takes.
    pub(super) fn tell_lie(&mut self, node: usize, batch: &Batch, how: Untruth) -> Result<bool> {
        let id = match how {
            Untruth::Policy => TypeId::new(Kind::Multiwriter, "_ss-policy")?,
            _ => type_id(&batch.of)?,
        };
        let Some(slots) = self.invent(node, &id, batch, how)? else { return Ok(false) };
        let router = &mut self.routers[node];
        let now = router.clock.read(self.now);
        let state =
            &mut router.daemon.as_mut().context("it is off")?.engine.service_mut().node.state;
        for (key, slot) in slots {
            // As its own write, the node would sign it anew.
            state.adopt(&id, &key, Slot { own: false, ..slot }, Cause::Rewrite, now);
        }
        state.sweep(&id, now);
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
        let (everything, random) = (self.all_names(id), &mut self.random);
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
            router.clock.read(self.now),
            Identity::parse(keys::node_file(&router.name).as_bytes())?,
        );
        let state =
            &mut router.daemon.as_mut().context("it is off")?.engine.service_mut().node.state;
        let (key, json) = batch.values.first().context("it names no key")?;
        let held = state.slot(id, key).map(|slot| slot.entry.clone());
        let write = match how {
            Untruth::UnsignedDrop | Untruth::SweepingDrop => Write::ending(id.clone(), everything),
            _ => Write::new(
                id.clone(),
                vec![(key.as_str().into(), json.as_deref().map(Value::parse).transpose()?)],
            ),
        };
        let ttl = Millis::from(batch.ttl.unwrap_or(0)) * 1000;
        let mut slots = state
            .prepare(Write { ttl, insists: Insistence::Always, ..write }, now)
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
