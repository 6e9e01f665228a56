//! Finding neighbours that send no beacons, and telling them from those that do.
//!
//! A scan collects hosts from an echo, the administrator's helper and the config's candidates. Each
//! is then asked for a beacon, twice. Whoever stays silent may be running upstream's programs.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use super::Daemon;
use super::workers::{Event, Mailbox};
use crate::config::{Access, address};
use crate::notice::Notice;
use crate::state::Millis;
use crate::store::{self, Disk};
use crate::upstream::url;
use crate::{paths, program};

/// The program whose lines are peers, if it is not this one.
const HELPER: &str = "shared-state-async-discover";
/// Set for the helper, which may itself ask this program for neighbours.
pub const IN_HELPER: &str = "SHARED_STATE_DISCOVERING";
const HELPER_LIMIT: Millis = 10_000;
/// The waits between scans after the interfaces change. Upstream's nodes also call by themselves.
const PAUSES: [Millis; 4] = [1000, 15_000, 300_000, 600_000];
/// How old a scan may be for a command, as in upstream's cache. A helper is asked this often.
const FRESH: Millis = 29_000;
/// How long a host has to answer each request for a beacon.
const ANSWER: Millis = 200;
/// How long a host counts as native after its last sign, since a router can go back to upstream.
const NATIVE: Millis = 30 * 60 * 1000;
const MAX_NATIVES: usize = 256;
const MAX_HOSTS: usize = 128;

#[derive(Default)]
enum Stage {
    #[default]
    Idle,
    Collecting,
    /// Hosts have been asked for a beacon this many times, and have until then.
    Asking(u8, Millis),
}

#[derive(Default)]
pub struct Scan {
    stage: Stage,
    /// What the last scan found.
    hosts: Vec<SocketAddr>,
    /// Why the helper failed in it.
    pub fault: Option<String>,
    natives: Vec<(IpAddr, Millis)>,
    finished: Option<Millis>,
    /// When the next echo is due, and how many there have been since the interfaces changed.
    echo_at: Millis,
    echoes: usize,
}

impl Scan {
    pub fn restart(&mut self, now: Millis) {
        (self.echo_at, self.echoes, self.finished) = (now + PAUSES[0], 0, None);
    }

    pub fn is_running(&self) -> bool {
        !matches!(self.stage, Stage::Idle)
    }

    pub fn next(&self) -> Option<Millis> {
        if let Stage::Asking(_, until) = self.stage { Some(until) } else { None }
    }
}

/// The wait after so many echoes. Every node of a link answers every other's, so once the first
/// two are done, it grows with the square of the known `peers`.
fn pause(echoes: usize, peers: usize) -> Millis {
    let crowd = if echoes < 2 { 1 } else { (peers / 4).max(1) as Millis };
    PAUSES[echoes] * crowd * crowd
}

fn find_helper() -> Option<PathBuf> {
    let own = std::env::current_exe().ok()?;
    let paths = std::env::var_os("PATH")?;
    let mut found = std::env::split_paths(&paths).map(|folder| folder.join(HELPER));
    found.find(|path| {
        path.is_file()
            && std::fs::read_link(path).ok().is_none_or(|link| link.file_name() != own.file_name())
    })
}

/// The helper's hosts, and why it failed. A line that is no address is only reported.
fn ask_helper(
    helper: &PathBuf,
    port: u16,
    serving: bool,
    mailbox: &Mailbox,
) -> (Vec<SocketAddr>, Option<String>) {
    let (mut hosts, mut junk) = (Vec::new(), None);
    let ran = program::Output::new().and_then(|(mut output, end)| {
        let mut command = Command::new(helper);
        command.env(IN_HELPER, "1").stdin(Stdio::null()).stderr(Stdio::null()).stdout(end);
        let mut line = |line: &str| match address::parse(line.trim_ascii(), port) {
            Ok(host) => hosts.push(host),
            Err(error) if !line.is_empty() => junk = Some(error.message),
            Err(_) => {}
        };
        program::supervise(command, &mut output, &mut line, HELPER_LIMIT, &mailbox.stop)
    });
    let fault = match ran {
        Ok(Some(status)) => (!status.success()).then(|| format!("it failed ({status})")),
        Ok(None) => Some("it took more than 10 s".into()),
        Err(error) => Some(error.to_string()),
    };
    let describe =
        |fault| format!("{}: {fault}; it has to print one address a line", helper.display());
    let (topic, fault) = (HELPER.to_owned(), fault.map(describe));
    mailbox.send(Event::Notice(match fault.clone().filter(|_| serving).or(junk.map(describe)) {
        Some(text) => Notice::Problem { topic, text },
        None => Notice::Solved(topic),
    }));
    (hosts, fault)
}

impl Daemon<'_> {
    pub(super) fn note_native(&mut self, ip: IpAddr) {
        self.forget_native(ip);
        if self.scan.natives.len() >= MAX_NATIVES {
            self.scan.natives.remove(0);
        }
        self.scan.natives.push((ip, self.now));
        #[cfg(feature = "upstream-peers")]
        self.service.neighbours.hosts.retain(|host| host.address.ip() != ip);
    }

    pub(super) fn forget_native(&mut self, ip: IpAddr) {
        self.scan.natives.retain(|native| native.0 != ip);
    }

    pub(super) fn is_native(&self, ip: IpAddr) -> bool {
        self.scan.natives.iter().any(|native| native.0 == ip && self.now - native.1 < NATIVE)
    }

    pub(super) fn was_just_native(&self, ip: IpAddr) -> bool {
        self.scan.natives.iter().any(|native| native.0 == ip && self.now - native.1 < FRESH)
    }

    fn is_stale(&self) -> bool {
        self.scan.finished.is_none_or(|finished| self.now - finished >= FRESH)
    }

    pub(super) fn scan_if_due(&mut self) {
        let echo = self.scan.echo_at <= self.now;
        if self.service.serving && (echo || (self.is_stale() && find_helper().is_some())) {
            self.start_scan(echo);
        }
    }

    /// Makes sure of a recent scan, and returns whether one has to be waited for.
    pub(super) fn scan_if_stale(&mut self) -> bool {
        if self.is_stale() || self.scan.fault.is_some() {
            self.start_scan(true);
        }
        self.scan.is_running()
    }

    fn start_scan(&mut self, echo: bool) {
        if self.scan.is_running() || self.workers.stopping() {
            return;
        }
        if echo {
            self.scan.echoes = (self.scan.echoes + 1).min(PAUSES.len() - 1);
            let peers = self.service.node.engine.peers().len();
            self.scan.echo_at = self.now + pause(self.scan.echoes, peers);
        }
        let options = &self.service.config.options;
        let echo = echo
            && cfg!(feature = "upstream-peers")
            && options.upstream != Access::Off
            && !self.links.is_empty();
        let (port, helper) =
            (options.port, find_helper().filter(|_| std::env::var_os(IN_HELPER).is_none()));
        if !echo && helper.is_none() {
            self.service.notify(Notice::Solved(HELPER.into()), self.now);
            return self.scanned(Vec::new(), None);
        }
        #[cfg(feature = "upstream-peers")]
        let (links, root) = (
            self.links.iter().map(|link| link.0.clone()).collect::<Vec<_>>(),
            self.service.root.clone(),
        );
        // Without a daemon, the command itself says why the helper failed.
        let serving = self.service.serving;
        let work = move |mailbox: &Mailbox| {
            let (hosts, fault) = helper
                .map(|helper| ask_helper(&helper, port, serving, mailbox))
                .unwrap_or_default();
            #[cfg(feature = "upstream-peers")]
            let hosts = match echo.then(|| crate::upstream::ping::scan(&links, &root, port)) {
                Some(Ok(found)) => [hosts, found].concat(),
                Some(Err(error)) => {
                    let text = format!(
                        "cannot look for upstream neighbours ({error}); run as root, or set option upstream_peers to off"
                    );
                    mailbox.send(Event::Notice(Notice::Problem { topic: "echo".into(), text }));
                    hosts
                }
                None => hosts,
            };
            mailbox.send(Event::Scanned(hosts, fault));
        };
        if self.workers.spawn(true, Box::new(work)).is_ok() {
            self.scan.stage = Stage::Collecting;
        }
    }

    pub(super) fn scanned(&mut self, mut hosts: Vec<SocketAddr>, fault: Option<String>) {
        self.scan.fault = fault;
        let options = &self.service.config.options;
        hosts.extend(
            options.candidates.iter().filter_map(|base| url::host(base, options.port).ok()),
        );
        hosts.retain(|host| !self.ports.addresses.is_shared(host.ip()));
        hosts.truncate(MAX_HOSTS);
        self.scan.hosts = hosts;
        self.scan.stage = Stage::Asking(0, self.now);
        self.advance_scan();
    }

    pub(super) fn advance_scan(&mut self) {
        let Stage::Asking(asked, until) = self.scan.stage else { return };
        if until > self.now {
            return;
        }
        // A command without a daemon has yet to hear the answers to its own multicast.
        let mut waits = !self.service.serving && !self.links.is_empty();
        for host in self.scan.hosts.clone() {
            if asked < 2 && !self.was_just_native(host.ip()) {
                let node = &mut self.service.node;
                node.engine.solicit(host, &node.state);
                waits = true;
            }
        }
        if asked < 2 && waits {
            self.scan.stage = Stage::Asking(asked + 1, self.now + ANSWER);
            return;
        }
        (self.scan.stage, self.scan.finished) = (Stage::Idle, Some(self.now));
        #[cfg(feature = "upstream-peers")]
        for host in self.scan.hosts.clone() {
            if !self.is_native(host.ip()) {
                self.add_neighbour(host);
            }
        }
        #[cfg(feature = "upstream-peers")]
        self.service.neighbours.forget_absent(self.now);
        let (path, list) = (self.service.root.join(paths::NEIGHBOURS), self.list_neighbours(false));
        // Only `lime-report` reads it.
        let _ = store::replace(&mut Disk, &path, list.as_bytes(), false);
    }

    /// One neighbour a line: as bare addresses, or as the C++ program's `discover` prints them.
    pub(super) fn list_neighbours(&self, as_urls: bool) -> String {
        let peers = self.service.node.engine.peers().iter().filter(|peer| peer.near);
        let mut all: Vec<SocketAddr> =
            peers.filter_map(|peer| peer.addresses.first().copied()).collect();
        let others = self.scan.hosts.iter().copied();
        #[cfg(feature = "upstream-peers")]
        let others = others.chain(self.service.neighbours.hosts.iter().map(|host| host.address));
        for host in others {
            let known = self
                .service
                .node
                .engine
                .peers()
                .iter()
                .any(|p| p.near && p.addresses.contains(&host));
            if !known && !all.iter().any(|listed| listed.ip() == host.ip()) {
                all.push(host);
            }
        }
        let line = |at: &SocketAddr| match (as_urls, address::host(at)) {
            (false, host) => host + "\n",
            (true, host) => {
                let prefix = if at.is_ipv4() { "::ffff:" } else { "" };
                format!("ipv6://[{prefix}{}]:{}\n", host.replace('%', "%25"), at.port())
            }
        };
        all.iter().map(line).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn routine_echoes_are_rare_in_a_crowd_and_the_first_ones_are_not() {
        assert_eq!([pause(1, 32), pause(3, 0), pause(3, 7)], [15_000, 600_000, 600_000]);
        assert_eq!([pause(3, 8), pause(3, 32)], [4 * 600_000, 64 * 600_000]);
    }
}
