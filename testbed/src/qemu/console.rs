//! A guest's serial console: its log, and a shell on it.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use anyhow::Result;

use crate::openwrt::node::daemon_said;
use crate::scenario::Program;
use crate::terminal::{self, Turn};

const SHOWN_LINES: usize = 20;
/// What init prints once the shell has ended, in BusyBox and in procd.
const LOGGED_OUT: &[u8] = b"press Enter to activate";
/// Ctrl-], as in telnet.
const ESCAPE: u8 = 0x1d;
const NOTE: &str = "testbed: ";

pub struct Console {
    pub socket: PathBuf,
    /// QEMU adds to it over all boots.
    pub log: PathBuf,
}

impl Console {
    fn text(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).replace('\r', "")
    }

    /// The last lines, for an error message.
    pub fn end(&self) -> String {
        let text = self.text();
        let lines: Vec<&str> = text.lines().filter(|line| !line.trim().is_empty()).collect();
        let end = lines[lines.len().saturating_sub(SHOWN_LINES)..].join("\n  ");
        format!("the end of its console, {}:\n  {end}", self.log.display())
    }

    /// The daemon's lines, and the testbed's notes.
    pub fn daemon_log(&self, program: Program) -> String {
        let text = self.text();
        let kept = |line| daemon_said(line, program).or(line.starts_with(NOTE).then_some(line));
        text.lines().filter_map(kept).map(|line| format!("{line}\n")).collect()
    }

    pub fn append(&self) -> Result<File> {
        Ok(File::options().create(true).append(true).open(&self.log)?)
    }

    pub fn note(&self, text: &str) -> Result<()> {
        Ok(self.append()?.write_all(format!("\n{NOTE}{text}\n").as_bytes())?)
    }

    /// Joins the user's terminal to the console, until the shell there ends.
    pub fn attach(&self) -> Result<()> {
        let mut guest = UnixStream::connect(&self.socket)?;
        println!("This is the guest's console. 'exit' or Ctrl-] leaves it.");
        guest.write_all(b"\n")?;
        let mut shown = Vec::new();
        let attached = terminal::attach(&OwnedFd::from(guest).into(), &mut |turn| match turn {
            Turn::Shown(bytes) => {
                shown.drain(..shown.len().saturating_sub(LOGGED_OUT.len()));
                shown.extend_from_slice(bytes);
                shown.windows(LOGGED_OUT.len()).any(|text| text == LOGGED_OUT)
            }
            Turn::Typed(bytes) => bytes.contains(&ESCAPE),
            Turn::Idle => false,
        });
        println!();
        attached
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_daemons_lines_are_told_from_the_kernels() {
        let folder = tempfile::tempdir().unwrap();
        let console = Console { socket: PathBuf::new(), log: folder.path().join("console.log") };
        let text = "[ 1.0] jffs2: notice\r\nPlease press Enter. shared-state[9]: one\r\n\
                    Fri daemon.err shared-state[81]: two [x]: y\r\n[ 2.0] cut sho";
        fs::write(&console.log, text).unwrap();
        console.note("power cut").unwrap();
        assert_eq!(console.daemon_log(Program::Native), "one\ntwo [x]: y\ntestbed: power cut\n");
    }
}
