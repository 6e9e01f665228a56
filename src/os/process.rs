//! Starting a program, and learning how it has ended. This is `posix_spawn`, since the standard library's `Command`
//! takes 6 KB more of a router's flash.

use std::ffi::{CString, OsStr};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::{fmt, io};

use nix::spawn::{PosixSpawnAttr, PosixSpawnFileActions, PosixSpawnFlags, posix_spawnp};
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

/// Where one of a program's standard streams leads.
pub enum Stream {
    Null,
    /// Where this process's own does.
    Shared,
    File(File),
}

pub struct Command {
    /// The program, and its arguments.
    words: Vec<Vec<u8>>,
    /// Each as `NAME=value`.
    environment: Vec<Vec<u8>>,
    pub input: Stream,
    pub output: Stream,
    pub errors: Stream,
    /// Whether it leads a process group of its own, so that all of it can be ended.
    pub leads_group: bool,
}

fn c_strings(texts: &[Vec<u8>]) -> io::Result<Vec<CString>> {
    let mut strings = Vec::new();
    for text in texts {
        strings.push(CString::new(&**text)?);
    }
    Ok(strings)
}

impl Command {
    /// It has this process's environment, and no input or output.
    pub fn new(words: &[&OsStr]) -> Self {
        let mut command = Self {
            words: words.iter().map(|word| word.as_encoded_bytes().into()).collect(),
            environment: Vec::new(),
            input: Stream::Null,
            output: Stream::Null,
            errors: Stream::Null,
            leads_group: true,
        };
        for (name, value) in std::env::vars_os() {
            command.set(&name, Some(&value));
        }
        command
    }

    /// Sets a variable of its environment or, without a `value`, takes that out.
    pub fn set(&mut self, name: &dyn AsRef<OsStr>, value: Option<&OsStr>) {
        let start = [name.as_ref().as_encoded_bytes(), b"="].concat();
        self.environment.retain(|variable| !variable.starts_with(&start));
        if let Some(value) = value {
            self.environment.push([&start, value.as_encoded_bytes()].concat());
        }
    }

    /// This closes the files of its streams here, so that a pipe ends when the program does.
    pub fn spawn(self) -> io::Result<Child> {
        let (mut files, mut attributes) = (PosixSpawnFileActions::init()?, PosixSpawnAttr::init()?);
        let null = File::options().read(true).write(true).open("/dev/null")?;
        for (stream, descriptor) in [(&self.input, 0), (&self.output, 1), (&self.errors, 2)] {
            match stream {
                Stream::Null => files.add_dup2(null.as_raw_fd(), descriptor)?,
                Stream::Shared => {}
                Stream::File(file) => files.add_dup2(file.as_raw_fd(), descriptor)?,
            }
        }
        // Rust ignores SIGPIPE, which a shell's pipelines rely on.
        let mut flags = PosixSpawnFlags::POSIX_SPAWN_SETSIGDEF;
        flags.set(PosixSpawnFlags::POSIX_SPAWN_SETPGROUP, self.leads_group);
        attributes.set_flags(flags)?;
        attributes.set_sigdefault(&Signal::SIGPIPE.into())?;
        let words = c_strings(&self.words)?;
        Ok(Child(posix_spawnp(
            &words[0],
            &files,
            &attributes,
            &words,
            &c_strings(&self.environment)?,
        )?))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Code(u8),
    Signal(Signal),
}

impl Exit {
    pub const SUCCESS: Self = Self::Code(0);
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Code(code) => write!(f, "exit status: {code}"),
            Self::Signal(signal) => write!(f, "signal: {}", signal as i32),
        }
    }
}

pub struct Child(Pid);

impl Child {
    /// How it has ended, if it has. That can be asked only until it has an answer.
    pub fn exit(&self) -> io::Result<Option<Exit>> {
        Ok(match waitpid(self.0, Some(WaitPidFlag::WNOHANG))? {
            WaitStatus::Exited(_, code) => Some(Exit::Code(code as u8)),
            WaitStatus::Signaled(_, signal, _) => Some(Exit::Signal(signal)),
            _ => None,
        })
    }

    /// Ends a program that still runs, and spares what it has left in the background.
    pub fn end(&self) -> io::Result<()> {
        // A shell makes its background jobs ignore SIGINT, so this reaches only what the shell waits for.
        let _ = killpg(self.0, Signal::SIGINT);
        kill(self.0, Signal::SIGKILL)?;
        Ok(waitpid(self.0, None).map(drop)?)
    }
}
