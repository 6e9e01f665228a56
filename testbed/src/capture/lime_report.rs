//! The parts of a `lime-report` that bear on shared-state.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, ensure};
use shared_state::internals::entry::limits::MAX_TTL;
use shared_state::internals::entry::{Kind, TypeId};

use super::sections::Section;
use super::{Capture, Lease, LuaEntry, dump, lua_map, sections};
use crate::data::{BLEACH_SECONDS, Type};
use crate::text::excerpt;

/// The link-local addresses in a text, each with what follows it in its word.
fn link_locals(text: &str) -> impl Iterator<Item = (String, &str)> {
    text.split(['"', ' ', '\t', '\n', '[']).filter(|word| word.starts_with("fe80:")).map(|word| {
        let end = word.find(['%', '/', ']']).unwrap_or(word.len());
        (word[..end].to_owned(), &word[end..])
    })
}

/// The JSON of a section, with the lines around it blanked, if it has any. Upstream logs a line
/// before each dump, and a command that failed leaves only its message.
fn json_part(body: &str) -> Option<String> {
    let lines: Vec<&str> = body.lines().collect();
    let first = lines.iter().position(|line| line.trim_start().starts_with(['{', '[']))?;
    let closes = |line: &&str| line.trim_end().ends_with(['}', ']']) && !line.starts_with("D ");
    let last = lines.iter().rposition(closes).filter(|last| *last >= first);
    Some("\n".repeat(first) + &lines[first..=last.unwrap_or(lines.len() - 1)].join("\n"))
}

/// What a node's `T.json` files are.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Files {
    /// The Lua program's state, which is apart from the C++ program's.
    State,
    /// This program's copies, written for the report.
    Copies,
    LaggingCopies,
}

impl Files {
    fn of(text: &str) -> Self {
        // The package's name, its process, and the first line of its config.
        let signs = ["shared-state-rs", "shared-state daemon", "/etc/init.d/shared-state reload"];
        match signs.iter().any(|sign| text.contains(sign)) {
            false => Self::State,
            true if text.lines().any(|line| line == "Its files above are current") => Self::Copies,
            true => Self::LaggingCopies,
        }
    }
}

/// The entries of one of Lua's files. One without `data` has been removed.
fn lua_leases(json: &str) -> serde_json::Result<BTreeMap<String, Lease>> {
    let lease = |(key, LuaEntry { units, author, data, .. })| {
        let seconds = units.saturating_mul(BLEACH_SECONDS).clamp(1, MAX_TTL);
        Some((key, Lease { author, seconds, data: data? }))
    };
    Ok(lua_map(json)?.into_iter().filter_map(lease).collect())
}

/// Returns false for a section that should hold state, and has none.
fn read_state(
    capture: &mut Capture,
    section: &Section<'_>,
    files: Files,
) -> serde_json::Result<bool> {
    let (title, json) = (section.title, json_part(&section.body));
    let file = |folder| title.split_once(folder).and_then(|(_, file)| file.strip_suffix(".json"));
    let dumped = match section.parent {
        Some(parent) if parent.contains("shared-state") && !title.contains([' ', '/']) => {
            Some(title)
        }
        _ => title.strip_prefix("shared-state-async dump "),
    };
    let Some(name) = dumped.or(file("/shared-state/data/")).or(file("/persistent-data/")) else {
        return Ok(true);
    };
    if TypeId::new(Kind::Multiwriter, name).is_ok_and(|id| id.is_builtin()) {
        return Ok(true);
    }
    let Some(json) = json else { return Ok(false) };
    let of = Type { expiring: !title.contains("/persistent-data/"), name: name.into() };
    if files != Files::State && of.expiring {
        // The dump is the state itself, wherever it stands in the report.
        let is_known = capture.expiring.contains_key(name) && !capture.lagging.remove(&of);
        if is_known && dumped.is_none() {
            return Ok(true);
        }
        capture.expiring.remove(name);
    }
    if files == Files::LaggingCopies && dumped.is_none() {
        capture.lagging.insert(of.clone());
    }
    let holder = if dumped.is_some() { &mut capture.in_cpp } else { &mut capture.in_lua };
    let upstreams = (files == Files::State).then(|| holder.get_or_insert_default());
    if !of.expiring {
        capture.multiwriter.insert(name.into(), lua_map(&json)?);
        return Ok(true);
    }
    let read = if dumped.is_some() { dump(&json)? } else { lua_leases(&json)? };
    if let Some(types) = upstreams {
        types.insert(name.into(), read.clone());
    }
    let leases = capture.expiring.entry(name.into()).or_default();
    for (key, lease) in read {
        // Where both programs hold a type, the dump has the exact TTL.
        if dumped.is_some() || !leases.contains_key(&key) {
            leases.insert(key, lease);
        }
    }
    Ok(true)
}

fn read_facts(capture: &mut Capture, Section { title, body, .. }: &Section<'_>) {
    if title.contains("hostname") && capture.hostname.is_none() {
        let line = body.lines().map(str::trim).find(|line| !line.is_empty());
        capture.hostname = line.map(|line| line.strip_prefix("hostname ").unwrap_or(line).into());
    } else if *title == "/etc/config/shared-state" && !body.contains("NOT FOUND") {
        capture.config = Some(body.trim().into());
    } else if title.starts_with("ip a") || title.starts_with("ip -6 a") {
        capture.addresses.extend(link_locals(body).map(|(address, _)| address));
    } else if title.contains("get_neighbours") || title.ends_with("candidates_neigh.cache") {
        for (address, zone) in link_locals(body) {
            let cloud = zone.starts_with("%br-lan") || zone.starts_with("%bat");
            if cloud { &mut capture.in_cloud } else { &mut capture.neighbours }.insert(address);
        }
    } else if title.split(' ').next() == Some("df") {
        let overlay = body.lines().find(|line| line.trim_end().ends_with(" /overlay"));
        capture.flash_free = overlay.and_then(|line| line.split_whitespace().nth(3)?.parse().ok());
    }
}

/// `name` names the file in messages.
pub fn parse(text: &str, name: &str) -> Result<Capture> {
    let sections = sections::split(text);
    ensure!(
        !sections.is_empty(),
        "{name}:1: this is neither a lime-report, which has '###' headings, nor the output of \
         'shared-state report'; if it is UTF-16 or compressed, save it as UTF-8 text"
    );
    // The Markdown layout names the node above its first section.
    let hostname = text.lines().find_map(|line| line.strip_prefix("**Hostname:**"));
    let mut capture = Capture { hostname: hostname.map(|n| n.trim().into()), ..Capture::default() };
    let files = Files::of(text);
    for section in &sections {
        read_facts(&mut capture, section);
        let title = excerpt(section.title);
        let readable = read_state(&mut capture, section, files).map_err(|error| {
            anyhow!("{name}:{}: {title} cannot be read: {error}", section.line + error.line())
        })?;
        if !readable {
            let said = match section.body.trim() {
                "" => "lime-report leaves out lines with 'key' or 'pass'".into(),
                said => excerpt(said),
            };
            capture.warnings.push(format!("{name}:{}: {title} has no data: {said}", section.line));
        }
    }
    Ok(capture)
}
