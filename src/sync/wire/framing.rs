//! Turns a byte stream into frames, and encrypts them when there is a community key.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use snow::params::{
    BaseChoice, CipherChoice, DHChoice, HandshakeChoice, HandshakeModifier, HandshakeModifierList,
    HandshakePattern, HashChoice, NoiseParams,
};
use snow::resolvers::{CryptoResolver, DefaultResolver};
use snow::types::{Cipher, Dh, Hash, Random};
use snow::{HandshakeState, TransportState};

use super::credentials::{CommunityKey, Credential};
use super::message::{MAX_FRAME, VERSION_WORD};
use crate::error::{Error, Result};

const PATTERN: &str = "Noise_NNpsk0_25519_ChaChaPoly_BLAKE2s";
/// The longest Noise message, and the part of it that is its tag.
const NOISE_MESSAGE: usize = 65535;
pub const NOISE_TAG: usize = 16;
/// The longest packet before the other side has said who it is. A greeting has up to 1,300 bytes, and
/// a later release can add to it.
const MAX_GREETING: usize = 4096;
/// How the error about a peer of another release begins.
pub const OTHER_VERSION: &str = "it speaks protocol version";
/// The longest packet after the greeting: a frame with its head and its Noise tags.
const MAX_PACKET: usize = MAX_FRAME + 1024;

const PLAIN: u8 = 0;
const KEYED: u8 = 1;
const REFUSED: u8 = 2;

/// The error that both sides report when they share no credential.
pub const NO_SHARED_KEY: &str =
    "it has another community key, or only one of the two nodes has one";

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

    /// Naming the hash of [`PATTERN`] keeps BLAKE2b, which is large, out of the binary.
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

/// What [`PATTERN`] stands for. Spelling it out keeps the parser of every other pattern out of the binary.
fn parameters() -> NoiseParams {
    let modifiers = HandshakeModifierList { list: vec![HandshakeModifier::Psk(0)] };
    NoiseParams::new(
        PATTERN.into(),
        BaseChoice::Noise,
        HandshakeChoice { pattern: HandshakePattern::NN, modifiers },
        DHChoice::Curve25519,
        CipherChoice::ChaChaPoly,
        HashChoice::Blake2s,
    )
}

fn handshake(key: &CommunityKey, dials: bool, random: &mut StdRng) -> Result<HandshakeState> {
    let mut seed = [0; 32];
    random.fill_bytes(&mut seed);
    let key = key.session_key();
    let builder = snow::Builder::with_resolver(parameters(), Box::new(Resolver(seed)));
    let builder = builder.prologue(&VERSION_WORD)?.psk(0, &key)?;
    Ok(if dials { builder.build_initiator() } else { builder.build_responder() }?)
}

fn greeting(noise: &mut HandshakeState) -> Result<Vec<u8>> {
    let mut packet = vec![KEYED; 128];
    let length = noise.write_message(&[], &mut packet[1..])?;
    packet.truncate(1 + length);
    Ok(packet)
}

enum Cover {
    /// The connection was accepted, and the dialler has not yet said whether it encrypts.
    Undecided,
    Plain,
    Dialling(Box<HandshakeState>),
    Noise(Box<TransportState>),
}

/// One connection's framing.
pub struct Framing {
    cover: Cover,
    /// The first frame, which waits here until frames can be sent.
    greeting: Option<Vec<u8>>,
    input: Vec<u8>,
    /// Packets read so far; the version word counts as the first.
    packets: u64,
    /// Bytes for the socket.
    pub output: Vec<u8>,
    /// The index of the credential in use.
    pub credential: usize,
    /// Set when the two sides turned out to share no credential.
    pub refused: bool,
}

impl Framing {
    pub fn accept(greeting: Vec<u8>) -> Self {
        Self {
            cover: Cover::Undecided,
            greeting: Some(greeting),
            input: Vec::new(),
            packets: 0,
            output: Vec::new(),
            credential: 0,
            refused: false,
        }
    }

    pub fn dial(
        hello: Vec<u8>,
        credentials: &[Credential],
        index: usize,
        random: &mut StdRng,
    ) -> Result<Self> {
        let credential = index % credentials.len();
        let mut framing = Self { output: VERSION_WORD.to_vec(), credential, ..Self::accept(hello) };
        framing.cover = match &credentials[credential] {
            Some(key) => {
                let mut noise = handshake(key, true, random)?;
                framing.packet(&greeting(&mut noise)?);
                Cover::Dialling(Box::new(noise))
            }
            None => {
                framing.packet(&[PLAIN]);
                Cover::Plain
            }
        };
        Ok(framing)
    }

    /// Sends the greeting, as soon as it can go.
    pub fn greet(&mut self) -> Result<()> {
        let open = self.is_open();
        self.greeting.take_if(|_| open).map_or(Ok(()), |greeting| self.send(&greeting))
    }

    /// Whether frames can be sent.
    fn is_open(&self) -> bool {
        matches!(self.cover, Cover::Plain | Cover::Noise(_))
    }

    pub fn is_encrypted(&self) -> bool {
        matches!(self.cover, Cover::Noise(_))
    }

    /// Whether the other side has shown that it speaks this protocol.
    pub fn is_native(&self) -> bool {
        self.packets > 0
    }

    /// The bytes of an unfinished packet.
    pub fn buffered(&self) -> usize {
        self.input.len()
    }

    fn packet(&mut self, bytes: &[u8]) {
        self.output.extend_from_slice(&(bytes.len() as u32).to_be_bytes());
        self.output.extend_from_slice(bytes);
    }

    pub fn send(&mut self, frame: &[u8]) -> Result<()> {
        let Cover::Noise(noise) = &mut self.cover else {
            self.packet(frame);
            return Ok(());
        };
        let mut encrypted = Vec::new();
        for piece in frame.chunks(NOISE_MESSAGE - NOISE_TAG) {
            let start = encrypted.len();
            encrypted.resize(start + piece.len() + NOISE_TAG, 0);
            noise.write_message(piece, &mut encrypted[start..])?;
        }
        self.packet(&encrypted);
        Ok(())
    }

    pub fn push(&mut self, bytes: &[u8]) {
        // Grow by an eighth. Doubling would take twice the memory that the bound on all sessions counts.
        if self.input.capacity() - self.input.len() < bytes.len() {
            self.input.reserve_exact(bytes.len().max(self.input.len() / 8));
        }
        self.input.extend_from_slice(bytes);
    }

    /// The next whole frame.
    pub fn next(
        &mut self,
        credentials: &[Credential],
        random: &mut StdRng,
    ) -> Result<Option<Vec<u8>>> {
        while let Some(&word) = self.input.first_chunk::<4>() {
            if self.packets == 0 {
                self.version(word)?;
                continue;
            }
            let length = u32::from_be_bytes(word) as usize;
            if length > if self.packets < 3 { MAX_GREETING } else { MAX_PACKET } {
                return Err(Error::protocol("a frame is past the limit"));
            }
            if self.input.len() - 4 < length {
                break;
            }
            // The rest moves to a new buffer, so that a large packet's memory is freed with the packet.
            let rest = self.input.split_off(4 + length);
            let packet = std::mem::replace(&mut self.input, rest);
            self.packets += 1;
            if self.packets > 2 {
                return self.open(&packet[4..]).map(Some);
            }
            self.negotiate(&packet[4..], credentials, random)?;
        }
        Ok(None)
    }

    fn version(&mut self, word: [u8; 4]) -> Result<()> {
        if word[..3] != VERSION_WORD[..3] {
            return Err(Error::protocol("it does not speak the native protocol"));
        }
        self.input.drain(..4);
        self.packets = 1;
        if matches!(self.cover, Cover::Undecided) {
            self.output.extend_from_slice(&VERSION_WORD);
        }
        if word != VERSION_WORD {
            return Err(Error::protocol(format!("{OTHER_VERSION} {}", word[3])));
        }
        Ok(())
    }

    fn negotiate(
        &mut self,
        packet: &[u8],
        credentials: &[Credential],
        random: &mut StdRng,
    ) -> Result<()> {
        let cover = std::mem::replace(&mut self.cover, Cover::Undecided);
        let accepted = matches!(cover, Cover::Undecided);
        match (cover, packet) {
            (Cover::Plain, [PLAIN, ..]) => self.cover = Cover::Plain,
            (Cover::Dialling(mut noise), [KEYED, message @ ..]) => {
                noise.read_message(message, &mut [0; MAX_GREETING])?;
                self.cover = Cover::Noise(Box::new(noise.into_transport_mode()?));
            }
            (Cover::Undecided, [PLAIN, ..]) => {
                if let Some(index) = credentials.iter().position(Option::is_none) {
                    self.packet(&[PLAIN]);
                    self.cover = Cover::Plain;
                    self.credential = index;
                }
            }
            (Cover::Undecided, [KEYED, message @ ..]) => {
                for (index, key) in credentials.iter().enumerate() {
                    let Some(key) = key else { continue };
                    let mut noise = handshake(key, false, random)?;
                    if noise.read_message(message, &mut [0; MAX_GREETING]).is_ok() {
                        self.packet(&greeting(&mut noise)?);
                        self.cover = Cover::Noise(Box::new(noise.into_transport_mode()?));
                        self.credential = index;
                        break;
                    }
                }
            }
            (_, [REFUSED, ..]) => {}
            _ => return Err(Error::protocol("its greeting makes no sense")),
        }
        if self.is_open() {
            return Ok(());
        }
        if accepted {
            self.packet(&[REFUSED]);
        }
        self.refused = true;
        Err(Error::protocol(NO_SHARED_KEY))
    }

    fn open(&mut self, packet: &[u8]) -> Result<Vec<u8>> {
        let Cover::Noise(noise) = &mut self.cover else { return Ok(packet.to_vec()) };
        let mut frame = vec![0; packet.len()];
        let mut length = 0;
        for piece in packet.chunks(NOISE_MESSAGE) {
            length += noise.read_message(piece, &mut frame[length..])?;
        }
        frame.truncate(length);
        Ok(frame)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parameters_are_those_that_the_patterns_name_says() {
        assert_eq!(parameters(), PATTERN.parse().unwrap());
    }
}
