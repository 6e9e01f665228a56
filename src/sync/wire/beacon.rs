//! The datagram by which nodes find each other and notice a difference.

use std::net::Ipv6Addr;

use super::credentials::{Credential, TAG};
use super::message::VERSION_WORD;
use crate::codec::binary::{Put, Reader};
use crate::error::{Error, Result};

/// The link-local multicast group of beacons. Its id is in the range that RFC 3307 leaves to hosts.
pub const GROUP: Ipv6Addr = Ipv6Addr::new(0xff12, 0, 0, 0, 0, 0, 0xd353, 0x3490);

const KEYLESS: u8 = 1;
const SOLICITS: u8 = 2;
const SHORT: u8 = 4;
const HAS_COMMUNITY: u8 = 8;
const KEEPS_BACK: u8 = 16;

pub struct Beacon {
    pub node: u64,
    /// Rises with each beacon of one node ID, so that a replayed beacon is recognised as old.
    pub serial: u64,
    /// Where the sender listens; 0 for a command that runs without a daemon.
    pub port: u16,
    pub digest: u64,
    /// A hash of the community's name, or 0 without one.
    pub community: u64,
    /// Asks for a beacon in return.
    pub solicits: bool,
    /// The sender lacks entries that it has no room for.
    pub short: bool,
    /// The sender keeps a burst of writes back, so its digest says nothing.
    pub keeps_back: bool,
    /// The hash of the sender's tree, if the sender accepts channels.
    pub tree: Option<u16>,
}

impl Beacon {
    pub fn encode(&self, credentials: &[Credential]) -> Vec<u8> {
        let keyless = if credentials.contains(&None) { KEYLESS } else { 0 };
        let short = if self.short { SHORT } else { 0 };
        let community = if self.community != 0 { HAS_COMMUNITY } else { 0 };
        let keeps_back = if self.keeps_back { KEEPS_BACK } else { 0 };
        let mut body = vec![
            keeps_back | keyless | short | community | if self.solicits { SOLICITS } else { 0 },
        ];
        body.word(self.node);
        body.number(self.serial);
        body.extend_from_slice(&self.port.to_be_bytes());
        body.word(self.digest);
        if self.community != 0 {
            body.word(self.community);
        }
        body.extend(self.tree.iter().flat_map(|mark| mark.to_be_bytes()));
        let mut datagram = VERSION_WORD.to_vec();
        datagram.bytes(&body);
        datagram.extend(credentials.iter().flatten().flat_map(|key| key.tag(&body)));
        datagram
    }

    /// Returns the beacon, and the first of `credentials` that its sender shares, if any.
    pub fn decode(datagram: &[u8], credentials: &[Credential]) -> Result<(Self, Option<usize>)> {
        let mut input = Reader(datagram);
        if input.array()? != VERSION_WORD {
            return Err(Error::protocol("not a beacon"));
        }
        let body = input.bytes()?;
        let mut fields = Reader(body);
        let flags = fields.byte()?;
        let beacon = Self {
            node: fields.word()?,
            serial: fields.number()?,
            port: u16::from_be_bytes(fields.array()?),
            digest: fields.word()?,
            community: if flags & HAS_COMMUNITY != 0 { fields.word()? } else { 0 },
            solicits: flags & SOLICITS != 0,
            short: flags & SHORT != 0,
            keeps_back: flags & KEEPS_BACK != 0,
            tree: fields.array().ok().map(u16::from_be_bytes),
        };
        let shared = credentials.iter().position(|credential| match credential {
            Some(key) => input.0.chunks_exact(TAG).take(4).any(|tag| key.verifies(body, tag)),
            None => flags & KEYLESS != 0,
        });
        Ok((beacon, shared))
    }
}
