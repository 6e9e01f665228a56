//! Sending an event on OpenWrt's ubus for each change. The node speaks to ubusd directly, because running
//! `ubus send` would cost a process each time.

use super::io::{Action, Id};
use super::output::Output;
use crate::state::{Change, Tables};
use crate::time::{Duration, Instant};

const EVENT: &str = "shared-state.change";
/// The most bytes that wait for ubusd. Past it, one `many` event replaces a type's remaining events.
const MAX_BACKLOG: usize = 1 << 20;
/// The least time between two attempts to connect to ubusd.
const RETRY: Duration = Duration::from_secs(5);

/// From libubus's `ubusmsg.h` and libubox's `blobmsg.h`.
const INVOKE: u8 = 5;
const EVENT_OBJECT: [u8; 4] = 1_u32.to_be_bytes();
const ATTR_OBJID: u8 = 3;
const ATTR_METHOD: u8 = 4;
const ATTR_DATA: u8 = 7;
const NAMED_TABLE: u8 = 0x82;
const NAMED_STRING: u8 = 0x83;
const NAMED_INT64: u8 = 0x84;

fn padded(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

fn blob(id: u8, content: &[u8]) -> Vec<u8> {
    let head = u32::from(id) << 24 | (content.len() as u32 + 4);
    padded([&head.to_be_bytes(), content].concat())
}

fn named(id: u8, name: &str, content: &[u8]) -> Vec<u8> {
    let name = padded([&(name.len() as u16).to_be_bytes(), name.as_bytes(), &[0]].concat());
    blob(id, &[&name, content].concat())
}

/// A named string field. ubus reads it as a C string, so any NUL in `text` is replaced.
fn string(name: &str, text: &str) -> Vec<u8> {
    named(NAMED_STRING, name, (text.replace('\0', "\u{fffd}") + "\0").as_bytes())
}

fn event(fields: &[(&str, &str)], time: u64) -> Vec<u8> {
    let mut data: Vec<u8> = fields.iter().flat_map(|(name, text)| string(name, text)).collect();
    data.append(&mut named(NAMED_INT64, "time", &time.to_be_bytes()));
    let call = blob(ATTR_DATA, &[string("id", EVENT), named(NAMED_TABLE, "data", &data)].concat());
    let message = [blob(ATTR_OBJID, &EVENT_OBJECT), blob(ATTR_METHOD, b"send\0"), call].concat();
    [&[0, INVOKE, 0, 0], &EVENT_OBJECT, &blob(0, &message)[..]].concat()
}

#[derive(Default)]
pub struct Bus {
    connection: Option<Id>,
    unsent: usize,
    retry_at: Instant,
}

impl Bus {
    pub fn written(&mut self, id: Id, bytes: usize) {
        self.unsent -= if self.connection == Some(id) { bytes.min(self.unsent) } else { 0 };
    }

    pub fn closed(&mut self, id: Id) {
        self.connection.take_if(|own| *own == id);
    }

    /// Connects to ubusd, unless it is connected or has just failed to.
    pub fn connect(&mut self, fresh_id: &mut dyn FnMut() -> Id, out: &mut Output, now: Instant) {
        if self.connection.is_none() && self.retry_at <= now {
            let id = fresh_id();
            out.push(Action::OpenBus(id));
            *self = Self { connection: Some(id), unsent: 0, retry_at: now + RETRY };
        }
    }

    pub fn tell(&mut self, changes: &[Change], tables: &Tables, time: u64, out: &mut Output) {
        let Some(id) = self.connection else { return };
        let mut bytes = Vec::new();
        for run in changes.chunk_by(|first, second| first.id == second.id) {
            for change in run {
                let (kind, name) =
                    (("kind", change.id.kind().as_str()), ("type", change.id.name()));
                match self.unsent + bytes.len() {
                    ..MAX_BACKLOG => {}
                    // A ubusd that reads nothing at all gets nothing more.
                    behind if behind > 2 * MAX_BACKLOG => break,
                    _ => {
                        bytes.append(&mut event(&[kind, name, ("event", "many")], time));
                        break;
                    }
                }
                let (what, entry) = change.event(tables);
                let author = entry.map_or("", |entry| &entry.author);
                let fields =
                    [kind, name, ("key", &change.key), ("event", what), ("author", author)];
                bytes.append(&mut event(
                    &fields[..fields.len() - usize::from(entry.is_none())],
                    time,
                ));
            }
        }
        self.unsent += out.send(id, bytes);
    }
}
