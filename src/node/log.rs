//! The log, and the list of what is wrong now.

use std::path::{Path, PathBuf};

use crate::hooks::TOPIC;
use crate::notice::Notice;
use crate::time::{Duration, Instant};

/// How long `status` shows an incident after it last happened.
const INCIDENT: Duration = Duration::from_mins(10);
/// The most problems that are remembered.
const MAX_PROBLEMS: usize = 64;
/// The log takes a burst of this many lines, and then one every [`LINE_COST`].
const BURST: i64 = 60;
const LINE_COST: Duration = Duration::from_secs(2);
/// The longest line, in characters.
const MAX_LINE: usize = 500;

/// The topic of what is wrong with the config. Unlike others, it is logged again when its text changes.
pub const CONFIG: &str = "config";

struct Problem {
    topic: String,
    text: String,
    /// For an incident, when it stops being shown.
    until: Option<Instant>,
    is_remark: bool,
}

/// Decides which notices are logged, and remembers those that `status` shows.
#[derive(Default)]
pub struct Log {
    current: Vec<Problem>,
    /// When the lines so far will have been paid for.
    paid_at: Instant,
    dropped: u64,
    /// The hooks that were failing when they were found disabled, which is one of the remedies.
    pub disabled: Vec<PathBuf>,
}

impl Log {
    /// Writes a notice to `log`, unless its topic has been logged and is still current.
    pub fn take(&mut self, notice: Notice, now: Instant, log: &mut dyn FnMut(&str)) {
        self.current.retain(|problem| problem.until.is_none_or(|until| until > now));
        let is_remark = matches!(notice, Notice::Remark { .. });
        let (topic, text, until) = match notice {
            Notice::Event(text) => return self.log(&text, now, log),
            Notice::Solved(topic) => {
                if let Some(index) = self.current.iter().position(|known| known.topic == topic) {
                    let text = self.current.remove(index).text;
                    self.log(
                        &format!("over: {}", text.split(';').next().unwrap_or(&text)),
                        now,
                        log,
                    );
                }
                return;
            }
            Notice::Problem { topic, text } => (topic, text, None),
            Notice::Incident { topic, text } | Notice::Remark { topic, text } => {
                (topic, text, Some(now + INCIDENT))
            }
        };
        let text: String = text.chars().take(MAX_LINE).collect();
        match self.current.iter().position(|known| known.topic == topic) {
            Some(index) => {
                let earlier = self.current.remove(index);
                if until.is_none() && earlier.text != text && topic == CONFIG {
                    self.log(&text, now, log);
                }
            }
            None => self.log(&text, now, log),
        }
        if self.current.len() >= MAX_PROBLEMS {
            // Strangers can cause any number of incidents, which must not push problems out.
            self.current.remove(self.current.iter().position(|p| p.until.is_some()).unwrap_or(0));
        }
        self.current.push(Problem { topic, text, until, is_remark });
    }

    fn log(&mut self, line: &str, now: Instant, log: &mut dyn FnMut(&str)) {
        if self.paid_at - now >= LINE_COST * BURST {
            self.dropped += 1;
            return;
        }
        self.paid_at = self.paid_at.max(now) + LINE_COST;
        if self.dropped > 0 {
            log(&format!("{} lines were left out", std::mem::take(&mut self.dropped)));
        }
        log(&line.chars().take(MAX_LINE).collect::<String>());
    }

    /// Forgets the incidents. Those whose cause remains will happen again.
    pub fn forget_incidents(&mut self) {
        self.current.retain(|problem| problem.until.is_none());
    }

    /// Each current problem, with its remedy.
    pub fn current(&mut self, is_executable: &dyn Fn(&Path) -> bool, now: Instant) -> Vec<String> {
        // A hook that has been deleted or disabled will never succeed and so end its problem.
        let mut is_gone = |topic: &str| {
            let hook = topic.strip_prefix(TOPIC).map(Path::new);
            let gone = hook.filter(|hook| !is_executable(hook));
            self.disabled.truncate(MAX_PROBLEMS);
            self.disabled.extend(gone.map(Path::to_owned));
            gone.is_some()
        };
        self.current.retain(|p| p.until.is_none_or(|until| until > now) && !is_gone(&p.topic));
        self.texts(false)
    }

    /// The remarks that were current at the last [`Log::current`].
    pub fn remarks(&self) -> Vec<String> {
        self.texts(true)
    }

    fn texts(&self, of_remarks: bool) -> Vec<String> {
        let chosen = self.current.iter().filter(|problem| problem.is_remark == of_remarks);
        chosen.map(|problem| problem.text.clone()).collect()
    }
}
