//! Turns a byte stream into frames, and encrypts them when there is a community key or an identity to prove.

use rand::rngs::StdRng;
use snow::{HandshakeState, TransportState};

use super::card::Proof;
use super::credentials::Credential;
use super::message::{MAX_FRAME, VERSION_WORD};
use super::noise::{NOISE_MESSAGE, NOISE_TAG, handshake};
use super::refusal::Refusal;
use crate::codec::binary::Put;
use crate::error::{Error, Result};

/// The longest packet before the other side has said who it is. A greeting has up to 1,300 bytes and its
/// card up to 2,600. A later release can add to them.
const MAX_GREETING: usize = 8192;
/// How the error about a peer of another release begins.
pub const OTHER_VERSION: &str = "it speaks protocol version";
/// The longest packet after the greeting: a frame with its head and its Noise tags.
const MAX_PACKET: usize = MAX_FRAME + 1024;

const PLAIN: u8 = 0;
const KEYED: u8 = 1;
const REFUSED: u8 = 2;
const PROVED: u8 = 3;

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
    proof: Option<Proof>,
    wants_proof: bool,
    input: Vec<u8>,
    /// Packets read so far; the version word counts as the first.
    packets: u64,
    /// Bytes for the socket.
    pub output: Vec<u8>,
    /// The index of the credential in use.
    pub credential: usize,
    /// Why the other side has turned this one away. If they share no credential, it is set on both.
    pub refusal: Option<Refusal>,
}

impl Framing {
    /// It gives its `proof` if the dialler asks for one. A closed node `wants_proof` of every dialler.
    pub fn accept(greeting: Vec<u8>, proof: Option<Proof>, wants_proof: bool) -> Self {
        Self {
            cover: Cover::Undecided,
            greeting: Some(greeting),
            proof,
            wants_proof,
            input: Vec::new(),
            packets: 0,
            output: Vec::new(),
            credential: 0,
            refusal: None,
        }
    }

    /// With a `proof`, the listener has to give one too.
    pub fn dial(
        hello: Vec<u8>,
        proof: Option<Proof>,
        credentials: &[Credential],
        index: usize,
        random: &mut StdRng,
    ) -> Result<Self> {
        let index = index % credentials.len();
        let mut framing = Self {
            output: VERSION_WORD.to_vec(),
            credential: index,
            ..Self::accept(hello, proof, false)
        };
        let kind = framing.kind(&credentials[index]);
        if kind == PLAIN {
            framing.packet(&[PLAIN]);
            framing.cover = Cover::Plain;
        } else {
            let secret = framing.proof.as_ref().map(|it| &it.secret);
            let mut noise = handshake(&credentials[index], secret, true, random)?;
            framing.shake(kind, &mut noise)?;
            framing.cover = Cover::Dialling(Box::new(noise));
        }
        Ok(framing)
    }

    /// Sends the greeting, as soon as it can go. If the handshake proves identities, this side's card goes before it.
    pub fn greet(&mut self) -> Result<()> {
        let open = self.is_open();
        let Some(mut greeting) = self.greeting.take_if(|_| open) else { return Ok(()) };
        let mut frame = Vec::new();
        if let Some(proof) = &self.proof {
            frame.bytes(&proof.card);
        }
        frame.append(&mut greeting);
        self.send(&frame)
    }

    pub fn proves_identity(&self) -> bool {
        self.proof.is_some()
    }

    /// The other side's X25519 key. Any frame from it proves that it has the secret.
    pub fn remote_key(&self) -> Option<&[u8]> {
        if let Cover::Noise(noise) = &self.cover { noise.get_remote_static() } else { None }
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
        let refusal = match (std::mem::replace(&mut self.cover, Cover::Undecided), packet) {
            (Cover::Plain, [PLAIN, ..]) => {
                self.cover = Cover::Plain;
                return Ok(());
            }
            (Cover::Dialling(mut noise), [KEYED | PROVED, message @ ..]) => {
                noise.read_message(message, &mut [0; MAX_GREETING])?;
                return self.encrypt(*noise);
            }
            (Cover::Undecided, [PLAIN | KEYED, ..]) if self.wants_proof => Refusal::ProofWanted,
            (Cover::Undecided, [PROVED, ..]) if self.proof.is_none() => Refusal::NoIdentity,
            (Cover::Undecided, [kind @ (PLAIN | KEYED | PROVED), message @ ..]) => {
                self.proof.take_if(|_| *kind != PROVED);
                for (index, credential) in credentials.iter().enumerate() {
                    self.credential = index;
                    if self.answer(*kind, message, credential, random)? {
                        return Ok(());
                    }
                }
                Refusal::Credential
            }
            (_, [REFUSED, reason @ ..]) => {
                return Err(self.note_refusal(
                    reason.first().map_or(Refusal::Credential, |it| Refusal::of(*it)),
                ));
            }
            _ => return Err(Error::protocol("its greeting makes no sense")),
        };
        self.packet(&[REFUSED, refusal as u8]);
        self.refusal = (refusal == Refusal::Credential).then_some(refusal);
        Err(refusal.error())
    }

    /// Answers the dialler's first packet, and returns whether that was made with this credential.
    fn answer(
        &mut self,
        kind: u8,
        message: &[u8],
        credential: &Credential,
        random: &mut StdRng,
    ) -> Result<bool> {
        if kind != self.kind(credential) {
            return Ok(false);
        } else if kind == PLAIN {
            self.packet(&[PLAIN]);
            self.cover = Cover::Plain;
            return Ok(true);
        }
        let mut noise =
            handshake(credential, self.proof.as_ref().map(|it| &it.secret), false, random)?;
        if noise.read_message(message, &mut [0; MAX_GREETING]).is_err() {
            return Ok(false);
        }
        self.shake(kind, &mut noise)?;
        self.encrypt(noise).map(|()| true)
    }

    /// The first byte of a session with this credential.
    fn kind(&self, credential: &Credential) -> u8 {
        match (&self.proof, credential) {
            (Some(_), _) => PROVED,
            (None, Some(_)) => KEYED,
            (None, None) => PLAIN,
        }
    }

    /// Sends this side's message of the handshake.
    fn shake(&mut self, kind: u8, noise: &mut HandshakeState) -> Result<()> {
        let mut packet = [kind; 128];
        let length = noise.write_message(&[], &mut packet[1..])?;
        self.packet(&packet[..1 + length]);
        Ok(())
    }

    fn encrypt(&mut self, noise: HandshakeState) -> Result<()> {
        self.cover = Cover::Noise(Box::new(noise.into_transport_mode()?));
        Ok(())
    }

    /// Notes that the other side has turned this one away, and returns the error for that.
    pub fn note_refusal(&mut self, refusal: Refusal) -> Error {
        self.refusal = Some(refusal);
        refusal.error()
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
