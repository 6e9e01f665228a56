//! When each type is next offered to upstream peers.

use super::neighbours::Program;
use crate::entry::TypeId;
use crate::time::{Duration, Instant, earliest};

/// How long changes gather before an offer.
pub const GATHERING: Duration = Duration::from_millis(500);
/// The least time from one offer to the next that a change causes, since each offer moves the whole type.
const SPACING: Duration = Duration::from_secs(3);

struct Plan {
    program: Program,
    id: TypeId,
    due: Option<Instant>,
    /// Until when changes have to wait.
    rests_until: Instant,
}

/// The offers that are planned, and those that were just made.
#[derive(Default)]
pub struct Schedule(Vec<Plan>);

impl Schedule {
    fn offer(&mut self, program: Program, id: &TypeId) -> &mut Plan {
        let known = self.0.iter().position(|offer| offer.program == program && offer.id == *id);
        let index = known.unwrap_or_else(|| {
            self.0.push(Plan {
                program,
                id: id.clone(),
                due: None,
                rests_until: Instant::from_millis(i64::MIN),
            });
            self.0.len() - 1
        });
        &mut self.0[index]
    }

    /// Plans an offer for `at`, unless one comes earlier.
    pub fn plan(&mut self, program: Program, id: &TypeId, at: Instant) {
        let offer = self.offer(program, id);
        offer.due = earliest(offer.due, Some(at));
    }

    /// Plans an offer for `at`, or later if [`SPACING`] since the last offer requires it.
    pub fn plan_spaced(&mut self, program: Program, id: &TypeId, at: Instant) {
        let at = at.max(self.offer(program, id).rests_until);
        self.plan(program, id, at);
    }

    /// When the next offer is due.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.0.iter().filter_map(|offer| offer.due).min()
    }

    /// The offers to make now.
    pub fn due(&mut self, now: Instant) -> Vec<(Program, TypeId)> {
        self.0.retain(|offer| offer.due.is_some() || now < offer.rests_until);
        let mut due = Vec::new();
        for offer in &mut self.0 {
            if offer.due.take_if(|due| *due <= now).is_some() {
                offer.rests_until = now + SPACING;
                due.push((offer.program, offer.id.clone()));
            }
        }
        due
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::entry::Kind;

    #[test]
    fn a_type_that_changes_all_the_time_is_offered_every_three_seconds() {
        let (mut schedule, id) = (Schedule::default(), TypeId::new(Kind::Expiring, "t").unwrap());
        let offered = |now: &i64| {
            schedule.plan_spaced(Program::Lua, &id, Instant::from_millis(*now) + GATHERING);
            !schedule.due(Instant::from_millis(*now)).is_empty()
        };
        let times: Vec<i64> = (0..8000).step_by(100).filter(offered).collect();
        assert_eq!(times, [500, 3500, 6500]);
    }

    #[test]
    fn a_change_brings_a_regular_offer_forward() {
        let (mut schedule, id) = (Schedule::default(), TypeId::new(Kind::Expiring, "t").unwrap());
        schedule.plan(Program::Cpp, &id, Instant::from_millis(30_000));
        schedule.plan_spaced(Program::Cpp, &id, Instant::from_millis(500));
        schedule.plan(Program::Cpp, &id, Instant::from_millis(30_100));
        assert_eq!(schedule.next_deadline(), Some(Instant::from_millis(500)));
    }
}
