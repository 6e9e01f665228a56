//! The rule of a closed mesh.

use super::{A, B, C, Story};
use crate::history::Closing;
use crate::scenario::Check;

impl Story {
    fn closes(mut self, members: &[usize]) -> Self {
        let serials = self.history.next_serial()..self.history.next_serial();
        let (life, named) = (self.history.lives[A], members.to_vec());
        let closing = Closing { on: A, life, serials, members: named.clone(), named };
        self.history.trust.closings.push(closing);
        self
    }

    /// Whether it is a fault that C shows what A writes next.
    fn leaks(self) -> bool {
        self.writes(A, "1").shows(B, "1").shows(C, "1").broken().contains(&Check::Closed)
    }
}

fn closed() -> Story {
    Story::new(false).closes(&[A, B])
}

#[test]
fn only_a_member_may_show_what_is_written_after_a_closing() {
    assert!(closed().leaks());
    assert!(!Story::new(false).closes(&[A, B, C]).leaks());
    assert!(Story::new(false).closes(&[A, B, C]).revokes().leaks());
    let earlier = Story::new(false).writes(A, "1").closes(&[A, B]);
    assert_eq!(earlier.shows(B, "1").shows(C, "1").broken(), []);
}

#[test]
fn an_admission_or_an_opening_lets_an_outsider_read() {
    let (mut admitted, mut opened) = (closed(), closed());
    let serial = admitted.history.next_serial();
    admitted.history.trust.admissions.push((C, serial));
    opened.history.trust.openings.push(serial);
    assert!(!admitted.leaks());
    assert!(!opened.leaks());
}
