//! What a write's flags make of its input: `--if-changes`, `--if-version`, `--merge`, `--all` and `--author`.

use super::Service;
use crate::control::{OPERATOR, Op, Request};
use crate::error::{Error, Result, excerpt, exit};
use crate::json::{Members, Object};
use crate::state::{Dots, Entry, Insistence, Key, KeyMap, Kind, Slot, Table, TypeId, Value};

/// Keys with their values, or with none to remove them.
pub(super) type Values = Vec<(Key, Option<Value>)>;

/// Applies a JSON merge patch (RFC 7386). What it leaves alone keeps its place and its spelling.
fn patched(target: &str, patch: &str) -> Result<String> {
    if !patch.starts_with('{') {
        return Ok(patch.into());
    }
    let old = Members::parse(if target.starts_with('{') { target } else { "" })?.0;
    let (parts, mut by_name, mut object) =
        (Members::parse(patch)?.0, KeyMap::default(), Object::default());
    parts.iter().for_each(|(name, part)| _ = by_name.insert(name.as_str().into(), (*part, false)));
    let new = parts.iter().map(|(name, _)| (name, None));
    for (name, value) in old.iter().map(|(name, value)| (name, Some(*value))).chain(new) {
        match (by_name.get(name).copied(), value) {
            (None, Some(value)) => _ = object.raw(name, &value),
            (Some((part, false)), _) if part != "null" => {
                object.raw(name, &patched(value.unwrap_or_default(), part)?);
                by_name.insert(name.as_str().into(), (part, true));
            }
            _ => {}
        }
    }
    Ok(object.end())
}

/// Whether `has` holds for all the members of an entry as `get` prints it.
fn has_entrys_members(has: &dyn Fn(&str) -> bool) -> bool {
    let shapes: [&[&str]; 2] =
        [&["lastModified", "changes", "fortune", "author", "data"], &["bleachTTL", "author"]];
    shapes.iter().any(|names| names.iter().all(|name| has(name)))
}

fn is_entry(value: &Value) -> bool {
    value.text().contains("\"author\":")
        && Members::parse(value.text())
            .is_ok_and(|members| has_entrys_members(&|name| members.get(name).is_some()))
}

/// Refuses values that are the output of `get`. The mini package has no `--force`, and so only warns.
pub(super) fn check_unwrapped(request: &Request, values: &Values) -> Result<Option<String>> {
    const ADVICE: &str = "that is the output of 'get', authors and all: use 'get --values'";
    let wraps = |(_, value): &(Key, Option<Value>)| value.as_ref().is_some_and(is_entry);
    let has_key = |name: &str| values.iter().any(|(key, value)| **key == *name && value.is_some());
    // `values` says that a program sends bare values.
    let is_meant = request.values || request.has("force");
    if is_meant || !(values.iter().any(wraps) || has_entrys_members(&has_key)) {
        Ok(None)
    } else if OPERATOR {
        Err(Error::input(format!("{ADVICE}, or add --force")))
    } else {
        Ok(Some(ADVICE.into()))
    }
}

impl Request {
    pub(super) fn insistence(&self) -> Insistence {
        match self.op {
            _ if self.has("if-changes") || self.has("if-version") => Insistence::Conditional,
            Op::Remove => Insistence::OnConflict,
            _ if self.has("force") || self.insists => Insistence::Always,
            _ => Insistence::Never,
        }
    }
}

impl Service {
    /// The keys that `--all` or `--author` removes, if one of them is given. Of a key that also has
    /// another author's value, only the names of this one's writes end.
    pub(super) fn swept_keys(&self, request: &Request, id: &TypeId) -> Option<(Values, Dots)> {
        let author = request.flag("author");
        let (mut keys, mut names) = (Values::new(), Vec::new());
        let table = (request.has("all") || author.is_some()).then(|| self.node.state.table(id))?;
        for (key, shown) in table.into_iter().flat_map(Table::shown) {
            let writes = table.into_iter().flat_map(|table| table.rivals_of(key)).chain([shown]);
            let values =
                writes.map(|slot| &slot.entry).filter(|entry| entry.content.value().is_some());
            let (meant, others): (Vec<&Entry>, _) =
                values.partition(|it| author.is_none_or(|a| *a == *it.author));
            match others[..] {
                [] => keys.extend(meant.first().map(|_| (key.clone(), None))),
                _ => names.extend(meant.iter().map(|entry| entry.dot)),
            }
        }
        Some((keys, names.into()))
    }

    /// The slot of a key that has a value.
    fn present(&self, id: &TypeId, key: &str) -> Result<Option<&Slot>> {
        let slot = self.node.state.slot(id, key);
        if slot.is_none() && self.is_partial(id) {
            return Err(Error::input(format!("only a part of {id} is loaded: see 'status'")));
        }
        Ok(slot.filter(|slot| slot.entry.content.value().is_some()))
    }

    /// Checks `--if-changes` and `--if-version`.
    fn check_conditions(&self, request: &Request, id: &TypeId, values: &Values) -> Result<()> {
        let (count, version) = (request.flag("if-changes"), request.flag("if-version"));
        if count.or(version).is_none() {
            return Ok(());
        }
        let (Ok(count), [(key, _)], Kind::Multiwriter) =
            (count.map(str::parse::<u64>).transpose(), &values[..], id.kind())
        else {
            let flag = if count.is_some() {
                "--if-changes takes a whole number, and"
            } else {
                "--if-version takes"
            };
            return Err(Error::input(format!("{flag} one key of a multiwriter type")));
        };
        let shown = self.present(id, key)?.map(|slot| &slot.entry);
        let mut rivals =
            self.node.state.table(id).into_iter().flat_map(|table| table.rivals_of(key));
        let cause = match (shown, count) {
            _ if version.is_some_and(|it| shown.is_none_or(|shown| shown.version(key) != it)) => {
                "no longer has that version".into()
            }
            (None, Some(count @ 1..)) => format!("has 0 changes, not {count}"),

            (Some(shown), Some(count)) if shown.changes != count => {
                format!("has {} changes, not {count}", shown.changes)
            }
            // Lua counts a first write as 0.
            (Some(_), Some(0)) => "is not absent".into(),
            (Some(_), Some(count)) if rivals.any(|rival| rival.entry.changes == count) => {
                format!(
                    "has rival writes with {count} changes: use --if-version, or settle the conflict"
                )
            }
            _ => return Ok(()),
        };
        Err(Error::new(exit::CHANGED, format!("nothing was changed: {} {cause}", excerpt(key))))
    }

    /// Checks the conditions of a write, and makes patches into values.
    pub(super) fn edit(&self, request: &Request, id: &TypeId, values: &mut Values) -> Result<()> {
        if OPERATOR {
            self.check_conditions(request, id, values)?;
        }
        for (key, value) in values.iter_mut().filter(|_| request.has("merge")) {
            let held = self.present(id, key)?.and_then(|slot| slot.entry.content.value());
            let [held, patch] = [held, value.as_ref()].map(|value| value.map_or("", Value::text));
            let merged = patched(held, patch).and_then(|text| Value::parse(&text));
            *value = Some(merged.map_err(|error| error.about(&format!("key {}", excerpt(key))))?);
        }
        Ok(())
    }
}
