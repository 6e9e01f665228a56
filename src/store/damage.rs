//! Damaged files, and failures that the operator has to hear of.

use std::io;
use std::path::Path;

use super::fs::{Fs, nearly_full, replace_with, with_suffix};
use super::window::{PIECE, Window};
use crate::error::{Error, Result};
use crate::notice::Notice;

/// Copies a damaged file to a name made from its hash, so that doing it again adds no second copy.
pub fn set_aside(fs: &mut dyn Fs, path: &Path) -> io::Result<()> {
    let mut file = Window::open(fs, path)?;
    let (length, hash) = (file.length, file.hash(0, file.length)? as u32);
    let name = with_suffix(path, &format!(".damaged-{hash:08x}"));
    if fs.free(path.parent().unwrap_or(path))? < length {
        return Err(nearly_full());
    }
    let mut copy = |fs: &mut dyn Fs, to: &Path| {
        let mut file = Window::open(fs, path)?;
        (0..length.max(1)).step_by(PIECE).try_for_each(|offset| {
            let piece = file.at(offset, PIECE)?.to_vec();
            file.fs.append(to, &piece)
        })
    };
    replace_with(fs, &name, &mut copy, true)
}

/// Reports a failure as a problem under `topic`. A success reports that problem as solved.
pub fn report(
    notices: &mut Vec<Notice>,
    topic: String,
    what: &str,
    remedy: &str,
    result: &io::Result<()>,
) -> Result<()> {
    let Err(cause) = result else {
        notices.push(Notice::Solved(topic));
        return Ok(());
    };
    let error = Error::io(what, cause);
    notices.push(Notice::Problem { topic, text: format!("{}; {remedy}", error.message) });
    Err(error)
}

pub fn damaged(path: &Path, cause: &Error) -> Notice {
    let path = path.display();
    Notice::Incident {
        topic: format!("damaged {path}"),
        text: format!(
            "{path} is damaged ({}); it is kept as {path}.damaged-*, and peers refill the rest",
            cause.message
        ),
    }
}
