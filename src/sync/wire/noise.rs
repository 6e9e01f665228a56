//! The two Noise handshakes, and their cipher.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use snow::HandshakeState;
use snow::params::{
    BaseChoice, CipherChoice, DHChoice, HandshakeChoice, HandshakeModifier, HandshakeModifierList,
    HandshakePattern, HashChoice, NoiseParams,
};
use snow::resolvers::{CryptoResolver, DefaultResolver};
use snow::types::{Cipher, Dh, Hash, Random};

use super::credentials::{CommunityKey, Credential};
use super::message::VERSION_WORD;
use crate::error::{Error, Result};

/// The handshake that shows a community key, and the one that also proves both identities.
const KEYED: (&str, HandshakePattern) =
    ("Noise_NNpsk0_25519_ChaChaPoly_BLAKE2s", HandshakePattern::NN);
const PROVED: (&str, HandshakePattern) =
    ("Noise_IXpsk0_25519_ChaChaPoly_BLAKE2s", HandshakePattern::IX);
/// The longest Noise message, and the part of it that is its tag.
pub const NOISE_MESSAGE: usize = 65535;
pub const NOISE_TAG: usize = 16;

/// snow's ciphers with the caller's randomness.
struct Resolver([u8; 32]);
struct Seeded(StdRng);

impl Random for Seeded {
    fn try_fill_bytes(&mut self, dest: &mut [u8]) -> std::result::Result<(), snow::Error> {
        self.0.fill_bytes(dest);
        Ok(())
    }
}

impl CryptoResolver for Resolver {
    fn resolve_rng(&self) -> Option<Box<dyn Random>> {
        Some(Box::new(Seeded(StdRng::from_seed(self.0))))
    }

    fn resolve_dh(&self, choice: &DHChoice) -> Option<Box<dyn Dh>> {
        DefaultResolver.resolve_dh(choice)
    }

    /// Naming the one hash in use keeps BLAKE2b, which is large, out of the binary.
    fn resolve_hash(&self, _: &HashChoice) -> Option<Box<dyn Hash>> {
        DefaultResolver.resolve_hash(&HashChoice::Blake2s)
    }

    fn resolve_cipher(&self, choice: &CipherChoice) -> Option<Box<dyn Cipher>> {
        DefaultResolver.resolve_cipher(choice)
    }
}

/// The cipher that sessions use, keyed for a channel's datagrams.
pub fn cipher(key: &[u8; 32]) -> Option<Box<dyn Cipher>> {
    let mut cipher = DefaultResolver.resolve_cipher(&CipherChoice::ChaChaPoly)?;
    cipher.set(key);
    Some(cipher)
}

impl From<snow::Error> for Error {
    fn from(_: snow::Error) -> Self {
        Self::protocol("a message failed authentication")
    }
}

/// What a handshake's name stands for. Spelling it out keeps the parser of every other name out of the binary.
fn parameters((name, pattern): (&str, HandshakePattern)) -> NoiseParams {
    let modifiers = HandshakeModifierList { list: vec![HandshakeModifier::Psk(0)] };
    NoiseParams::new(
        name.into(),
        BaseChoice::Noise,
        HandshakeChoice { pattern, modifiers },
        DHChoice::Curve25519,
        CipherChoice::ChaChaPoly,
        HashChoice::Blake2s,
    )
}

/// With a `secret`, it proves that identity, and the pre-shared key of a node without a community key is zero.
pub fn handshake(
    credential: &Credential,
    secret: Option<&[u8; 32]>,
    dials: bool,
    random: &mut StdRng,
) -> Result<HandshakeState> {
    let mut seed = [0; 32];
    random.fill_bytes(&mut seed);
    let key = credential.as_ref().map(CommunityKey::session_key).unwrap_or_default();
    let parameters = parameters(if secret.is_some() { PROVED } else { KEYED });
    let mut builder = snow::Builder::with_resolver(parameters, Box::new(Resolver(seed)));
    if let Some(secret) = secret {
        builder = builder.local_private_key(secret)?;
    }
    let builder = builder.prologue(&VERSION_WORD)?.psk(0, &key)?;
    Ok(if dials { builder.build_initiator() } else { builder.build_responder() }?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parameters_are_those_that_the_names_say() {
        for handshake in [KEYED, PROVED] {
            assert_eq!(parameters(handshake), handshake.0.parse().unwrap());
        }
    }
}
