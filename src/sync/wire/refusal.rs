//! Why one side of a session turns the other away.

use crate::error::Error;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Refusal {
    /// The two sides share no credential.
    Credential,
    /// The listener is closed, and the dialler has not offered to prove an identity.
    ProofWanted,
    /// The dialler has asked for such a proof, and the listener has no identity.
    NoIdentity,
    /// These three follow a greeting.
    OtherAdmin,
    Revoked,
    NotAdmitted,
}

impl Refusal {
    /// A later release may have more reasons.
    pub fn of(code: u8) -> Self {
        let all = [
            Self::Credential,
            Self::ProofWanted,
            Self::NoIdentity,
            Self::OtherAdmin,
            Self::Revoked,
        ];
        all.get(usize::from(code)).copied().unwrap_or(Self::NotAdmitted)
    }

    /// The cause, as the node that is turned away reports it.
    pub fn cause(self) -> &'static str {
        match self {
            Self::Credential => {
                "it has another community key, or only one of the two nodes has one"
            }
            Self::NoIdentity => "the mesh is closed, and it has no list admin_key",
            Self::ProofWanted | Self::OtherAdmin => {
                "its mesh is closed, by an administrator that this node's list admin_key lacks"
            }
            Self::Revoked => "its mesh is closed, and this node is revoked",
            Self::NotAdmitted => "its mesh is closed, and has not admitted this node",
        }
    }

    pub fn error(self) -> Error {
        Error::protocol(self.cause())
    }
}
