//! Handing out the dots of this process's writes.

use rand::Rng;
use rand::rngs::StdRng;

use crate::entry::{Dot, Signer, Slot, TypeId};

/// The most types whose incarnations are remembered. A write to any other type begins a new incarnation.
const MAX_TYPES: usize = 1024;

/// The dot of the next write to each type, with the most recently written type last.
#[derive(Default)]
pub struct Incarnations(Vec<(TypeId, Dot)>);

impl Incarnations {
    /// A dot that no write has had. If a junk ending lists the next dot in advance, the write would end at
    /// once, so a new incarnation begins instead.
    pub fn next(
        &mut self,
        id: &TypeId,
        signer: Option<&Signer>,
        endings: &[Slot],
        random: &mut StdRng,
    ) -> Dot {
        let is_usable = |dot: &Dot| {
            dot.number < u32::MAX - 1
                && dot.belongs_to(signer)
                && !endings
                    .iter()
                    .filter_map(|ending| ending.entry.ends())
                    .any(|dots| dots.contains(*dot))
        };
        let known =
            self.0.iter().rposition(|(known, _)| known == id).map(|index| self.0.remove(index).1);
        let dot = known
            .filter(is_usable)
            .unwrap_or_else(|| Dot::first(random.next_u64()).for_signer(signer));
        if self.0.len() == MAX_TYPES {
            self.0.remove(0);
        }
        self.0.push((id.clone(), Dot { number: dot.number + 1, ..dot }));
        dot
    }

    /// Whether this process handed out the dot.
    pub fn is_current(&self, dot: Dot) -> bool {
        self.0.iter().any(|(_, next)| next.incarnation == dot.incarnation)
    }
}
