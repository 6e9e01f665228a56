//! `up` on a real terminal, under a shell with job control.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::process::Command;

use nix::poll::{PollFd, PollFlags, poll};

use crate::desk::{Desk, PAIR};

struct Screen {
    terminal: File,
    unread: String,
}

impl Screen {
    /// Types, and waits for a text.
    fn ask(&mut self, keys: &str, answer: &str) {
        self.terminal.write_all(keys.as_bytes()).unwrap();
        while !self.unread.contains(answer) {
            let mut ready = [PollFd::new(self.terminal.as_fd(), PollFlags::POLLIN)];
            let mut bytes = [0; 4096];
            let is_ready = poll(&mut ready, 60_000_u16).unwrap() > 0;
            let length = if is_ready { self.terminal.read(&mut bytes).unwrap_or(0) } else { 0 };
            assert!(length > 0, "no '{answer}' after {keys:?}, but: {}", self.unread);
            self.unread += &String::from_utf8_lossy(&bytes[..length]);
        }
        self.unread = self.unread.split_once(answer).unwrap().1.into();
    }
}

#[test]
fn leaving_a_shell_returns_to_the_prompt_and_ctrl_c_in_it_spares_the_mesh() {
    let (desk, pty) = (Desk::new(PAIR), nix::pty::openpty(None, None).unwrap());
    let mut session = Command::new("setsid");
    session.args(["-cw", "sh", "-mc", "\"$0\" up s.toml; echo \"ended with $?\""]);
    session.arg(env!("CARGO_BIN_EXE_testbed")).current_dir(desk.0.path()).env_remove("CARGO");
    let end = || pty.slave.try_clone().unwrap();
    let mut child = session.stdin(end()).stdout(end()).stderr(end()).spawn().unwrap();
    let mut screen = Screen { terminal: pty.master.into(), unread: String::new() };
    screen.ask("", "mesh> ");
    for (node, leave) in [("a", "exit\n"), ("b", "\x04")] {
        screen.ask(&format!("shell {node}\n"), "# ");
        screen.ask("sh -c 'echo on $(uname -n); exec sleep 600'\n", &format!("on {node}"));
        screen.ask("\x03", "# ");
        screen.ask(leave, "mesh> ");
        screen.ask("on a echo $((6 * 7))\n", "42");
    }
    screen.ask("quit\n", "ended with 0");
    assert!(child.wait().unwrap().success() && desk.path("runs/s/report.html").exists());
}
