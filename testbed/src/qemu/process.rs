//! One boot's QEMU process, which a power cut ends.

use std::process::Child;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;

use super::aim::{Aim, Phase};
use super::flash::Flash;
use crate::threads::lock;
use crate::waiting::wait_for;

/// The pause between two readings of the flash.
const GLANCE: Duration = Duration::from_micros(250);
/// After this long, a cut is no longer aimed: a flash that has filled up changes no more.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Process(Mutex<Option<Child>>);

impl Process {
    pub fn new(child: Child) -> Self {
        Self(Mutex::new(Some(child)))
    }

    pub fn kill(&self) -> Result<()> {
        let mut child = lock(&self.0);
        child.take().map(|mut child| child.kill().and_then(|()| child.wait())).transpose()?;
        Ok(())
    }

    pub fn was_killed(&self) -> bool {
        lock(&self.0).is_none()
    }

    /// Stops or resumes the guest, and returns once it has.
    fn freeze(&self, frozen: bool) -> Result<()> {
        let Some(child) = &*lock(&self.0) else { return Ok(()) };
        let pid = Pid::from_raw(child.id() as i32);
        kill(pid, if frozen { Signal::SIGSTOP } else { Signal::SIGCONT })?;
        if frozen {
            let flags = WaitPidFlag::WSTOPPED | WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT;
            waitid(Id::Pid(pid), flags)?;
        }
        Ok(())
    }

    /// Freezes the guest as it writes to its flash, if possible in the `wanted` phase. `moment`,
    /// from 0 to 1, picks among the changes. Returns the phase that it is frozen in.
    pub fn freeze_in(&self, wanted: Phase, flash: &Flash, moment: f64) -> Result<Phase> {
        let (mut before, mut now) = (Vec::new(), Vec::new());
        flash.read(&mut before)?;
        let mut aim = Aim::new(wanted, moment, &before);
        let mut first_change: Option<Instant> = None;
        wait_for("a write to the flash", 300, || {
            // Not at the pace of `wait_for`: a write is over in a millisecond or two.
            for _ in 0..5000 {
                thread::sleep(GLANCE);
                flash.read(&mut now)?;
                let overdue = first_change.is_some_and(|at| at.elapsed() > PATIENCE);
                if now == before && !overdue {
                    continue;
                }
                first_change.get_or_insert_with(Instant::now);
                // The guest has run on since that reading.
                self.freeze(true)?;
                flash.read(&mut before)?;
                if overdue || aim.cuts_at(&before) {
                    return Ok(true);
                }
                self.freeze(false)?;
            }
            Ok(false)
        })?;
        Ok(aim.phase(&before))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Whatever this misses ends with the testbed.
        let _ = self.kill();
    }
}
