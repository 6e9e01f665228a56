//! The names that this process gives its writes.

use rand::Rng;
use rand::rngs::StdRng;

use super::dots::Dot;
use super::type_id::TypeId;

/// The most types whose runs are remembered. A write to any other begins a new run.
const MAX_INCARNATIONS: usize = 1024;
/// The bits of a run that name its signer, and the one of them which says that it has one.
const SIGNER_BITS: u64 = 0xffff << 48;
const SIGNED: u64 = 1 << 62;

/// What the runs of a signer begin with. A thief can then give no write the name of another's, and
/// so have an honest node end that one unseen.
fn prefix(signer: &[u8; 8]) -> u64 {
    Dot::first(u64::from_be_bytes(*signer)).incarnation & SIGNER_BITS | SIGNED
}

/// The name that an unsigned write has once its writer has signed it.
pub fn signed(dot: Dot, signer: &[u8; 8]) -> Dot {
    Dot { incarnation: dot.incarnation & !SIGNER_BITS | prefix(signer), ..dot }
}

/// Whether that signer may use the name.
pub fn belongs_to(dot: Dot, signer: &[u8; 8]) -> bool {
    dot.is_derived() || dot.incarnation & SIGNER_BITS == prefix(signer)
}

/// For each type, the name of the next write.
#[derive(Default)]
pub struct Incarnations(Vec<(TypeId, Dot)>);

impl Incarnations {
    /// A name that no write has had. `has_ended` tells those that junk has ended in advance.
    pub fn next(
        &mut self,
        id: &TypeId,
        signer: Option<&[u8; 8]>,
        random: &mut StdRng,
        has_ended: &dyn Fn(Dot) -> bool,
    ) -> Dot {
        let suits = |dot: &Dot| {
            dot.number < u32::MAX - 1
                && signer.map_or(dot.incarnation & SIGNED == 0, |signer| belongs_to(*dot, signer))
                && !has_ended(*dot)
        };
        let known = self.0.iter().rposition(|(known, _)| known == id);
        let dot = known.map(|index| self.0.remove(index).1).filter(suits).unwrap_or_else(|| {
            let bits = random.next_u64();
            Dot::first(signer.map_or(bits & !SIGNED, |signer| bits & !SIGNER_BITS | prefix(signer)))
        });
        if self.0.len() == MAX_INCARNATIONS {
            self.0.remove(0);
        }
        self.0.push((id.clone(), Dot { number: dot.number + 1, ..dot }));
        dot
    }

    /// Whether this process gave the name.
    pub fn is_current(&self, dot: Dot) -> bool {
        self.0.iter().any(|(_, next)| next.incarnation == dot.incarnation)
    }
}
