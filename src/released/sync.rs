//! The native protocol under its earlier names, in bare milliseconds.

use std::net::SocketAddr;

use super::at;
use crate::error::Error;
use crate::state::{Change, Millis, State};
pub use crate::sync::{
    Completion as Outcome, Effect as Action, OneShot as Errand, Protocol as Engine,
};
use crate::sync::{Link, SessionId, Settings, TIMEOUT};

/// How long the other side may be silent when it owes something.
pub const PATIENCE: Millis = TIMEOUT.millis();

impl Engine {
    /// An engine whose id, timers and session keys follow from `seed`.
    pub fn new(seed: [u8; 32], now: Millis) -> Self {
        Self::start(seed, at(now))
    }

    /// Applies the config. New credentials end every session.
    pub fn configure(&mut self, settings: Settings, now: Millis) {
        self.apply(settings, at(now));
    }

    /// Cuts short the pauses before the next comparisons with near peers.
    pub fn compare_again(&mut self, now: Millis) {
        self.recompare(at(now));
    }

    /// Passes a change on to the near peers that did not send it.
    pub fn changed(&mut self, change: &Change, state: &State, now: Millis) {
        self.on_change(change, state, at(now));
    }

    /// Runs the timers and returns what is to be done. Call it after every input.
    pub fn poll(&mut self, state: &State, now: Millis) -> Vec<Action> {
        self.advance(state, at(now))
    }

    /// When [`Engine::poll`] next has work without any input.
    pub fn next_poll(&self) -> Millis {
        self.next_deadline().millis()
    }

    /// Sets the interfaces to send beacons on.
    pub fn set_links(&mut self, links: Vec<Link>, now: Millis) {
        self.on_links(links, at(now));
    }

    /// Takes a datagram, and returns whether it was a beacon.
    pub fn heard(&mut self, datagram: &[u8], from: SocketAddr, state: &State, now: Millis) -> bool {
        self.on_datagram(datagram, from, state, at(now))
    }

    /// Brings one type in step with whoever is at `address`. It ends with [`Action::Done`].
    pub fn run_errand(&mut self, address: SocketAddr, errand: Errand, state: &State, now: Millis) {
        self.start_one_shot(address, errand, state, at(now));
    }

    /// Takes a connection that another node opened, under a number from [`Engine::fresh_id`].
    pub fn accept(&mut self, id: SessionId, from: SocketAddr, state: &State, now: Millis) {
        self.on_accept(id, from, state, at(now));
    }

    /// Takes bytes of a session.
    pub fn received(&mut self, id: SessionId, bytes: &[u8], state: &mut State, now: Millis) {
        self.on_bytes(id, bytes, state, at(now));
    }

    /// Takes the news that a connection is gone: closed by the other side, or with an error.
    pub fn closed(&mut self, id: SessionId, error: Option<Error>, now: Millis) {
        self.on_close(id, error, at(now));
    }
}
