//! What a node says of its identity, before its greeting, when the handshake has proved one.

use super::refusal::Refusal;
use crate::codec::binary::{Put, Reader};
use crate::entry::{Builtin, Signer};
use crate::error::{Error, Result};
use crate::state::State;
use crate::time::Instant;
use crate::trust::membership::fingerprint;
use crate::trust::{Verb, signing};

/// The most administrators that a card names.
const MAX_ADMINS: usize = 16;

/// One side's part in a handshake that proves identities.
pub struct Proof {
    pub secret: [u8; 32],
    /// Its [`Card`].
    pub card: Vec<u8>,
}

impl Proof {
    /// There is none without an identity.
    pub fn of(state: &State, now: Instant) -> Option<Self> {
        let identity = state.trust.identity.as_ref()?;
        let mut card = hex::decode(&identity.public).ok()?;
        card.word(state.tables.builtin(Builtin::Policy).digest());
        let admins: String =
            state.trust.admins.iter().take(MAX_ADMINS).map(|key| fingerprint(key)).collect();
        card.bytes(&hex::decode(admins).ok()?);
        card.bytes(&state.papers(now));
        Some(Self { secret: identity.handshake_secret(), card })
    }
}

pub struct Card<'a> {
    /// The public key, in hexadecimal.
    pub key: String,
    /// The digest of the node's policy.
    pub policy: u64,
    /// The administrators that it trusts.
    admins: &'a [Signer],
    papers: &'a [u8],
}

impl<'a> Card<'a> {
    /// It fails unless the card is that of the key which the handshake has `proved`.
    pub fn decode(mut input: Reader<'a>, proved: &[u8]) -> Result<Self> {
        let key = hex::encode(input.array::<32>()?);
        if signing::handshake_key(&key).is_none_or(|own| own != proved) {
            return Err(Error::protocol("it has not proved its identity"));
        }
        Ok(Self {
            key,
            policy: input.word()?,
            admins: input.bytes()?.as_chunks().0,
            papers: input.bytes()?,
        })
    }

    /// Why the card's node has to stay out, once its papers have been read.
    pub fn refusal(&self, state: &mut State, now: Instant) -> Option<Refusal> {
        if !state.trust.membership.lets_in(&self.key) {
            state.take_papers(Reader(self.papers), now);
        }
        let membership = &state.trust.membership;
        if !membership.is_closed() {
            None
        } else if !membership.closers.iter().any(|admin| self.admins.contains(admin)) {
            // Even if it is admitted, it would stay open, and pass everything on.
            Some(Refusal::OtherAdmin)
        } else if membership.has(&self.key) {
            None
        } else if state.trust.says(Verb::Revoke, "", &self.key) {
            Some(Refusal::Revoked)
        } else {
            Some(Refusal::NotAdmitted)
        }
    }
}
