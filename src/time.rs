//! The two time types. Both count milliseconds on the monotonic clock, which starts at boot. The
//! wall clock of a router is often wrong, so nothing is ever decided by it.

use std::ops::{Add, Div, Mul, Sub};

/// A point in time. It is negative for something that happened before the boot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Instant(i64);

/// The time from one [`Instant`] to another. It is negative if the second one came first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Duration(i64);

impl Instant {
    /// Later than any reading of the clock.
    pub const NEVER: Self = Self(i64::MAX);

    pub const fn from_millis(since_boot: i64) -> Self {
        Self(since_boot)
    }

    pub const fn millis(self) -> i64 {
        self.0
    }
}

impl Duration {
    pub const ZERO: Self = Self(0);

    pub const fn from_millis(millis: i64) -> Self {
        Self(millis)
    }

    pub const fn from_secs(seconds: u32) -> Self {
        Self(seconds as i64 * 1000)
    }

    pub const fn from_mins(minutes: u32) -> Self {
        Self::from_secs(minutes * 60)
    }

    pub const fn millis(self) -> i64 {
        self.0
    }

    /// The milliseconds as the binary formats hold them, where a negative duration is 0.
    pub fn unsigned_millis(self) -> u64 {
        self.0.max(0) as u64
    }

    /// The whole seconds, or 0 for a negative duration.
    pub fn secs(self) -> u64 {
        self.unsigned_millis() / 1000
    }

    /// How many of `unit` it takes to cover this duration.
    pub fn in_units(self, unit: Self) -> i64 {
        (self.0 + unit.0 - 1) / unit.0
    }

    /// Exponential back-off: doubles the duration so many `times`, but not past `longest`.
    pub fn doubled(self, times: u32, longest: Self) -> Self {
        Self(self.0 << times.min(16)).min(longest)
    }
}

impl From<Duration> for std::time::Duration {
    fn from(duration: Duration) -> Self {
        Self::from_millis(duration.unsigned_millis())
    }
}

/// The sooner of two optional times.
pub fn earliest(first: Option<Instant>, second: Option<Instant>) -> Option<Instant> {
    match (first, second) {
        (Some(first), Some(second)) => Some(first.min(second)),
        _ => first.or(second),
    }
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

impl Sub for Duration {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0 - other.0)
    }
}

impl Mul<i64> for Duration {
    type Output = Self;
    fn mul(self, times: i64) -> Self {
        Self(self.0 * times)
    }
}

impl Div<i64> for Duration {
    type Output = Self;
    fn div(self, parts: i64) -> Self {
        Self(self.0 / parts)
    }
}

/// Short forms for tests.
#[cfg(test)]
pub mod short {
    use super::{Duration, Instant};

    pub const fn at(millis: i64) -> Instant {
        Instant(millis)
    }

    pub const fn millis(millis: i64) -> Duration {
        Duration(millis)
    }
}
