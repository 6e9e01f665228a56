//! What became of each command on a key.

use super::Subject;
use crate::data::Ack;
use crate::history::{Act, Operation, Sighting};
use crate::text::{counted, excerpt, moment};

impl Subject<'_> {
    /// Such as `a wrote 5, which lost to its rival 6 by b`.
    pub(super) fn tell(&self, index: usize) -> String {
        let operation = &self.track.operations[index];
        let name = self.scene.name(operation.node);
        let command = match operation.value() {
            Some(value) if operation.is_foreign && self.was_loaded() => {
                format!("{name} loaded {}", excerpt(value))
            }
            _ => format!("{name} {}", operation.act),
        };
        let fate = match (&operation.ack, &operation.act) {
            (Ack::Refused(cause), _) => Some(format!("but the command was refused: {cause}")),
            (Ack::Absent, _) => Some("but did not have the key".into()),
            (_, Act::Write(_)) => self.rivalry(operation).or_else(|| self.ending(index)),
            (_, Act::Remove) => self.rivalry(operation),
            _ => None,
        };
        let unanswered = (operation.ack == Ack::Unknown).then(|| "with no answer".into());
        Vec::from_iter([command].into_iter().chain(unanswered).chain(fate)).join(", ")
    }

    fn was_loaded(&self) -> bool {
        let mut batches = self.scene.scenario.captures.values().flat_map(|it| it.batches());
        batches.any(|it| it.of == *self.of && it.values.iter().any(|(key, _)| key == self.key))
    }

    /// What `conflicts` says of a write at the end.
    fn rivalry(&self, write: &Operation) -> Option<String> {
        self.scene.nodes().filter_map(|node| self.last(node)).find_map(|seen| {
            let row = seen.listed.iter().find(|row| row.value.as_deref() == write.value())?;
            Some(match (row.has_lost, &seen.value) {
                (false, _) => "which the policy voids".into(),
                (_, None) => "which lost to a rival removal".into(),
                (_, Some(value)) => {
                    format!(
                        "which lost to its rival {} by {}",
                        excerpt(value),
                        excerpt(seen.author())
                    )
                }
            })
        })
    }

    /// How far a value came, and what ended it.
    fn ending(&self, index: usize) -> Option<String> {
        let (write, record) = (&self.track.operations[index], self.scene.record);
        let is_it = |seen: &Sighting| self.are_alike(seen.value.as_deref(), write.value());
        let saw_it = |later: &&Operation| {
            let before = self.track.before(later.node, later.serials.start);
            let replaces = !matches!(later.act, Act::Purge | Act::Clear) && later.act != write.act;
            later.was_made() && replaces && before.is_some_and(is_it)
        };
        if let Some(later) = self.track.operations[index + 1..].iter().find(saw_it) {
            let verb = if later.value().is_some() { "replaced" } else { "removed" };
            return Some(format!("which {} saw and {verb}", self.scene.name(later.node)));
        }
        let holders = self.holders(write.value()).len();
        if holders > 0 {
            return Some(format!("which {} kept", counted(holders, "node")));
        }
        let own = self.track.on(write.node).iter().skip_while(|it| it.serial < write.serials.end);
        let successor = own.skip_while(|seen| !is_it(seen)).find(|seen| !is_it(seen));
        if let Some(rival) = successor.filter(|it| it.value.is_some() && it.life == write.life) {
            return Some(format!(
                "which gave way to {} at {}",
                rival.with_author(),
                moment(rival.first)
            ));
        }
        if let Some(end) = write.ttl.map(|ttl| write.started + ttl).filter(|end| *end <= record.end)
        {
            return Some(format!("whose TTL ran out at {}", moment(end)));
        }
        let (name, life) = (self.scene.name(write.node), record.history.lives[write.node]);
        let mut others = self.track.sightings.iter().filter(|(node, _)| **node != write.node);
        let has_spread = others.any(|(_, all)| all.iter().any(is_it));
        let loss = if life.flash != write.life.flash {
            "its store"
        } else if life.boot != write.life.boot && (self.of.expiring || write.ack == Ack::Unknown) {
            "power"
        } else {
            return Some("which no node shows at the end".into());
        };
        let alone = if has_spread { "" } else { ", and no other node was seen to have it" };
        Some(format!("but then {name} lost {loss}{alone}"))
    }
}
