//! The air between the radios of different guests. `mac80211_hwsim` hands over each frame that its
//! radio sends, and this broadcasts it over UDP on the guest's wires. So a radio hears just those that
//! the scenario links it to, and meets those links' faults.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};
use std::os::fd::{AsFd, AsRawFd};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, SockaddrIn, sockopt};

use crate::netlink::{Family, Message};

/// The dissector knows it too.
const PORT: u16 = 8211;
/// A radio that has not been heard for ten beacons acknowledges nothing.
const IN_RANGE: Duration = Duration::from_secs(10);
const SIGNAL_DBM: i32 = -60;

// From Linux's `mac80211_hwsim.h`: the first radio's address, commands, attributes and a flag.
const RADIO: [u8; 6] = [0x42, 0, 0, 0, 0, 0];
const REGISTER: u8 = 1;
const FRAME: u8 = 2;
const TX_INFO_FRAME: u8 = 3;
const RECEIVER: u16 = 1;
const TRANSMITTER: u16 = 2;
const CONTENT: u16 = 3;
const FLAGS: u16 = 4;
const RX_RATE: u16 = 5;
const SIGNAL: u16 = 6;
const TX_INFO: u16 = 7;
const COOKIE: u16 = 8;
const ACKNOWLEDGED: u32 = 4;

type Address = [u8; 6];

struct Air {
    radio: Family,
    wires: Vec<UdpSocket>,
    own: Address,
    /// On which wire each other radio was last heard, and when.
    heard: BTreeMap<Address, (usize, Instant)>,
}

/// The receiver and the transmitter of an 802.11 frame.
fn addresses(frame: &[u8]) -> Option<(Address, Address)> {
    Some((*frame.get(4..)?.first_chunk()?, *frame.get(10..)?.first_chunk()?))
}

fn open(wire: &String) -> io::Result<UdpSocket> {
    let socket = socket::socket(AddressFamily::Inet, SockType::Datagram, SockFlag::empty(), None)?;
    socket::setsockopt(&socket, sockopt::BindToDevice, &wire.into())?;
    socket::setsockopt(&socket, sockopt::Broadcast, &true)?;
    socket::bind(socket.as_raw_fd(), &SockaddrIn::new(0, 0, 0, 0, PORT))?;
    Ok(socket.into())
}

impl Air {
    fn transmit(&mut self, sent: &Message<'_>) -> Option<()> {
        let frame = sent.get(CONTENT).filter(|_| sent.command == FRAME)?;
        let receiver;
        (receiver, self.own) = addresses(frame)?;
        let near = self.heard.get(&receiver).filter(|(_, at)| at.elapsed() < IN_RANGE);
        for (number, wire) in self.wires.iter().enumerate() {
            if near.is_none_or(|(its, _)| *its == number) {
                // The air loses frames too.
                let _ = wire.send_to(frame, SocketAddrV4::new(Ipv4Addr::BROADCAST, PORT));
            }
        }
        let flags = u32::from_ne_bytes(*sent.get(FLAGS)?.first_chunk()?);
        let flags = flags | if near.is_some() { ACKNOWLEDGED } else { 0 };
        // One try at the first rate, and none at the three others.
        let tries = [*sent.get(TX_INFO)?.first()?, 1, 0xff, 0, 0xff, 0, 0xff, 0];
        let outcome: [(_, &[u8]); 5] = [
            (TRANSMITTER, &RADIO),
            (FLAGS, &flags.to_ne_bytes()),
            (COOKIE, sent.get(COOKIE)?),
            (SIGNAL, &SIGNAL_DBM.to_ne_bytes()),
            (TX_INFO, &tries),
        ];
        self.radio.send(TX_INFO_FRAME, &outcome).ok()
    }

    fn receive(&mut self, wire: usize, frame: &[u8]) -> Option<()> {
        // A broadcast also comes back to its sender.
        let (_, transmitter) = addresses(frame).filter(|(_, from)| *from != self.own)?;
        self.heard.insert(transmitter, (wire, Instant::now()));
        let reception: [(_, &[u8]); 4] = [
            (RECEIVER, &RADIO),
            (CONTENT, frame),
            (RX_RATE, &0_u32.to_ne_bytes()),
            (SIGNAL, &SIGNAL_DBM.to_ne_bytes()),
        ];
        self.radio.send(FRAME, &reception).ok()
    }
}

pub fn carry(wires: &[String]) -> io::Result<Infallible> {
    let (radio, wires) =
        (Family::open("MAC80211_HWSIM")?, wires.iter().map(open).collect::<Result<_, _>>()?);
    radio.send(REGISTER, &[])?;
    let (mut air, mut buffer) =
        (Air { radio, wires, own: RADIO, heard: BTreeMap::new() }, [0; 8192]);
    loop {
        let sources = air.wires.iter().map(AsFd::as_fd).chain([air.radio.socket.as_fd()]);
        let mut sources: Vec<_> = sources.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        poll(&mut sources, PollTimeout::NONE)?;
        let ready: Vec<bool> = sources.iter().map(|source| source.any() == Some(true)).collect();
        for source in (0..ready.len()).filter(|source| ready[*source]) {
            // A queue that has overflowed gives an error, and has lost frames as the air does.
            if let Some(wire) = air.wires.get(source) {
                wire.recv(&mut buffer).ok().and_then(|size| air.receive(source, &buffer[..size]));
            } else if let Ok(Some(sent)) = air.radio.receive(&mut buffer) {
                air.transmit(&sent);
            }
        }
    }
}
