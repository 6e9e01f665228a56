//! A running daemon.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;

use nix::sys::signal::Signal;

use super::{Running, wait_until};

/// Dropping it kills the daemon at once, and shows its log if the test has failed.
#[must_use = "dropping it kills the daemon"]
pub struct Daemon(pub Running);

impl Daemon {
    /// Runs `command`, and waits until it listens.
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        let mut daemon = Self(Running::start(command, ""));
        daemon.wait_for_log("Listening on TCP port");
        daemon
    }

    pub fn log(&self) -> String {
        self.0.stderr()
    }

    /// How many lines of the log contain `text`.
    pub fn logged(&self, text: &str) -> usize {
        self.log().lines().filter(|line| line.contains(text)).count()
    }

    #[track_caller]
    pub fn wait_for_log(&mut self, text: &str) {
        wait_until(&format!("the daemon logs '{text}'"), || {
            assert!(self.0.is_running(), "the daemon has ended");
            self.logged(text) > 0
        });
    }

    /// Sends SIGHUP, and waits until a good config is in force.
    #[track_caller]
    pub fn reload(&mut self) {
        let before = self.logged("config reloaded");
        self.0.signal(Signal::SIGHUP);
        wait_until("the config is reloaded", || self.logged("config reloaded") > before);
    }

    /// Sends SIGTERM, asserts a clean stop, and returns the log.
    #[track_caller]
    pub fn stop(mut self) -> String {
        self.0.signal(Signal::SIGTERM);
        let output = self.0.finish();
        output.ok();
        output.stderr
    }

    /// The number of its open descriptors.
    pub fn descriptors(&self) -> usize {
        std::fs::read_dir(format!("/proc/{}/fd", self.0.pid())).unwrap().count()
    }

    /// The number of connections that it has accepted on its control socket and not yet closed.
    pub fn commands(&self) -> usize {
        let process = format!("/proc/{}", self.0.pid());
        let open = std::fs::read_dir(format!("{process}/fd")).unwrap();
        let open: Vec<_> = open.filter_map(|fd| fd.unwrap().path().read_link().ok()).collect();
        let sockets = std::fs::read_to_string(format!("{process}/net/unix")).unwrap();
        let connected = sockets.lines().filter_map(|line| {
            let [.., "03", inode, path] = line.split_whitespace().collect::<Vec<_>>()[..] else {
                return None;
            };
            path.ends_with("/control").then(|| PathBuf::from(format!("socket:[{inode}]")))
        });
        let connected: BTreeSet<_> = connected.collect();
        open.iter().filter(|target| connected.contains(*target)).count()
    }

    /// A figure of `/proc/PID/status` in KiB, such as `RssAnon` or `VmHWM`.
    pub fn memory(&self, field: &str) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.0.pid())).unwrap();
        let figure = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        figure.unwrap().trim().trim_end_matches(" kB").parse().unwrap()
    }
}
