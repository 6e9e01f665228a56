//! Points in time and the spans between them, as types that cannot be mixed up.
//!
//! Entries and their formats hold bare [`Millis`] of the same clock, since their fields are public.

use std::ops::{Add, Div, Mul, Sub};

use crate::state::Millis;

/// A reading of the node's monotonic clock, which starts at boot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(Millis);

/// The time from one [`Instant`] to another, which is negative if the second came first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Duration(Millis);

impl Instant {
    /// Later than any reading.
    pub const NEVER: Self = Self(Millis::MAX);

    /// So many milliseconds after the boot.
    pub const fn from_millis(millis: Millis) -> Self {
        Self(millis)
    }

    /// The milliseconds since the boot.
    pub const fn millis(self) -> Millis {
        self.0
    }
}

impl Duration {
    pub const ZERO: Self = Self(0);

    pub const fn from_millis(millis: Millis) -> Self {
        Self(millis)
    }

    pub const fn from_secs(seconds: u32) -> Self {
        Self(seconds as Millis * 1000)
    }

    pub const fn from_mins(minutes: u32) -> Self {
        Self::from_secs(minutes * 60)
    }

    pub const fn millis(self) -> Millis {
        self.0
    }

    /// Exponential back-off: doubled so many `times`, up to `longest`.
    pub fn doubled(self, times: u32, longest: Self) -> Self {
        Self(self.0 << times.min(16)).min(longest)
    }
}

impl From<Duration> for std::time::Duration {
    fn from(duration: Duration) -> Self {
        Self::from_millis(duration.0.max(0) as u64)
    }
}

/// The sooner of two optional times.
pub fn earliest(first: Option<Instant>, second: Option<Instant>) -> Option<Instant> {
    first.into_iter().chain(second).min()
}

impl Add<Duration> for Instant {
    type Output = Self;
    fn add(self, duration: Duration) -> Self {
        Self(self.0 + duration.0)
    }
}

impl Sub<Duration> for Instant {
    type Output = Self;
    fn sub(self, duration: Duration) -> Self {
        Self(self.0 - duration.0)
    }
}

impl Sub for Instant {
    type Output = Duration;
    fn sub(self, earlier: Self) -> Duration {
        Duration(self.0 - earlier.0)
    }
}

impl Add for Duration {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

impl Mul<i32> for Duration {
    type Output = Self;
    fn mul(self, times: i32) -> Self {
        Self(self.0 * Millis::from(times))
    }
}

impl Div<i32> for Duration {
    type Output = Self;
    fn div(self, parts: i32) -> Self {
        Self(self.0 / Millis::from(parts))
    }
}
