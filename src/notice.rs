//! What the parts without I/O have to tell the operator.

/// A line for the log, and often for `status` too. A *topic* identifies one matter, so that the matter
/// is logged only once. Each text says what is wrong and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// An ordinary event. It is only logged.
    Event(String),
    /// `status` shows it until a [`Notice::Solved`] with the same topic.
    Problem { topic: String, text: String },
    /// Something went wrong, and nothing will say when it is over. `status` shows it for a while.
    Incident { topic: String, text: String },
    /// Something that the operator may want to know, and that needs no remedy on this node. `status` shows it for
    /// a while, and does not fail for it.
    Remark { topic: String, text: String },
    /// The problem with this topic is over, if there was one.
    Solved(String),
}

impl Notice {
    pub fn incident(topic: &str, text: String) -> Self {
        Self::Incident { topic: topic.into(), text }
    }

    /// A problem if there is a `text`, and otherwise the end of that problem.
    pub fn problem_if(topic: &str, text: Option<String>) -> Self {
        match text {
            Some(text) => Self::Problem { topic: topic.into(), text },
            None => Self::Solved(topic.into()),
        }
    }
}
