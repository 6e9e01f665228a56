//! Running other people's programs: finding them, and reading what they say.

use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, io};

use nix::fcntl::OFlag;
use nix::poll::{PollFd, PollFlags, poll};

use super::clock;
use super::process::{Command, Exit, Stream};
use crate::paths::Root;
use crate::time::{Duration, Instant};

/// The most bytes of a program's output that are passed on in a period, so that it cannot flood
/// the log.
const MAX_OUTPUT: usize = 64 * 1024;
const PERIOD: Duration = Duration::from_mins(1);
/// The longest that the end of a program goes unnoticed.
const LONGEST_LOOK: Duration = Duration::from_millis(250);

/// Whether a hook or a publisher at `path` would be run.
pub fn is_executable(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

/// What a folder holds, in the order of the names, each under its own path.
pub fn listed(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> =
        fs::read_dir(folder).into_iter().flatten().flatten().map(|item| item.path()).collect();
    paths.sort_unstable_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    paths
}

pub fn executables(folder: &Path) -> Vec<PathBuf> {
    let mut paths = listed(folder);
    paths.retain(|path| is_executable(path));
    paths
}

/// The lines of a program, and of whatever it leaves in the background.
pub struct ProgramOutput {
    pipe: File,
    /// The start of a line.
    pending: Vec<u8>,
    /// The bytes that were passed on since `period`.
    passed: usize,
    period: Instant,
    /// Whether nobody can write to it any more.
    pub ended: bool,
}

impl ProgramOutput {
    /// Returns it with the end for the program.
    pub fn new() -> io::Result<(Self, File)> {
        let (pipe, end) = nix::unistd::pipe2(OFlag::O_CLOEXEC)?;
        // An end that also reads never meets SIGPIPE, even if this process is killed. An image
        // build may have no /proc.
        let both = File::options()
            .read(true)
            .write(true)
            .open(format!("/proc/self/fd/{}", end.as_raw_fd()));
        let output = Self {
            pipe: pipe.into(),
            pending: Vec::new(),
            passed: 0,
            period: Instant::default(),
            ended: false,
        };
        Ok((output, both.unwrap_or_else(|_| end.into())))
    }

    /// Waits up to `wait` for output, and passes on the whole lines of what is there.
    pub fn read(&mut self, wait: Duration, each_line: &mut dyn FnMut(&str)) {
        let mut wait = wait.millis() as u16;
        // As much as a pipe holds. One that never stops talking must not keep its supervisor here.
        for _ in 0..16 {
            let mut watched = [PollFd::new(self.pipe.as_fd(), PollFlags::POLLIN)];
            if poll(&mut watched[..usize::from(!self.ended)], std::mem::take(&mut wait)) != Ok(1) {
                return;
            }
            let (mut buffer, now) = ([0; 4096], clock::now());
            let length = self.pipe.read(&mut buffer).unwrap_or(0);
            if now >= self.period + PERIOD {
                self.period = now;
                self.passed = 0;
            }
            self.passed = self.passed.saturating_add(length);
            self.ended = length == 0;
            let fresh = if self.passed <= MAX_OUTPUT { &buffer[..length] } else { &[] };
            for piece in fresh.split_inclusive(|byte| *byte == b'\n') {
                self.pending.extend_from_slice(piece);
                if piece.ends_with(b"\n") || self.pending.len() >= buffer.len() {
                    self.finish_line(each_line);
                }
            }
            if self.ended {
                self.finish_line(each_line);
            }
        }
    }

    fn finish_line(&mut self, each_line: &mut dyn FnMut(&str)) {
        let line = std::mem::take(&mut self.pending);
        if !line.is_empty() {
            each_line(&String::from_utf8_lossy(line.trim_ascii_end()));
        }
    }

    /// Leaves what is still to come to a `cat`, so that its writer never blocks on a full pipe.
    pub fn abandon(self) {
        if !self.ended {
            let mut cat = Command::new(&["cat".as_ref()]);
            cat.input = Stream::File(self.pipe);
            // If that fails, the writer still has room for 64 KiB.
            let _ = cat.spawn();
        }
    }
}

/// A command for a hook, a publisher or the discovery helper of the node below `root`.
pub fn command(path: &Path, root: &Root) -> Command {
    let mut command = Command::new(&[path.as_ref()]);
    command.set(&"SHARED_STATE_ROOT", Some(root.0.as_ref()));
    command
}

/// The wait before the next look at a program that has run for so long.
pub fn next_look(took: Duration) -> Duration {
    (took / 4).clamp(Duration::from_millis(1), LONGEST_LOOK)
}

/// Runs a program that writes to `output`, and passes on its lines. Returns none if it had to be
/// ended.
pub fn supervise(
    command: Command,
    output: &mut ProgramOutput,
    each_line: &mut dyn FnMut(&str),
    limit: Duration,
    stop: &AtomicBool,
) -> io::Result<Option<Exit>> {
    let child = command.spawn()?;
    let start = clock::now();
    loop {
        let (status, took) = (child.exit()?, clock::now() - start);
        let over = status.is_some() || took > limit || stop.load(Ordering::Relaxed);
        if over && status.is_none() {
            child.end()?;
        }
        output.read(if over { Duration::ZERO } else { next_look(took) }, each_line);
        if over {
            output.finish_line(each_line);
            return Ok(status);
        }
    }
}

/// Runs a program that prints its answer within 10 s, as [`supervise`] does.
pub fn ask(
    mut command: Command,
    each_line: &mut dyn FnMut(&str),
    stop: &AtomicBool,
) -> io::Result<Option<Exit>> {
    let (mut output, end) = ProgramOutput::new()?;
    command.output = Stream::File(end);
    supervise(command, &mut output, each_line, Duration::from_secs(10), stop)
}
