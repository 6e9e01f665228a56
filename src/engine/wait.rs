//! The command's side of `--wait`. It asks the node round after round, and is not part of the node
//! itself, so that it outlasts a restart of the daemon and never keeps the store from one.

use crate::control::{Dialect, Op, Request, Response, Status};
use crate::error::{Error, exit};
use crate::json;
use crate::state::TypeId;
use crate::time::{Duration, Instant};

/// The pause between rounds. A round fails at once while no peer is known.
const PAUSE: Duration = Duration::from_millis(500);

/// What a waiting command does next.
pub enum Next {
    /// Makes this request, and gives its response to [`Wait::answered`].
    Ask(Request),
    /// Sleeps until then.
    Sleep(Instant),
    /// Ends with this response.
    End(Response),
}

/// A write that has been answered, and waits for a neighbour to store it.
pub struct Wait {
    request: Request,
    /// The write's own response.
    written: Response,
    deadline: Instant,
    /// When to ask, unless there is nothing more to wait for.
    ask_at: Option<Instant>,
    /// Why no neighbour has confirmed it.
    cause: String,
}

impl Wait {
    /// Begins to wait so many `seconds` for a write to a type, which got the response `written`.
    pub fn new(
        dialect: Dialect,
        name: &str,
        written: Response,
        seconds: u32,
        now: Instant,
    ) -> Self {
        Self {
            request: Request::new(Op::Confirm, dialect, name),
            ask_at: written.error().is_none().then_some(now),
            written,
            deadline: now + Duration::from_secs(seconds),
            cause: String::new(),
        }
    }

    /// The same, until every listed node has stored those `keys` or, without any, the whole type.
    pub fn for_all(
        id: &TypeId,
        keys: &[String],
        written: Response,
        seconds: u32,
        now: Instant,
    ) -> Self {
        let wait = Self::new(Dialect::of(id.kind()), id.name(), written, seconds, now);
        let body = json::strings(keys).into();
        Self { request: Request { body, ..wait.request.with("all") }, ..wait }
    }

    /// The same, until every listed node has stored this node's endings of the type, as after a drop.
    pub fn for_endings(id: &TypeId, written: Response, seconds: u32, now: Instant) -> Self {
        let wait = Self::for_all(id, &[], written, seconds, now);
        Self { request: wait.request.with("endings"), ..wait }
    }

    /// What to do now.
    pub fn next(&mut self, now: Instant) -> Next {
        match self.ask_at {
            None => Next::End(std::mem::take(&mut self.written)),
            Some(_) if now >= self.deadline => {
                let cause = &self.cause;
                let who = if self.request.has("all") { "not every node" } else { "no neighbour" };
                let text =
                    format!("the write is on this node, but {who} has confirmed it: {cause}");
                let warning = match std::mem::take(&mut self.written.status) {
                    Status::Warning(text) => Some(text),
                    _ => None,
                };
                Next::End(Response::from(Error::new(exit::TIMED_OUT, text)).warn(warning))
            }
            Some(at) if now < at => Next::Sleep(at.min(self.deadline)),
            Some(_) => {
                let ttl = (self.deadline - now).millis().min(u32::MAX.into()) as u32;
                Next::Ask(Request { ttl, ..self.request.clone() })
            }
        }
    }

    /// Takes the response to [`Next::Ask`].
    pub fn answered(&mut self, response: Response, now: Instant) {
        if let (Status::Warning(text), Status::Done) = (&response.status, &self.written.status) {
            self.written.status = Status::Warning(text.clone());
        }
        self.ask_at = response.into_result().err().map(|error| {
            // An earlier answer says more than a last try that was cut short.
            if self.cause.is_empty() || now < self.deadline || self.request.has("all") {
                self.cause = error.message;
            }
            now + PAUSE
        });
    }
}
