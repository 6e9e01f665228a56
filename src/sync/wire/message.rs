//! The frames of a session. `docs/internals/protocol.md` has the layouts.

use std::borrow::Cow;

use crate::codec::binary::{Put, Reader};
use crate::entry;
use crate::entry::Key;
use crate::error::{Error, Result};
use crate::state::{KeepList, KeyRange};

/// The first four bytes of a session and of a beacon. The C++ program's are `00 00 00 01`.
pub const VERSION_WORD: [u8; 4] = *b"SSR\x02";
/// The most bytes of messages in a frame, before or after compression: a full batch that ends with
/// the largest entry.
pub const MAX_FRAME: usize = 384 * 1024;
/// The fewest bytes of messages that are compressed. Shorter frames would gain too little.
const COMPRESS_FROM: usize = 400;
/// The DEFLATE level. Frames are compressed once for each peer, so speed matters more than the last
/// bytes.
const LEVEL: u8 = 4;
/// The bytes of a frame's flags and digest.
const HEAD: usize = 9;

/// The tags of messages. Unknown ones are skipped.
pub mod tag {
    /// Every type with its digest.
    pub const SUMMARY: u8 = 1;
    /// Consecutive ranges of one type's keys, each with its digest.
    pub const SPANS: u8 = 2;
    /// Every entry in a range of keys, without values.
    pub const LIST: u8 = 3;
    /// Entries, with or without values.
    pub const ENTRIES: u8 = 4;
    /// Asks for writes with their values.
    pub const WANT: u8 = 5;
    /// Asks to have a type saved now.
    pub const SAVE: u8 = 6;
    /// Says whether the type was saved.
    pub const SAVED: u8 = 7;
    /// How many bytes the sender has room for, in a type of which it has turned entries down.
    pub const ROOM: u8 = 8;
    /// Entries, each with its value as a patch on the key's previous value.
    pub const PATCHES: u8 = 9;
    /// Offers a channel: the token and the key of the sender's datagrams.
    pub const CHANNEL: u8 = 10;
    /// The sender's position in the tree.
    pub const TREE: u8 = 11;
    /// The dots of a type's endings. This message goes before any other about the type.
    pub const ENDINGS: u8 = 12;
    /// Stands for the entries that one insert has written again unchanged.
    pub const RENEWAL: u8 = 13;
    /// A write that the sender has put off, and that the receiver is to make if the sender does not.
    pub const DEPOSIT: u8 = 14;
}

/// The flag of a [`tag::ENDINGS`] message whose sender wants the endings that it has not listed.
pub const COMPARES: u8 = 1;

/// The first frame in each direction.
#[derive(Clone, Default)]
pub struct Hello {
    pub node: u64,
    /// Where the sender listens.
    pub port: u16,
    /// The session serves one command, and its dialler is not to be taken for a peer.
    pub one_shot: bool,
    /// The dialler pushes its changes to this node, and would like the same in return.
    pub near: bool,
    /// The sender may take a channel.
    pub channels: bool,

    /// The sender is an observer.
    pub observes: bool,
    /// A hash of the community's name, or 0 without one.
    pub community: u64,
    pub name: String,
    pub keeps: KeepList,
}

impl Hello {
    pub fn encode(&self) -> Vec<u8> {
        let flags = u8::from(self.one_shot)
            | u8::from(self.near) << 1
            | u8::from(self.channels) << 2
            | u8::from(self.observes) << 3;
        let mut frame = vec![flags];
        frame.word(self.node);
        frame.extend_from_slice(&self.port.to_be_bytes());
        frame.text(&self.name);
        frame.bytes(self.keeps.as_bytes());
        if self.community != 0 {
            frame.word(self.community);
        }
        frame
    }

    pub fn decode(frame: &[u8]) -> Result<Self> {
        let mut input = Reader(frame);
        let flags = input.byte()?;
        Ok(Self {
            one_shot: flags & 1 != 0,
            near: flags & 2 != 0,
            channels: flags & 4 != 0,
            observes: flags & 8 != 0,

            node: input.word()?,
            port: u16::from_be_bytes(input.array()?),
            name: input.text()?.into(),
            keeps: KeepList::from_bytes(input.bytes().unwrap_or_default()),
            community: input.word().unwrap_or(0),
        })
    }
}

/// Every frame after the [`Hello`].
#[derive(Default)]
pub struct Frame<'a> {
    /// The other side's last frame with messages has been dealt with.
    pub acknowledges: bool,
    /// The sender has more to say.
    pub more: bool,
    /// The sender has turned down something in this session.
    pub refuses: bool,
    /// Since its last frame, the sender has left out part of a comparison for lack of room. In a
    /// channel, it means that the sender keeps a burst of writes back, so that its digest says nothing.
    pub postpones: bool,
    /// Means the same as [`Hello::near`]. The listener can only say it here, because it greets before it
    /// knows who dialled.
    pub near: bool,
    /// The digest of all the sender's state.
    pub digest: u64,
    pub messages: Cow<'a, [u8]>,
}

const COMPRESSED: u8 = 8;

impl<'a> Frame<'a> {
    pub fn is_acknowledgement(frame: &[u8]) -> bool {
        frame.first().is_some_and(|flags| flags & 1 != 0)
    }

    pub fn has_messages(frame: &[u8]) -> bool {
        frame.len() > HEAD
    }

    pub fn encode(&self) -> Vec<u8> {
        let flags = u8::from(self.acknowledges)
            | u8::from(self.more) << 1
            | u8::from(self.refuses) << 2
            | u8::from(self.postpones) << 4
            | u8::from(self.near) << 5;
        let packed = (self.messages.len() >= COMPRESS_FROM)
            .then(|| miniz_oxide::deflate::compress_to_vec(&self.messages, LEVEL))
            .filter(|packed| packed.len() < self.messages.len());
        let mut frame = vec![flags | if packed.is_some() { COMPRESSED } else { 0 }];
        frame.word(self.digest);
        frame.extend_from_slice(packed.as_deref().unwrap_or(&self.messages));
        frame
    }

    pub fn decode(frame: &'a [u8]) -> Result<Self> {
        let mut input = Reader(frame);
        let (flags, digest) = (input.byte()?, input.word()?);
        let messages = if flags & COMPRESSED == 0 {
            Cow::Borrowed(input.0)
        } else {
            miniz_oxide::inflate::decompress_to_vec_with_limit(input.0, MAX_FRAME)
                .map_err(|_| Error::protocol("a frame is corrupt, or unpacks past the limit"))?
                .into()
        };
        let flag = |bit: u8| flags >> bit & 1 != 0;
        Ok(Self {
            acknowledges: flag(0),
            more: flag(1),
            refuses: flag(2),
            postpones: flag(4),
            near: flag(5),
            digest,
            messages,
        })
    }
}

/// Appends the end of a range of keys. No range ends at the empty key, so that key stands for no end.
pub fn put_end(out: &mut Vec<u8>, end: Option<&str>) {
    out.text(end.unwrap_or_default());
}

/// Reads the end of a range of keys that begins at `start`.
pub fn read_span(input: &mut Reader<'_>, start: Key) -> Result<KeyRange> {
    let end = Some(entry::key(input.text()?)?).filter(|end| !end.is_empty());
    Ok(KeyRange { start, end })
}
