//! The clocks.

use nix::time::{ClockId, clock_gettime};

use crate::time::{Duration, Instant};

/// Nanoseconds since boot. The clock is the same for every process, and setting the date does not
/// move it.
#[allow(clippy::useless_conversion, reason = "the fields are narrower on 32-bit targets")]
pub fn nanos() -> i64 {
    let time = clock_gettime(ClockId::CLOCK_BOOTTIME);
    time.map_or(0, |time| i64::from(time.tv_sec()) * 1_000_000_000 + i64::from(time.tv_nsec()))
}

/// [`nanos`], in milliseconds.
pub fn now() -> Instant {
    Instant::from_millis(nanos() / 1_000_000)
}

pub fn sleep(duration: Duration) {
    std::thread::sleep(duration.into());
}

/// The wall clock in seconds, which is only ever shown. From 2038 on, a 32-bit `time_t` cannot
/// hold it and `clock_gettime` fails, but the kernel still prints the date of the boot.
pub fn wall() -> u64 {
    let time = clock_gettime(ClockId::CLOCK_REALTIME).ok();
    let from_boot = || {
        let stat = std::fs::read_to_string("/proc/stat").ok()?;
        let boot: u64 = stat.lines().find_map(|line| line.strip_prefix("btime "))?.parse().ok()?;
        Some(boot + now().millis() as u64 / 1000)
    };
    time.and_then(|time| u64::try_from(time.tv_sec()).ok()).or_else(from_boot).unwrap_or(0)
}
