//! The questions and answers of roll calls. `docs/internals/protocol.md` has the layouts.

use super::inspection::Inspection;
use crate::codec::binary::{Put, Reader};
use crate::entry::limits::MAX_TTL;
use crate::entry::{Dots, TypeId};
use crate::error::{Error, Result};
use crate::node::commands::endings::Holding;
use crate::state::KeepList;
use crate::time::Duration;

/// The prefixes of the keys of questions and of answers. Questions sort after answers.
pub const QUESTION: &str = "?";
pub const ANSWER: &str = "!";

/// The most ranges of dots in a question or an answer, which has to fit a value.
pub const MAX_RANGES: usize = 4096;

/// What a node is asked. A node answers a yes-or-no question only once the answer is yes.
pub enum Question {
    /// Report your status, with a digest of the types that the asker keeps.
    Report(KeepList),
    /// Have you stored the type with this digest, or else these versions of some keys?
    Holds(TypeId, u64, Vec<Version>),
    /// The same, and how have the type's hooks fared with that?
    Applied(TypeId, u64, Vec<Version>),
    /// Which writes of the type do you hold beside these? List none if you have this digest.
    Drop(TypeId, u64, Dots),
    /// Have you stored these endings of the type, and taken out what they end?
    Ended(TypeId, Dots),
    /// Print a page, if you are that node.
    Inspect(Inspection),
}

/// What the asker holds under a key.
#[derive(PartialEq, Eq)]
pub struct Version {
    pub key: String,
    /// Whether the key shows a value.
    pub has_value: bool,
    /// For a multiwriter key, the dots of its live writes.
    pub dots: Dots,
    /// For an expiring key, the counter and the fortune of its entry.
    pub rank: (u64, u64),
}

/// As many of the dots as fit a question or an answer.
pub fn fitting(dots: &Dots) -> Dots {
    dots.pieces(MAX_RANGES).next().unwrap_or_default()
}

impl Question {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        let mut begin = |tag, id: &TypeId, word| {
            out.push(tag);
            id.encode(&mut out);
            out.word(word);
        };
        match self {
            Self::Report(keeps) => return [&[0], keeps.as_bytes()].concat(),
            Self::Inspect(inspection) => return [&[5], &inspection.encode()[..]].concat(),
            Self::Holds(id, digest, versions) | Self::Applied(id, digest, versions) => {
                begin(if matches!(self, Self::Holds(..)) { 1 } else { 4 }, id, *digest);
                for Version { key, has_value, dots, rank } in versions {
                    out.text(key);
                    out.push((*has_value).into());
                    dots.encode(&mut out);
                    out.number(rank.0);
                    out.number(rank.1);
                }
            }
            Self::Drop(id, digest, dots) => {
                begin(2, id, *digest);
                dots.encode(&mut out);
            }
            Self::Ended(id, dots) => {
                begin(3, id, 0);
                dots.encode(&mut out);
            }
        }
        out
    }

    pub fn decode(mut input: Reader<'_>) -> Result<Self> {
        let tag = input.byte()?;
        match tag {
            0 => return Ok(Self::Report(KeepList::from_bytes(input.0))),
            5 => return Inspection::decode(input).map(Self::Inspect),
            _ => {}
        }
        let (id, digest) = (TypeId::decode(&mut input)?, input.word()?);
        Ok(match tag {
            1 | 4 => {
                let mut versions = Vec::new();
                while !input.is_empty() {
                    let (key, has_value) = (input.text()?.into(), input.byte()? != 0);
                    let (dots, rank) =
                        (Dots::decode(&mut input)?, (input.number()?, input.number()?));
                    versions.push(Version { key, has_value, dots, rank });
                }
                if tag == 1 {
                    Self::Holds(id, digest, versions)
                } else {
                    Self::Applied(id, digest, versions)
                }
            }
            2 => Self::Drop(id, digest, Dots::decode(&mut input)?),
            3 => Self::Ended(id, Dots::decode(&mut input)?),
            _ => return Err(Error::protocol("unknown question")),
        })
    }
}

/// Encodes the answer to [`Question::Drop`]. Dots that do not fit are left out, and a flag says so.
pub fn encode_holding(Holding { dots, life }: &Holding) -> Vec<u8> {
    let mut out = vec![u8::from(dots.ranges() > MAX_RANGES)];
    out.number(life.unsigned_millis());
    fitting(dots).encode(&mut out);
    out
}

/// Reads what [`encode_holding`] wrote, and whether dots were left out.
pub fn decode_holding(mut input: Reader<'_>) -> Result<(Holding, bool)> {
    let (is_cut, life) = (
        input.byte()? != 0,
        Duration::from_millis(input.number()? as i64).min(Duration::from_secs(MAX_TTL)),
    );
    Ok((Holding { dots: Dots::decode(&mut input)?, life }, is_cut))
}

/// Finds the part of a node's answer that belongs to `call`, if there is one.
pub fn read_answer(bytes: &[u8], call: [u8; 4]) -> Option<Reader<'_>> {
    let mut input = Reader(bytes);
    loop {
        let (answered, body) = (input.array().ok()?, input.bytes().ok()?);
        if answered == call {
            return Some(Reader(body));
        }
    }
}
