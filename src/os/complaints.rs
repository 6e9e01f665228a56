//! Failures of commands that scripts run, kept for `status`: cron and publishers drop error output.
//! Each is a file in the run folder, since no daemon need be running.

use std::fs;
use std::path::PathBuf;

use super::{clock, locks, program};
use crate::codec::binary::hash;
use crate::paths;
use crate::paths::Root;
use crate::time::{Duration, Instant};

/// How long one is shown unless it is withdrawn: two rounds of the publishers' cron job.
const SHOWN: Duration = Duration::from_mins(60);
/// The most that are kept, and the most characters of each.
const MAX_COMPLAINTS: usize = 32;
const MAX_TEXT: usize = 500;

fn folder(root: &Root) -> PathBuf {
    root.join(paths::RUN).join("complaints")
}

/// Keeps what went wrong in a matter or, with none, withdraws it.
pub fn file(root: &Root, matter: &str, text: Option<&str>) {
    let path = folder(root).join(hash(matter.as_bytes()).to_string());
    let _ = fs::remove_file(&path);
    // The command has reported the failure itself, so this may fail in silence.
    if let Some(text) = text
        && list(root).len() < MAX_COMPLAINTS
        && locks::run_folder(root).is_ok()
    {
        let text: String = text.chars().take(MAX_TEXT).collect();
        let _ = fs::create_dir_all(folder(root));
        let _ = fs::write(path, format!("{} {matter}\0{text}", (clock::now() + SHOWN).millis()));
    }
}

/// The current ones. It deletes the others.
pub fn list(root: &Root) -> Vec<String> {
    let read = |path: PathBuf| {
        let content = fs::read_to_string(&path).ok()?;
        let (until, text) = content.split_once(' ')?;
        let (matter, text) = text.split_once('\0')?;
        // A publisher that has been deleted will never succeed.
        let exists = !matter.starts_with('/') || fs::metadata(matter).is_ok();
        let (until, now) = (Instant::from_millis(until.parse().ok()?), clock::now());
        if exists && now <= until && until <= now + SHOWN {
            return Some(text.into());
        }
        let _ = fs::remove_file(path);
        None
    };
    program::listed(&folder(root)).into_iter().filter_map(read).collect()
}
