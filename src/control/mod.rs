//! How a command reaches the daemon: one request and one response over a Unix socket.
//!
//! The daemon sends one byte when it accepts a connection. A command that does not get this byte knows that
//! nothing was done, and can try again. Then each side sends a `u32` length and that many bytes. The
//! command's output follows the response.

pub mod client;
pub mod command;
pub mod request;
pub mod response;
pub mod wait;
pub mod wire;

pub use client::Client;
pub use command::{
    Amendment, Chore, Command, Condition, Dialect, Edit, Format, Import, Insert, MeshCommand, Page,
    PeerCommand, Query, Remove, Round, Scope, Selection, Subject, Target, View,
};
pub use request::Request;
pub use response::{Response, Status};
