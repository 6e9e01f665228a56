//! What has to hold of a replica, by the truth about the operations that have reached it.

use super::*;

impl Search {
    pub(super) fn made(&self, write: usize) -> &(Key, Entry) {
        self.facts[write].made.as_ref().unwrap()
    }

    /// The write that an entry is a copy of.
    pub(super) fn bit(&self, entry: &Entry) -> Bits {
        let made_it = |fact: &Fact| fact.made.as_ref().is_some_and(|it| it.1.dot == entry.dot);
        1 << self.facts.iter().position(made_it).unwrap()
    }

    pub(super) fn held(&self, table: &Table) -> Bits {
        table.writes().iter().fold(0, |bits, (_, slot)| bits | self.bit(&slot.entry))
    }

    pub(super) fn those(&self, writes: Bits, test: impl Fn(&str, &Entry) -> bool) -> Bits {
        let passes = |write: &usize| test(&self.made(*write).0, &self.made(*write).1);
        members(writes).filter(passes).fold(0, |bits, write| bits | 1 << write)
    }

    fn ended_by(&self, operations: Bits) -> Bits {
        members(operations).fold(0, |bits, operation| bits | self.facts[operation].ends)
    }

    /// The held writes that have lost: to the highest value of their key, if they say something else.
    pub(super) fn losers(&self, table: &Table) -> Bits {
        let mut losers = 0;
        for (key, Slot { entry, .. }) in table.writes().iter() {
            let values = table.writes().of(key).map(|it| &it.entry).filter(|it| !it.is_tombstone());
            let text = |it: &Entry| it.content.value().map(|value| value.text.clone());
            if let Some(winner) = values.max_by_key(|it| (it.changes, it.fortune))
                && winner.dot != entry.dot
                && (text(winner) != text(entry) || entry.conditional)
            {
                losers |= self.bit(entry);
            }
        }
        losers
    }

    /// A write without a name can return once the higher counter that kept it out has ended.
    pub(super) fn judge_step(&self, before: &Replica, after: &Replica) -> Verdict {
        let returned = self.held(&after.table) & before.got & !self.held(&before.table);
        self.require(returned == self.outdated(after, returned), "a node has gone backwards")
    }

    /// Those of some writes that have no name, and that the replica has seen a higher counter than.
    fn outdated(&self, replica: &Replica, writes: Bits) -> Bits {
        self.those(writes, |key, entry| {
            entry.dot.is_derived() && entry.changes < replica.highest[usize::from(key != "a")]
        })
    }

    pub(super) fn judge(&self, after: &Replica) -> Verdict {
        let (table, held) = (&after.table, self.held(&after.table));
        let lost = after.got & !held & !self.ended_by(after.may_know);
        self.require(
            lost == self.outdated(after, lost),
            "a write has ended that no operation held",
        )?;
        let undead = held & self.ended_by(after.knows);
        self.require(undead == 0 || table.is_unswept(), "a write is held that has ended")?;
        self.require(
            held & self.ended_by(held) == 0,
            "a write stands beside one that it replaced",
        )?;
        let listed =
            conflicts::in_table(table, None).iter().fold(0, |bits, it| bits | self.bit(it.loser));
        self.require(listed == self.losers(table), "the list is not that of the losers")?;
        let is_hidden = |(key, rival): (&Key, &Slot)| {
            let place = |it: &Entry| (!it.is_tombstone(), it.changes, it.fortune);
            place(&rival.entry) > place(&table.get(key).unwrap().entry)
        };
        self.require(!table.rivals().any(is_hidden), "a key does not show its highest value")
    }
}
