//! Exchanging messages with one peer, over TCP in a [`session`] or over UDP in a [`channel`]. Both read
//! with the [`inbox`] and write from the [`outbox`].

pub mod channel;
pub mod inbox;
pub mod outbox;
mod renewal;
pub mod session;
pub mod turns;
