//! The options about single types.

use super::uci::{Section, fault};
use crate::error::Result;
use crate::state::{KeepList, Kind, TypeId, TypeOptions};

/// UCI's words for yes and no.
pub(super) fn boolean(word: &str) -> Option<bool> {
    match word {
        "1" | "on" | "true" | "yes" | "enabled" => Some(true),
        "0" | "off" | "false" | "no" | "disabled" => Some(false),
        _ => None,
    }
}

/// Adds what a section says.
pub(super) fn read(section: &Section, policy: &mut TypeOptions) -> Result<()> {
    let is_name = |name: &str| TypeId::new(Kind::Expiring, name).is_ok();
    for (line, word) in section.words("quota") {
        let (name, kib) = word.split_once('=').unwrap_or_default();
        let kib = kib.parse::<u32>().ok().filter(|kib| *kib <= 1 << 20 && is_name(name));
        let wrong = || fault(line, "list quota is wrong: use TYPE=KIB, such as notes=64");
        policy.quotas.push((name.into(), kib.ok_or_else(wrong)? as usize * 1024));
    }
    for (line, name) in section.words("keep") {
        if !is_name(name) || policy.keeps.0.len() == 4 * KeepList::MAX {
            return Err(fault(line, "list keep is wrong: use the names of up to 256 types"));
        }
        policy.keeps.0.extend(KeepList::mark(name));
    }
    for (line, key) in section.words("admin_key") {
        if key.len() != 64 || !key.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(fault(line, "list admin_key is wrong: use what 'admin keygen' printed"));
        }
        policy.admins.push(key.to_ascii_lowercase());
    }
    if let Some(setting) = section.get("read_only") {
        let wrong = || fault(setting.line, "option read_only is wrong: use 1 or 0");
        policy.read_only = boolean(&setting.value).ok_or_else(wrong)?;
    }
    Ok(())
}
