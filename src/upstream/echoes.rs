//! Upstream's expiring entries have no version, so a value that this node has replaced can come
//! back from a peer looking new: an *echo*. Each slot remembers its last values to recognise those.

use crate::binary::{Put, Reader};
use crate::error::Result;
use crate::state::{Content, Millis, Slot};

/// How many earlier values of a key are recognised. A peer holds only one, and is soon told.
const REMEMBERED: usize = 6;

/// What is remembered of a key for the sake of upstream peers.
#[derive(Clone, Debug, Default)]
pub struct Echoes {
    /// The fingerprint and the deadline of values that the key had, oldest first.
    pub past: Vec<(u64, Millis)>,
    /// The deadline to offer upstream so that the entry beats an echo there.
    pub bid: Option<Millis>,
}

impl Slot {
    /// The deadline that upstream peers are told.
    pub fn offered_deadline(&self) -> Millis {
        let deadline = self.entry.life.map_or(Millis::MAX, |life| life.deadline);
        self.echoes.as_ref().and_then(|echoes| echoes.bid).map_or(deadline, |bid| bid.max(deadline))
    }
}

/// Gives a slot the memory of the one that it replaces.
pub fn inherit(slot: &mut Slot, earlier: &Slot) {
    slot.echoes.clone_from(&earlier.echoes);
    let same = slot.entry.author == earlier.entry.author
        && slot.entry.content.hash() == earlier.entry.content.hash();
    if !same {
        remember(slot, earlier);
    }
}

/// Has a slot remember a value that is `gone`.
pub fn remember(slot: &mut Slot, gone: &Slot) {
    if gone.is_hidden() || matches!(gone.entry.content, Content::Withheld(_)) {
        return;
    }
    let fingerprint = gone.entry.fingerprint();
    let echoes = slot.echoes.get_or_insert_default();
    echoes.bid = None;
    let mut deadline = gone.offered_deadline();
    if let Some(known) = echoes.past.iter().position(|echo| echo.0 == fingerprint) {
        deadline = deadline.max(echoes.past.remove(known).1);
    } else if echoes.past.len() >= REMEMBERED {
        echoes.past.remove(0);
    }
    echoes.past.push((fingerprint, deadline));
}

/// Appends what a slot remembers, if anything, for the journal.
pub fn encode(slot: &Slot, out: &mut Vec<u8>) {
    let (Some(echoes), Some(life)) = (&slot.echoes, slot.entry.life) else { return };
    out.number((slot.offered_deadline() - life.deadline) as u64);
    out.number(echoes.past.len() as u64);
    for (fingerprint, deadline) in &echoes.past {
        out.word(*fingerprint);
        out.number((*deadline).max(0) as u64);
    }
}

/// Reads what [`encode`] wrote.
pub fn decode(slot: &mut Slot, mut input: Reader<'_>) -> Result<()> {
    let (false, Some(life)) = (input.is_empty(), slot.entry.life) else { return Ok(()) };
    let beyond = input.number()? as Millis;
    let bid = (beyond > 0).then_some(life.deadline + beyond);
    let mut echoes = Echoes { past: Vec::new(), bid };
    for _ in 0..input.number()? {
        echoes.past.push((input.word()?, input.number()? as Millis));
    }
    slot.echoes = Some(Box::new(echoes));
    Ok(())
}
