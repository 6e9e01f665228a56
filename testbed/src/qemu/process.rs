//! One boot's QEMU process, which a power cut ends.

use std::process::Child;
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;

use super::flash::{Flash, temporary_files};
use crate::netns::machine::wait_for;
use crate::threads::lock;

/// A cut comes at one of the first changes to the flash that are of the wanted kind.
const MOMENTS: f64 = 6.0;
/// After this many changes with none of the wanted kind, any will do.
const MOST_CHANGES: usize = 100;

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

    /// Freezes the guest as it writes to its flash, during a `compaction` or outside one.
    /// `moment`, from 0 to 1, picks among the changes. Returns whether a compaction is under way.
    pub fn freeze_in_write(&self, flash: &Flash, moment: f64, compaction: bool) -> Result<bool> {
        let (mut before, mut now) = (Vec::new(), Vec::new());
        flash.read(&mut before)?;
        // An earlier cut may have left one.
        let old = temporary_files(&before);
        let compacting = |content: &[u8]| !temporary_files(content).is_subset(&old);
        let (mut to_skip, mut changes) = ((moment * MOMENTS) as usize, 0);
        wait_for("a write to the flash", 300, || {
            // Not at the pace of `wait_for`: a write is over in a few milliseconds.
            for _ in 0..5000 {
                thread::sleep(Duration::from_millis(1));
                flash.read(&mut now)?;
                if now == before {
                    continue;
                }
                std::mem::swap(&mut now, &mut before);
                changes += 1;
                let fits =
                    |content: &[u8]| compacting(content) == compaction || changes > MOST_CHANGES;
                if fits(&before) && to_skip > 0 {
                    to_skip -= 1;
                } else if fits(&before) {
                    // The guest has run on since that reading.
                    self.freeze(true)?;
                    flash.read(&mut before)?;
                    if fits(&before) {
                        return Ok(true);
                    }
                    self.freeze(false)?;
                }
            }
            Ok(false)
        })?;
        Ok(compacting(&before))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Whatever this misses ends with the testbed.
        let _ = self.kill();
    }
}
