//! A thread that notes when each line of the nodes' logs is written, and captures the links.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use nix::net::if_::if_indextoname;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};
use nix::sys::socket::{self, AddressFamily, LinkAddr, SockFlag, SockProtocol, SockType, sockopt};

use super::machine::Site;
use super::wiring::port_named;
use crate::backend::Line;
use crate::data::Millis;

/// A pcap file's: its mark for microseconds, version 2.4, no zone, the longest frame, and Ethernet.
const PCAP_HEAD: [u32; 6] = [0xa1b2_c3d4, 0x0004_0002, 0, 0, MAX_FRAME as u32, 1];
const MAX_FRAME: usize = 0x4_0000;
const BACKLOG: usize = 64 << 20;

struct Logs {
    changes: Inotify,
    /// Each node's name, and its folder.
    nodes: BTreeMap<WatchDescriptor, (String, PathBuf)>,
    /// With the start of a line whose end has yet to come.
    open: BTreeMap<PathBuf, (BufReader<File>, Vec<u8>)>,
    lines: Vec<Line>,
}

impl Logs {
    fn read(&mut self, began: Instant) -> Result<()> {
        for event in self.changes.read_events().unwrap_or_default() {
            let Some(((node, folder), name)) = self.nodes.get(&event.wd).zip(event.name) else {
                continue;
            };
            let path = folder.join(name);
            let program = path.file_stem().unwrap_or_default().to_string_lossy();
            if !self.open.contains_key(&path) {
                self.open.insert(path.clone(), (BufReader::new(File::open(&path)?), Vec::new()));
            }
            let (file, line) = self.open.get_mut(&path).context("the log is open")?;
            while file.read_until(b'\n', line)? > 0 && line.ends_with(b"\n") {
                let text = format!("{program}: {}", String::from_utf8_lossy(line).trim_end());
                self.lines.push((began.elapsed().as_millis() as Millis, node.clone(), text));
                line.clear();
            }
        }
        Ok(())
    }
}

/// Sees each frame as its node sends it, before a link can drop it.
struct Tap {
    socket: OwnedFd,
    /// For each link.
    files: Vec<File>,
    frame: Vec<u8>,
}

impl Tap {
    fn new(paths: &[PathBuf]) -> Result<Self> {
        let flags = SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC;
        let socket =
            socket::socket(AddressFamily::Packet, SockType::Raw, flags, SockProtocol::EthAll)
                .context("cannot capture packets")?;
        // Only the host's root may pass the system's limit.
        socket::setsockopt(&socket, sockopt::RcvBufForce, &BACKLOG)
            .or_else(|_| socket::setsockopt(&socket, sockopt::RcvBuf, &BACKLOG))?;
        let create = |path: &PathBuf| {
            path.parent().map(fs::create_dir_all).transpose()?;
            let mut file = File::create(path)?;
            file.write_all(&PCAP_HEAD.map(u32::to_le_bytes).concat()).map(|()| file)
        };
        let files = paths.iter().map(create).collect::<Result<_, _>>()?;
        Ok(Self { socket, files, frame: vec![0; MAX_FRAME] })
    }

    fn read(&mut self, began: Instant) -> Result<()> {
        let socket = self.socket.as_raw_fd();
        while let Ok((length, Some(from))) = socket::recvfrom::<LinkAddr>(socket, &mut self.frame) {
            if from.pkttype() == nix::libc::PACKET_OUTGOING {
                continue;
            }
            let name = if_indextoname(from.ifindex() as u32).unwrap_or_default();
            if let Some((link, _)) = port_named(&name.to_string_lossy()) {
                let (at, size) = (began.elapsed(), length as u32);
                let head = [at.as_secs() as u32, at.subsec_micros(), size, size];
                let head = head.map(u32::to_le_bytes).concat();
                self.files[link].write_all(&[&head, &self.frame[..length]].concat())?;
            }
        }
        Ok(())
    }
}

pub struct Recorder {
    stops: Arc<AtomicBool>,
    thread: JoinHandle<Result<Vec<Line>>>,
}

impl Recorder {
    /// `captures` has a path for each link, or is empty. Times count from `began`.
    pub fn start(sites: &[Site], captures: Vec<PathBuf>, began: Instant) -> Result<Self> {
        let changes = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)
            .context("cannot watch the logs: raise fs.inotify.max_user_instances")?;
        let mut nodes = BTreeMap::new();
        for Site { node, folder, .. } in sites {
            let watch = changes.add_watch(folder, AddWatchFlags::IN_MODIFY)?;
            nodes.insert(watch, (node.name.clone(), folder.clone()));
        }
        let mut logs = Logs { changes, nodes, open: BTreeMap::new(), lines: Vec::new() };
        let mut tap = (!captures.is_empty()).then(|| Tap::new(&captures)).transpose()?;
        let stops = Arc::new(AtomicBool::new(false));
        let is_told = stops.clone();
        let thread = thread::spawn(move || {
            loop {
                let is_last = is_told.load(Ordering::SeqCst);
                logs.read(began)?;
                tap.iter_mut().try_for_each(|tap| tap.read(began))?;
                if is_last {
                    return Ok(logs.lines);
                }
                let sources =
                    tap.iter().map(|tap| tap.socket.as_fd()).chain([logs.changes.as_fd()]);
                let mut sources: Vec<_> =
                    sources.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
                // A signal only cuts the wait short.
                let _ = poll(&mut sources, 50_u8);
            }
        });
        Ok(Self { stops, thread })
    }

    pub fn finish(self) -> Result<Vec<Line>> {
        self.stops.store(true, Ordering::SeqCst);
        self.thread.join().map_err(|_| anyhow!("the recorder has panicked"))?
    }
}
