//! Starting a program. The standard library's `Command` would do, for 8 KB more of flash.

use std::ffi::{CString, OsStr};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;

use nix::errno::Errno;
use nix::spawn::{PosixSpawnAttr, PosixSpawnFileActions, PosixSpawnFlags, posix_spawnp};
use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

/// What a program gets as its input, its output or its error output.
pub enum Stream {
    Inherited,
    Null,
    File(File),
}

/// A program to run without arguments.
pub struct Command<'a> {
    pub path: &'a Path,
    /// What to set in this process's environment, or else to leave out of it.
    pub variables: &'a [(&'a str, Option<&'a OsStr>)],
    pub streams: [Stream; 3],
    /// Whether it leads a process group of its own.
    pub leads: bool,
}

/// A program that has been started, and whose end has not been seen.
pub struct Child(Pid);

impl Command<'_> {
    pub fn spawn(self) -> io::Result<Child> {
        let mut environment = Vec::new();
        let mut set = |name: &[u8], value: &OsStr| {
            CString::new([name, b"=", value.as_bytes()].concat()).map(|pair| environment.push(pair))
        };
        for (name, value) in std::env::vars_os() {
            if !self.variables.iter().any(|(own, _)| name == *own) {
                set(name.as_bytes(), &value)?;
            }
        }
        for (name, value) in self.variables {
            value.map(|value| set(name.as_bytes(), value)).transpose()?;
        }
        let mut actions = PosixSpawnFileActions::init()?;
        let null = File::options().read(true).write(true).open("/dev/null")?;
        for (number, stream) in (0..).zip(&self.streams) {
            match stream {
                Stream::Inherited => {}
                Stream::Null => actions.add_dup2(null.as_raw_fd(), number)?,
                Stream::File(file) => actions.add_dup2(file.as_raw_fd(), number)?,
            }
        }
        // Rust's runtime ignores SIGPIPE, and the daemon blocks its signals. A program would inherit both.
        let (mut attributes, mut flags) = (
            PosixSpawnAttr::init()?,
            PosixSpawnFlags::POSIX_SPAWN_SETSIGDEF | PosixSpawnFlags::POSIX_SPAWN_SETSIGMASK,
        );
        attributes.set_sigmask(&SigSet::empty())?;
        flags.set(PosixSpawnFlags::POSIX_SPAWN_SETPGROUP, self.leads);
        attributes.set_sigdefault(&Signal::SIGPIPE.into())?;
        attributes.set_flags(flags)?;
        let path = CString::new(self.path.as_os_str().as_bytes())?;
        Ok(Child(posix_spawnp(&path, &actions, &attributes, &[&path], &environment)?))
    }
}

impl Child {
    /// How it has ended, if it has. After that it is not to be asked again, or ended.
    pub fn try_wait(&self) -> io::Result<Option<ExitStatus>> {
        Ok(match waitpid(self.0, Some(WaitPidFlag::WNOHANG))? {
            WaitStatus::Exited(_, code) => Some(code << 8),
            WaitStatus::Signaled(_, signal, dumped) => Some(signal as i32 | i32::from(dumped) << 7),
            _ => None,
        }
        .map(ExitStatus::from_raw))
    }

    /// Ends one that leads its own process group, and spares what it left in the background.
    pub fn end(&self) -> io::Result<()> {
        // A shell makes its background jobs ignore SIGINT, so this ends only what it waits for.
        let _ = killpg(self.0, Signal::SIGINT);
        kill(self.0, Signal::SIGKILL)?;
        while waitpid(self.0, None) == Err(Errno::EINTR) {}
        Ok(())
    }
}
