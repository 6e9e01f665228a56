//! A command that waits for the flash, and its second half.

use super::chores;
use crate::control::{Response, Target};
use crate::error::Error;
use crate::node::Node;
use crate::node::write::Commit;
use crate::store::{Batch, FlashJob, Tidy};
use crate::time::Instant;

/// A command after its first half, with the job that has to run before the second.
pub type Begun = (Pending, Option<FlashJob>);

pub enum Pending {
    /// `response` is for a success. `of` is the type of an insert or a removal.
    Write {
        commit: Commit,
        response: Response,
        of: Option<Target>,
    },
    Import {
        commit: Commit,
        summary: ImportSummary,
    },
    Compact {
        lean: bool,
    },
    /// The command has turned out to write nothing.
    Done(Response),
}

/// Begins to write `batches`, for a command that gets `response` if that succeeds.
pub fn write(
    node: &mut Node,
    batches: Vec<Batch>,
    of: Option<Target>,
    response: Response,
) -> Begun {
    let (commit, job) = node.begin_commit(batches);
    (Pending::Write { commit, response, of }, job)
}

/// What an import does, in numbers.
#[derive(Default)]
pub struct ImportSummary {
    /// The entries in the file.
    pub total: usize,
    /// The keys that `--prune` removes.
    pub pruned: usize,
    /// The keys that the file's endings remove.
    pub ended: usize,
    /// The entries that differ from what this node shows, and are left out.
    pub behind: usize,
}

impl ImportSummary {
    /// What to say once so many entries and tombstones are `written`.
    pub fn describe(&self, written: usize) -> String {
        let Self { total, pruned, ended, behind } = self;
        let mut text = format!("imported {} of {total} entries", written.saturating_sub(*pruned));
        if pruned + ended > 0 {
            text += &format!(" and removed {} others", pruned + ended);
        }
        text += "; this node had the others or later ones";
        if *behind > 0 {
            text +=
                &format!(", or has dropped or protected them; --overwrite would put {behind} back");
        }
        text
    }
}

impl Pending {
    pub fn complete(self, node: &mut Node, job: Option<FlashJob>, now: Instant) -> Response {
        // Only a removal and an import can be stored in part.
        let failure = |verb: &str, count, error: Error| match count {
            0 => error.into(),
            _ => error.about(&format!("only {count} entries were {verb}")).into(),
        };
        match self {
            Self::Write { commit, response, of } => match node.complete_commit(commit, job, now) {
                (count, Err(error)) => failure("removed", count, error),
                (_, Ok(())) => {
                    if let Some(of) = &of {
                        chores::note_lua_use(&*node.machine, of);
                    }
                    response
                }
            },
            Self::Import { commit, summary } => match node.complete_commit(commit, job, now) {
                (count, Err(error)) => failure("imported", count, error),
                (count, Ok(())) => Ok(summary.describe(count)).into(),
            },
            Self::Compact { lean } => {
                let (_, compacted) = node.store.finish(job, now);
                let copied = node.store.close_expiring(
                    &mut node.state,
                    (!lean).then_some(Tidy::Forced),
                    now,
                );
                compacted.and(copied).map(|()| String::new()).into()
            }
            Self::Done(response) => response,
        }
    }
}
