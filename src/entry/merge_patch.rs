//! JSON merge patches (RFC 7386).

use super::key_map::KeyMap;
use crate::codec::json::{Members, Object};
use crate::error::Result;

/// Applies a patch. The members that it leaves alone keep their position and their spelling.
pub fn apply(target: &str, patch: &str) -> Result<String> {
    if !patch.starts_with('{') {
        return Ok(patch.into());
    }
    let old = Members::parse(if target.starts_with('{') { target } else { "" })?.0;
    let parts = Members::parse(patch)?.0;
    // Each part of the patch, and whether it has been applied.
    let mut by_name = KeyMap::default();
    for (name, part) in &parts {
        by_name.insert(name.as_str().into(), (*part, false));
    }
    let mut object = Object::default();
    let new = parts.iter().map(|(name, _)| (name, None));
    for (name, value) in old.iter().map(|(name, value)| (name, Some(*value))).chain(new) {
        match (by_name.get(name).copied(), value) {
            (None, Some(value)) => {
                object.raw(name, &value);
            }
            (Some((part, false)), _) if part != "null" => {
                object.raw(name, &apply(value.unwrap_or_default(), part)?);
                by_name.insert(name.as_str().into(), (part, true));
            }
            _ => {}
        }
    }
    Ok(object.end())
}
