//! A link between two nodes that can fail in the middle of a transfer.

use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::spawn;
use std::time::Duration;

use socket2::{Domain, Socket, Type};

use super::Node;

/// How soon a thread notices that the link was dropped.
const PAUSE: Duration = Duration::from_millis(10);

/// Each node sees the other at an address of the link's, so nothing finds a way around it.
pub struct Link {
    shared: Arc<Shared>,
    far_end: SocketAddr,
}

struct Shared {
    /// The bytes that connections may still carry. At 0 no datagram passes either.
    allowance: AtomicUsize,
    /// Whether a connection waits for more allowance, and does not break.
    stalls: AtomicBool,
    is_dropped: AtomicBool,
}

/// Where the link listens in place of the node at `address`.
fn stand_in(address: SocketAddr) -> SocketAddr {
    let IpAddr::V4(ip) = address.ip() else { panic!("{address} is not IPv4") };
    (Ipv4Addr::new(127, 0, 1, ip.octets()[3]), address.port()).into()
}

impl Link {
    /// A link that is up. It carries nothing until `near` has the line [`Link::as_peer`].
    pub fn new(near: &Node, far: &Node) -> Self {
        let shared = Arc::new(Shared {
            allowance: usize::MAX.into(),
            stalls: false.into(),
            is_dropped: false.into(),
        });
        let ends = [near.address, far.address];
        let sockets = ends.map(|end| Arc::new(UdpSocket::bind(stand_in(end)).unwrap()));
        for (from, to) in [(0, 1), (1, 0)] {
            let listener = TcpListener::bind(stand_in(ends[to])).unwrap();
            let (link, source) = (shared.clone(), stand_in(ends[from]).ip());
            spawn(move || link.accept(&listener, source, ends[to]));
            let (link, input, output) =
                (shared.clone(), sockets[to].clone(), sockets[from].clone());
            spawn(move || link.pass_datagrams(&input, &output, ends[to]));
        }
        Self { shared, far_end: stand_in(far.address) }
    }

    /// Where the near node reaches the far one.
    pub fn address(&self) -> String {
        self.far_end.to_string()
    }

    /// The line of the near node's config that names the far one as a peer.
    pub fn as_peer(&self) -> String {
        format!("\tlist peer '{}'\n", self.far_end)
    }

    /// Lets connections carry `bytes` more, in both directions together.
    pub fn fail_after(&self, bytes: usize) {
        self.shared.allowance.store(bytes, SeqCst);
    }

    /// The same, but the connections stay open, as on a very slow link.
    pub fn stall_after(&self, bytes: usize) {
        self.shared.stalls.store(true, SeqCst);
        self.fail_after(bytes);
    }

    pub fn has_failed(&self) -> bool {
        self.shared.has_failed()
    }

    pub fn heal(&self) {
        self.fail_after(usize::MAX);
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.shared.is_dropped.store(true, SeqCst);
    }
}

impl Shared {
    fn has_failed(&self) -> bool {
        self.allowance.load(SeqCst) == 0
    }

    fn accept(self: Arc<Self>, listener: &TcpListener, source: IpAddr, target: SocketAddr) {
        listener.set_nonblocking(true).unwrap();
        while !self.is_dropped.load(SeqCst) {
            let Ok((caller, _)) = listener.accept() else {
                std::thread::sleep(PAUSE);
                continue;
            };
            let callee = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
            callee.bind(&SocketAddr::new(source, 0).into()).unwrap();
            if !self.has_failed() && callee.connect(&target.into()).is_ok() {
                let streams = [Arc::new(caller), Arc::new(callee.into())];
                for (from, to) in [(0, 1), (1, 0)] {
                    let (link, from, to) =
                        (self.clone(), streams[from].clone(), streams[to].clone());
                    spawn(move || link.pass_bytes(&from, &to));
                }
            }
        }
    }

    fn pass_bytes(&self, mut from: &TcpStream, mut to: &TcpStream) {
        let mut piece = [0; 4096];
        while let Ok(length @ 1..) = from.read(&mut piece) {
            let spend = |left: usize| Some(left.saturating_sub(length));
            let mut allowed =
                self.allowance.fetch_update(SeqCst, SeqCst, spend).unwrap().min(length);
            while allowed < length && self.stalls.load(SeqCst) && !self.is_dropped.load(SeqCst) {
                std::thread::sleep(PAUSE);
                if !self.has_failed() {
                    allowed = length;
                }
            }
            if to.write_all(&piece[..allowed]).is_err() || allowed < length {
                let _ = from.shutdown(Shutdown::Both);
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Write);
    }

    fn pass_datagrams(&self, input: &UdpSocket, output: &UdpSocket, target: SocketAddr) {
        input.set_read_timeout(Some(PAUSE)).unwrap();
        let mut datagram = [0; 2048];
        while !self.is_dropped.load(SeqCst) {
            if let Ok(length) = input.recv(&mut datagram)
                && !self.has_failed()
            {
                let _ = output.send_to(&datagram[..length], target);
            }
        }
    }
}
