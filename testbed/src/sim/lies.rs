//! What a stolen router can offer its peers that no command would write.

use anyhow::{Context, Result};
use rand::RngExt;
use shared_state::engine::Input;
use shared_state::state::limits::MAX_CHANGES;
use shared_state::state::{
    Cause, Content, Entry, FORTUNES, Identity, Kind, Slot, State, TypeId, Value, Write,
};

use super::Sim;
use super::router::type_id;
use crate::data::{Batch, Millis};
use crate::keys;
use crate::scenario::step::Untruth;

/// A record by which all before the generation 100 is gone.
const DROP_ALL: &str = "\"640000\"";

fn put(state: &mut State, name: &str, key: &str, value: Option<&str>, now: Millis) -> Result<()> {
    let id = TypeId::new(Kind::Multiwriter, name)?;
    let content = Content::from(value.map(Value::parse).transpose()?);
    let entry =
        Entry { changes: 1000, fortune: FORTUNES.start, ..Entry::relayed("thief", content) };
    state.replace(&id, &key.into(), Slot::new(entry), Cause::Rewrite, now);
    Ok(())
}

impl Sim {
    /// Returns whether the node had what that takes.
    pub(super) fn tell_lie(&mut self, node: usize, batch: &Batch, how: Untruth) -> Result<bool> {
        let names: Vec<String> = self.routers.iter().map(|it| it.board.hostname.clone()).collect();
        let (router, random, id) = (&mut self.routers[node], &mut self.random, type_id(&batch.of)?);
        let (now, own) = (
            router.clock.read(self.now),
            Identity::parse(keys::node_file(&router.name).as_bytes())?,
        );
        let state =
            &mut router.daemon.as_mut().context("it is off")?.engine.service_mut().node.state;
        let path = format!("{}/{}", id.kind().as_str(), id.name());
        let (key, json) = batch.values.first().context("it names no key")?;
        let held = state.slot(&id, key).map(|slot| slot.entry.clone());
        let values = vec![(key.as_str().into(), json.as_deref().map(Value::parse).transpose()?)];
        let write = Write {
            id: id.clone(),
            values,
            ttl: Millis::from(batch.ttl.unwrap_or(0)) * 1000,
            wall: 0,
        };
        let mut slots = state.prepare(write, now).unwrap_or_default();
        let Some((_, Slot { entry, .. })) = slots.first_mut() else { return Ok(false) };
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
                entry.author = names[random.random_range(0..names.len())].as_str().into();
                entry.extra = held.and_then(|held| held.extra);
            }
            (Untruth::Unsigned, _) => entry.extra = None,
            // The thief's own good signature, for another fortune.
            (Untruth::Altered, _) if random.random() => entry.fortune ^= 2,
            (Untruth::Altered, Some(held)) => entry.extra = held.extra,
            (Untruth::Replayed, Some(held)) if held.content.value().is_some() => {
                *entry = Entry { changes: (held.changes + 1000).min(MAX_CHANGES), ..held };
            }
            (Untruth::UnsignedDrop, _) => put(state, "_ss-gone", &path, Some(DROP_ALL), now)?,
            (Untruth::Policy, _) => {
                let policy = TypeId::new(Kind::Multiwriter, "_ss-policy")?;
                let real = self.routers.iter().filter_map(|it| it.state()?.table(&policy));
                let keys: Vec<_> =
                    real.flat_map(|table| table.slots()).map(|(key, _)| key.clone()).collect();
                let daemon = self.routers[node].daemon.as_mut().context("it is off")?;
                let state = &mut daemon.engine.service_mut().node.state;
                keys.iter().try_for_each(|key| put(state, policy.name(), key, None, now))?;
                self.feed(node, Input::Tick);
                return Ok(true);
            }
            _ => return Ok(false),
        }
        if matches!(how, Untruth::Backdated | Untruth::Inflated | Untruth::Impostor) {
            own.sign(&path, &mut slots);
        }
        for (key, slot) in slots.into_iter().filter(|_| how != Untruth::UnsignedDrop) {
            // As its own write, the node would repeat it with a good signature.
            state.replace(&id, &key, Slot { claim: None, ..slot }, Cause::Rewrite, now);
        }
        self.feed(node, Input::Tick);
        Ok(true)
    }
}
