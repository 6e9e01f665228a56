//! The names of types and keys.

use std::fmt;
use std::rc::Rc;

use super::limits::{MAX_KEY, MAX_TYPE_NAME};
use crate::codec::binary::{Put, Reader};
use crate::error::{Error, Result, excerpt};

/// The built-in types in which format 1 kept its drops and purges, and its displaced entries.
pub const RETIRED_GONE: &str = "_ss-gone";
pub const RETIRED_DISPLACED: &str = "_ss-displaced";

/// The two kinds of type. Each has its own namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// On flash, until removed.
    Multiwriter,
    /// In RAM, until its TTL runs out.
    Expiring,
}

impl Kind {
    /// The word for the kind.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Multiwriter => "multiwriter",
            Self::Expiring => "expiring",
        }
    }
}

/// A type's kind and its name, which is safe as a file name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TypeId {
    kind: Kind,
    name: Rc<str>,
}

impl TypeId {
    /// Checks the name.
    pub fn new(kind: Kind, name: &str) -> Result<Self> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-';
        if name.is_empty() || name.len() > MAX_TYPE_NAME || !name.bytes().all(allowed) {
            return Err(Error::input(format!(
                "bad type name {}: use 1 to {MAX_TYPE_NAME} of the characters A-Z a-z 0-9 _ -",
                excerpt(name)
            )));
        }
        Ok(Self { kind, name: name.into() })
    }

    /// The two types that have this name. The policy and the config do not tell them apart.
    pub fn of_both_kinds(name: &str) -> impl Iterator<Item = Self> {
        [Kind::Multiwriter, Kind::Expiring].into_iter().flat_map(|kind| Self::new(kind, name))
    }

    /// The type with the same name in the other kind.
    pub fn of_other_kind(&self) -> Self {
        let kind = if self.kind == Kind::Expiring { Kind::Multiwriter } else { Kind::Expiring };
        Self { kind, name: self.name.clone() }
    }

    pub fn kind(&self) -> Kind {
        self.kind
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether nodes keep it for themselves.
    pub fn is_builtin(&self) -> bool {
        Builtin::of(self).is_some()
    }

    /// Whether it is a built-in type that only format 1 had.
    pub fn is_retired(&self) -> bool {
        self.kind == Kind::Multiwriter && matches!(self.name(), RETIRED_GONE | RETIRED_DISPLACED)
    }

    /// Refuses a built-in type, including those of format 1.
    pub fn for_users(self) -> Result<Self> {
        if self.is_builtin() || self.is_retired() {
            Err(Error::input(format!("{self} is built in: use another name")))
        } else {
            Ok(self)
        }
    }

    /// The kind and the name as one key, such as `expiring/NAME`.
    pub fn path(&self) -> String {
        format!("{}/{}", self.kind.as_str(), self.name)
    }

    /// Reads what [`TypeId::path`] wrote. Anything after a further slash is ignored.
    pub fn from_path(path: &str) -> Option<Self> {
        let mut parts = path.split('/');
        let (kind, name) = parts.next().zip(parts.next())?;
        let kinds = [Kind::Multiwriter, Kind::Expiring];
        Self::new(kinds.into_iter().find(|known| known.as_str() == kind)?, name).ok()
    }

    /// Appends the binary form.
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.push(self.kind as u8);
        out.text(&self.name);
    }

    /// Reads the binary form.
    pub fn decode(input: &mut Reader<'_>) -> Result<Self> {
        let (kind, name) = (input.byte()?, input.text()?);
        match kind {
            0 => Self::new(Kind::Multiwriter, name),
            1 => Self::new(Kind::Expiring, name),
            _ => Err(Error::protocol("unknown kind of type")),
        }
    }
}

impl From<Builtin> for TypeId {
    fn from(which: Builtin) -> Self {
        Self { kind: which.kind(), name: which.name().into() }
    }
}

impl fmt::Display for TypeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} type {}", self.kind.as_str(), self.name)
    }
}

/// A key within a type.
pub type Key = Rc<str>;

/// Checks a key's length.
pub fn key(text: &str) -> Result<Key> {
    if text.len() > MAX_KEY {
        return Err(Error::input(format!(
            "key {} has {} bytes: the limit is {MAX_KEY}",
            excerpt(text),
            text.len()
        )));
    }
    Ok(text.into())
}

/// The types that nodes keep for themselves. They are synced and stored like any other type, but
/// commands, hooks and the user's limits do not see them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Builtin {
    /// The administrators' statements. It comes first, since it says which other entries count.
    Policy,
    /// The writes that have lost, and are no longer in their types.
    Conflicts,
    /// Each node that the mesh has known, with its version.
    Nodes,
    /// The questions and answers of roll calls.
    Calls,
}

impl Builtin {
    pub const ALL: [Self; 4] = [Self::Policy, Self::Conflicts, Self::Nodes, Self::Calls];

    pub fn name(self) -> &'static str {
        ["_ss-policy", "_ss-conflicts", "_ss-nodes", "_ss-calls"][self as usize]
    }

    pub fn kind(self) -> Kind {
        if self == Self::Calls { Kind::Expiring } else { Kind::Multiwriter }
    }

    pub fn of(id: &TypeId) -> Option<Self> {
        let name = Some(id.name()).filter(|name| name.starts_with('_'))?;
        Self::ALL.into_iter().find(|known| known.name() == name && known.kind() == id.kind())
    }
}
