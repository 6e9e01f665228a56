//! Waiting for a condition on a real machine.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::netns::isolation::check_interrupt;

/// Polls until `ready` says so, or the user interrupts.
pub fn wait_for(what: &str, seconds: u64, mut ready: impl FnMut() -> Result<bool>) -> Result<()> {
    let (began, mut pause) = (Instant::now(), Duration::from_millis(2));
    while !ready()? {
        check_interrupt()?;
        ensure!(began.elapsed().as_secs() < seconds, "waited {seconds} s in vain for {what}");
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(100));
    }
    Ok(())
}
