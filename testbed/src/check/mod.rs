//! The promises, checked against the [`History`] alone. Nothing here reads the product's records,
//! counters or constants. Whatever is excused is in [`exceptions`].

mod agreement;
mod case;
mod closed;
mod exceptions;
mod expiring;
mod follow;
mod multiwriter;
mod patches;
mod protected;
#[cfg(test)]
mod tests;

pub use agreement::{Mesh, Uncompared};
use case::Case;
pub use closed::secrets;
use expiring::Expiring;
use multiwriter::Multiwriter;

use crate::data::Millis;
use crate::history::History;
use crate::scenario::{Scenario, Violation};

/// Every broken promise but agreement. `settled` are the nodes that have had all that they will get
/// by `end`.
pub fn violations(
    history: &History,
    scenario: &Scenario,
    settled: &[Vec<usize>],
    end: Millis,
) -> Vec<Violation> {
    let mut found = closed::leaks(history, scenario);
    for (of, tracks) in history.types.iter().filter(|(of, _)| !scenario.is_scripted(&of.name)) {
        let keys = tracks.iter().map(|(key, track)| Case::new(history, scenario, of, key, track));
        let (patched, cases): (Vec<_>, Vec<_>) =
            keys.partition(|case| case.operations.iter().any(|it| it.is_patch));
        found.extend(patched.iter().flat_map(|case| patches::judge(case, settled)));
        found.extend(match of.expiring {
            true => follow::judge::<Expiring>(cases, settled, end),
            false => follow::judge::<Multiwriter>(cases, settled, end),
        });
    }
    found
}
