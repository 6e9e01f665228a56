//! The command's side of `--wait`. It asks the node round after round, and is not part of the node
//! itself, so that it outlasts a restart of the daemon and never keeps the store from one.

use super::command::{MeshCommand, PeerCommand, Subject, Target};
use super::request::Request;
use super::response::{Response, Status};
use crate::entry::TypeId;
use crate::error::{Error, exit};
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

/// Who has to have stored a write.
pub enum Witnesses {
    /// For `--wait`.
    Neighbour(Target),
    /// For `--wait-all` and `--wait-applied`.
    AllNodes(TypeId, Subject),
}

/// A write that has been answered, and waits for other nodes to store it.
pub struct Wait {
    witnesses: Witnesses,
    /// The write's own response.
    written: Response,
    deadline: Instant,
    /// When to ask, unless there is nothing more to wait for.
    ask_at: Option<Instant>,
    /// Why no neighbour has confirmed it.
    cause: String,
}

impl Wait {
    /// Begins to wait for a write that got the response `written`. A write that failed is not waited for.
    pub fn new(witnesses: Witnesses, written: Response, patience: Duration, now: Instant) -> Self {
        Self {
            witnesses,
            ask_at: written.error().is_none().then_some(now),
            written,
            deadline: now + patience,
            cause: String::new(),
        }
    }

    fn is_for_all(&self) -> bool {
        matches!(self.witnesses, Witnesses::AllNodes(..))
    }

    /// What to do now.
    pub fn next(&mut self, now: Instant) -> Next {
        match self.ask_at {
            None => Next::End(std::mem::take(&mut self.written)),
            Some(_) if now >= self.deadline => {
                let cause = &self.cause;
                let who = if self.is_for_all() { "not every node" } else { "no neighbour" };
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
                let within = self.deadline - now;
                Next::Ask(match &self.witnesses {
                    Witnesses::Neighbour(of) => {
                        PeerCommand::Confirm { of: of.clone(), within }.into()
                    }
                    Witnesses::AllNodes(id, subject) => {
                        MeshCommand::Confirm { id: id.clone(), subject: subject.clone(), within }
                            .into()
                    }
                })
            }
        }
    }

    /// Takes the response to [`Next::Ask`].
    pub fn answered(&mut self, response: Response, now: Instant) {
        match (&response.status, &mut self.written.status) {
            (Status::Failed(error), _) if matches!(error.code, exit::NO_HOOK | exit::CHANGED) => {
                self.written.status = Status::Failed(error.clone());
                self.ask_at = None;
                return;
            }
            (Status::Warning(text), Status::Warning(earlier)) if !earlier.contains(text) => {
                *earlier = format!("{earlier}; {text}");
            }
            (Status::Warning(text), Status::Done) => {
                self.written.status = Status::Warning(text.clone())
            }
            _ => {}
        }
        self.ask_at = response.into_result().err().map(|error| {
            // An earlier answer says more than a last try that was cut short.
            if self.cause.is_empty() || now < self.deadline || self.is_for_all() {
                self.cause = error.message.clone();
            }
            now + PAUSE
        });
    }
}
