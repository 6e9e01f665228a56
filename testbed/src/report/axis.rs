//! A time axis that gives its room to the moments at which something happens.

use crate::data::Millis;

/// Each stretch between two moments is as wide as the logarithm of its length. So a write that spreads
/// in 5 ms still shows beside two minutes of waiting.
pub struct Axis {
    /// In order, each with its place from 0 to 1.
    moments: Vec<(Millis, f64)>,
}

impl Axis {
    pub fn new(moments: impl IntoIterator<Item = Millis>, end: Millis) -> Self {
        let end = end.max(1);
        let mut times =
            Vec::from_iter(moments.into_iter().map(|at| at.clamp(0, end)).chain([0, end]));
        times.sort_unstable();
        times.dedup();
        let (mut moments, mut width) = (vec![(0, 0.0)], 0.0);
        for pair in times.windows(2) {
            width += ((pair[1] - pair[0]) as f64 + 4.0).ln();
            moments.push((pair[1], width));
        }
        moments.iter_mut().for_each(|(_, place)| *place /= width);
        Self { moments }
    }

    /// From 0 to 1.
    pub fn place(&self, at: Millis) -> f64 {
        let next = self.moments.partition_point(|(moment, _)| *moment < at);
        let next = next.clamp(1, self.moments.len() - 1);
        let ((from, left), (to, right)) = (self.moments[next - 1], self.moments[next]);
        left + (right - left) * ((at - from) as f64 / (to - from) as f64).clamp(0.0, 1.0)
    }

    /// The moments to label, which are at least `gap` apart. The last is the end.
    pub fn ticks(&self, gap: f64) -> Vec<Millis> {
        let mut free_below = f64::MAX;
        let fits = |(_, place): &&(Millis, f64)| {
            let fits = *place <= free_below;
            free_below = if fits { place - gap } else { free_below };
            fits
        };
        let mut ticks = Vec::from_iter(self.moments.iter().rev().filter(fits).map(|(at, _)| *at));
        ticks.reverse();
        ticks
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_busy_milliseconds_get_room_beside_minutes_of_waiting() {
        let axis = Axis::new([10, 12, 14, 15], 120_000);
        assert!(axis.place(15) - axis.place(10) > 0.2);
        assert_eq!([0, 120_000, 999_999].map(|at| axis.place(at)), [0.0, 1.0, 1.0]);
        assert_eq!(axis.ticks(0.3), [0, 15, 120_000]);
    }
}
