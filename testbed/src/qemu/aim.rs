//! Picks the change to a guest's flash at which its power is cut.

use super::jffs2::Unfinished;

/// A cut comes at one of the first changes that show the wanted phase.
const MOMENTS: f64 = 6.0;
/// After this many changes, a write will do for a compaction: the program may never compact.
const WITHOUT_COMPACTION: usize = 100;
/// After this many, any will do: the program's writes may never span two pages.
const MOST_CHANGES: usize = 1000;

/// What the flash shows a guest to be in the middle of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Write,
    Compaction,
    Unknown,
}

pub struct Aim {
    wanted: Phase,
    /// What was there at the start, such as the leavings of an earlier cut.
    old: Unfinished,
    to_skip: usize,
    changes: usize,
}

impl Aim {
    /// `moment` is from 0 to 1, and `content` is the flash at the start.
    pub fn new(wanted: Phase, moment: f64, content: &[u8]) -> Self {
        let to_skip = (moment * MOMENTS) as usize;
        Self { wanted, old: Unfinished::find(content), to_skip, changes: 0 }
    }

    pub fn phase(&self, content: &[u8]) -> Phase {
        let now = Unfinished::find(content);
        if !now.temporary.is_subset(&self.old.temporary) {
            Phase::Compaction
        } else if !now.half_written.is_subset(&self.old.half_written) {
            Phase::Write
        } else {
            Phase::Unknown
        }
    }

    /// Takes the flash after a change, and says whether to cut now.
    pub fn cuts_at(&mut self, content: &[u8]) -> bool {
        self.changes += 1;
        let phase = self.phase(content);
        if phase == self.wanted && self.to_skip > 0 {
            self.to_skip -= 1;
            return false;
        }
        phase == self.wanted
            || (phase == Phase::Write && self.changes > WITHOUT_COMPACTION)
            || self.changes > MOST_CHANGES
    }
}

#[cfg(test)]
mod tests {
    use super::super::jffs2::tests::{data, entry};
    use super::*;

    fn file(name: &str, size: u32) -> Vec<u8> {
        [entry(name, 1, 7), data(7, 1, size)].concat()
    }

    /// How many changes that show `content` pass before the cut.
    fn passed(wanted: Phase, moment: f64, content: &[u8]) -> Option<usize> {
        let mut aim = Aim::new(wanted, moment, &[]);
        (0..=MOST_CHANGES).find(|_| aim.cuts_at(content))
    }

    #[test]
    fn a_cut_at_a_write_waits_for_a_half_written_file() {
        assert_eq!(passed(Phase::Write, 0.0, &file("notes", 4096)), Some(0));
        assert_eq!(passed(Phase::Write, 0.5, &file("notes", 4096)), Some(3));
        for other in [file("notes", 6000), file("notes.tmp", 4096)] {
            assert_eq!(passed(Phase::Write, 0.0, &other), Some(MOST_CHANGES));
        }
    }

    #[test]
    fn a_program_that_never_compacts_is_cut_in_a_write() {
        let passed = |content: Vec<u8>| passed(Phase::Compaction, 0.0, &content);
        assert_eq!(passed(file("notes.tmp", 0)), Some(0));
        assert_eq!(passed(file("notes", 4096)), Some(WITHOUT_COMPACTION));
        assert_eq!(passed(file("notes", 6000)), Some(MOST_CHANGES));
    }

    #[test]
    fn what_an_earlier_cut_left_shows_no_phase() {
        for left in [file("notes", 4096), file("notes.tmp", 4096)] {
            assert_eq!(Aim::new(Phase::Write, 0.0, &left).phase(&left), Phase::Unknown);
        }
    }
}
