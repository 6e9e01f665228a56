//! Joins the user's terminal to a node's.

use std::fs::File;
use std::io::{IsTerminal, Read, Write, stdin, stdout};
use std::os::fd::AsFd;
use std::process::Command;

use anyhow::Result;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::termios::{self, SetArg};

use crate::netns::namespace::Namespace;

/// What [`attach`] asks about, to learn whether to stop.
pub enum Turn<'a> {
    Shown(&'a [u8]),
    Typed(&'a [u8]),
    Idle,
}

type Ends<'a> = &'a mut dyn FnMut(Turn<'_>) -> bool;

fn relay(mut other: &File, ends: Ends<'_>) -> Result<()> {
    let mut keyboard = File::from(stdin().as_fd().try_clone_to_owned()?);
    let mut buffer = [0; 4096];
    loop {
        let mut ready =
            [other.as_fd(), keyboard.as_fd()].map(|f| PollFd::new(f, PollFlags::POLLIN));
        let is_over = if poll(&mut ready, 100_u8)? == 0 {
            ends(Turn::Idle)
        } else if ready[0].any() == Some(true) {
            // A pseudo-terminal ends with an error.
            let length = other.read(&mut buffer).unwrap_or(0);
            stdout().write_all(&buffer[..length])?;
            stdout().flush()?;
            length == 0 || ends(Turn::Shown(&buffer[..length]))
        } else {
            let length = keyboard.read(&mut buffer)?;
            let typed = &buffer[..length];
            length == 0 || ends(Turn::Typed(typed)) || other.write_all(typed).is_err()
        };
        if is_over {
            return Ok(());
        }
    }
}

/// Passes every key to `other`, and shows what that prints, until either closes or `ends` says so.
pub fn attach(other: &File, ends: Ends<'_>) -> Result<()> {
    let cooked = stdin().is_terminal().then(|| termios::tcgetattr(stdin())).transpose()?;
    if let Some(mut raw) = cooked.clone() {
        termios::cfmakeraw(&mut raw);
        termios::tcsetattr(stdin(), SetArg::TCSANOW, &raw)?;
    }
    let relayed = relay(other, ends);
    if let Some(cooked) = cooked {
        termios::tcsetattr(stdin(), SetArg::TCSANOW, &cooked)?;
    }
    relayed
}

/// Runs an interactive shell to its end, in a session and on a terminal of its own. On the user's it
/// would take the foreground, and from inside a PID namespace could not give that back.
pub fn shell(namespace: &Namespace, shell: &Command) -> Result<()> {
    let mut session = Command::new("setsid");
    session.arg(if stdin().is_terminal() { "-cw" } else { "-w" });
    session.arg(shell.get_program()).args(shell.get_args());
    session.envs(shell.get_envs().filter_map(|(name, value)| Some((name, value?))));
    if !stdin().is_terminal() {
        return Ok(namespace.spawn(&mut session)?.wait().map(drop)?);
    }
    // Unlike the originals, the copies are not inherited.
    let [near, far] = nix::pty::openpty(None, &termios::tcgetattr(stdin())?)
        .map(|pair| [pair.master, pair.slave].map(|end| end.try_clone()))?;
    let (near, far) = (File::from(near?), far?);
    rustix::termios::tcsetwinsize(&near, rustix::termios::tcgetwinsize(stdin())?)?;
    session.stdin(far.try_clone()?).stdout(far.try_clone()?).stderr(far);
    let mut child = namespace.spawn(&mut session)?;
    drop(session);
    // What it has left in the background keeps the terminal open.
    let mut has_ended = || !matches!(child.try_wait(), Ok(None));
    let attached = attach(&near, &mut |turn| matches!(turn, Turn::Idle) && has_ended());
    drop(near);
    child.wait()?;
    attached
}
