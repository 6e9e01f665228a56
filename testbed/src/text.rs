//! Reading users' files, and pointing into them.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// The largest scenario, topology or report.
const MAX_FILE: u64 = 64 << 20;
/// How many items of a long list are named.
const MAX_LISTED: usize = 6;

/// A file's bytes, without a byte-order mark.
pub fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(bytes.len() as u64 <= MAX_FILE, "{} is past the limit of 64 MiB", path.display());
    Ok(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes).to_vec())
}

/// A file's text, with plain line ends.
pub fn read(path: &Path) -> Result<String> {
    let bytes = read_bytes(path)?;
    let text = str::from_utf8(&bytes).map_err(|error| {
        let line = line_at(&bytes, error.valid_up_to());
        anyhow::anyhow!("{}:{line}: this is not UTF-8: save the file as UTF-8", path.display())
    })?;
    Ok(text.replace("\r\n", "\n"))
}

/// The number of the line that holds a byte.
pub fn line_at(text: &[u8], offset: usize) -> usize {
    1 + text.iter().take(offset).filter(|byte| **byte == b'\n').count()
}

/// The start of a text, on one line.
pub fn excerpt(text: &str) -> String {
    let start: String = text.chars().take(60).collect();
    printable(&start) + if start.len() < text.len() { "…" } else { "" }
}

/// A text with its control characters spelt out, so that it cannot steer a terminal.
pub fn printable(text: &str) -> String {
    let spell = |c: char| {
        if c.is_control() && c != '\t' { c.escape_default().collect() } else { c.to_string() }
    };
    text.chars().map(spell).collect()
}

/// A span of milliseconds, for people.
pub fn duration(millis: i64) -> String {
    if millis < 1000 { format!("{millis} ms") } else { format!("{:.1} s", millis as f64 / 1000.0) }
}

/// A time since the run began, to the millisecond.
pub fn moment(millis: i64) -> String {
    format!("{:.3} s", millis as f64 / 1000.0)
}

/// A number with its noun.
pub fn counted(number: usize, noun: &str) -> String {
    match (number, noun.strip_suffix("ry")) {
        (1, _) => format!("1 {noun}"),
        (_, Some(stem)) => format!("{number} {stem}ries"),
        _ => format!("{number} {noun}s"),
    }
}

/// Such as `a, b and c`. Of many items, it gives the first few and the number of the others.
pub fn listed<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    let mut items: Vec<String> = items.into_iter().map(|item| item.as_ref().into()).collect();
    if items.len() > MAX_LISTED + 1 {
        let others = items.split_off(MAX_LISTED).len();
        items.push(format!("{others} others"));
    }
    match items.split_last() {
        Some((last, first)) if !first.is_empty() => format!("{} and {last}", first.join(", ")),
        _ => items.concat(),
    }
}

/// How many entries each author has, the largest share first: `9 by a and 2 by b`.
pub fn by_author<'a>(authors: impl IntoIterator<Item = &'a str>) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    authors.into_iter().for_each(|author| *counts.entry(author).or_default() += 1);
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|(_, count)| Reverse(*count));
    let rest =
        counts.split_off(if counts.len() > MAX_LISTED + 1 { MAX_LISTED } else { counts.len() });
    let shares = counts.iter().map(|(author, count)| format!("{count} by {}", excerpt(author)));
    let theirs: usize = rest.iter().map(|(_, count)| count).sum();
    listed(shares.chain((theirs > 0).then(|| format!("{theirs} by {} others", rest.len()))))
}
