//! Questions and answers. `docs/protocol.md` has the layouts.

use std::sync::Arc;

use crate::binary::{Put, Reader, hash_with};
use crate::error::{Error, Result};
use crate::state::{Gone, Selection, TypeId};

/// What the keys of questions and of answers begin with. The first come last.
pub const QUESTION: &str = "?";
pub const ANSWER: &str = "!";

/// What a node is asked. It answers once that holds.
pub enum Question {
    /// Say how you are, as to the types that the asker keeps.
    Report(Selection),
    /// Have you stored the type with this digest or, with the same record of what is gone, these
    /// versions or later ones?
    Holds { id: TypeId, digest: u64, record: u64, versions: Vec<(String, u64, u64)> },
    /// Do you know that the type is about to begin this generation?
    Drop(TypeId, u64),
    /// Would this end just the markers that have this digest? With 0, any markers will do.
    Purge(TypeId, Arc<Gone>, u64),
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
            Self::Report(keeps) => return [&[0], &keeps.0[..]].concat(),
            Self::Holds { id, digest, record, versions } => {
                begin(1, id, *digest);
                out.word(*record);
                for (key, changes, fortune) in versions {
                    out.text(key);
                    out.number(*changes);
                    out.number(*fortune);
                }
            }
            Self::Drop(id, generation) => begin(2, id, *generation),
            Self::Purge(id, plan, digest) => {
                begin(3, id, *digest);
                out.append(&mut plan.encode());
            }
        }
        out
    }

    pub fn decode(mut input: Reader<'_>) -> Result<Self> {
        let tag = input.byte()?;
        if tag == 0 {
            return Ok(Self::Report(Selection::read(input.0)));
        }
        let (id, word) = (TypeId::decode(&mut input)?, input.word()?);
        Ok(match tag {
            1 => {
                let (record, mut versions) = (input.word()?, Vec::new());
                while !input.is_empty() {
                    versions.push((input.text()?.into(), input.number()?, input.number()?));
                }
                Self::Holds { id, digest: word, record, versions }
            }
            2 => Self::Drop(id, word),
            3 => Self::Purge(id, Arc::new(Gone::decode(&mut input)?), word),
            _ => return Err(Error::protocol("unknown question")),
        })
    }
}

/// What stands for a node in the record of a drop whose call it has answered.
pub fn witness(call: [u8; 4], run: [u8; 4]) -> [u8; 4] {
    (hash_with(u32::from_be_bytes(call).into(), 0, &run) as u32).to_be_bytes()
}

/// An answer, if it is to `call`: its node's run, and what follows the calls.
pub fn read_answer(bytes: &[u8], call: [u8; 4]) -> Option<([u8; 4], Reader<'_>)> {
    let mut input = Reader(bytes);
    let (run, calls) = (input.array().ok()?, input.bytes().ok()?);
    calls.chunks(4).any(|answered| answered == call).then_some((run, input))
}
