//! `reqsync`, `register`, `bleach`, and the hooks after `publish-all`. LibreMesh's scripts call these.

use std::net::IpAddr;

use crate::config::registry::Registration;
use crate::config::{Access, registry};
use crate::control::{Chore, Dialect, Response, Target};
use crate::error::{Error, Result};
use crate::hooks::schedule::Reason;
use crate::machine::Machine;
use crate::node::Node;
use crate::time::Instant;
use crate::upstream::entries::MergeReport;
use crate::upstream::lua;
use crate::{config, paths, store};

pub fn run(node: &mut Node, chore: Chore, input: &[u8], now: Instant) -> Result<Response> {
    match chore {
        Chore::Reqsync { of, from } => return reqsync(node, &of, from.as_deref(), input, now),
        // Entries age by the clock, and what was due has just been expired.
        Chore::Bleach => {}
        Chore::Register { id, scope, interval, ttl } => {
            register(
                node,
                Registration {
                    id,
                    scope,
                    interval: interval.secs() as u32,
                    ttl: ttl.secs() as u32,
                },
            )?;
            node.catch_up(now);
        }
        Chore::RunHooks => node.owed_hooks.add_all(&node.state.tables, Reason::Publish),
    }
    Ok(Response::default())
}

/// Notes that one of Lua's commands has written or synced a type. Lua peers are then offered that type.
pub fn note_lua_use(machine: &dyn Machine, of: &Target) {
    if of.dialect == Dialect::Lua && !machine.lua_uses(of.id.name()) {
        machine.note_lua_use(of.id.name());
    }
}

/// Merges a Lua peer's state, and answers with this node's.
fn reqsync(
    node: &mut Node,
    of: &Target,
    from: Option<&str>,
    theirs: &[u8],
    now: Instant,
) -> Result<Response> {
    let id = node.settings.admit(of)?;
    let address = from.and_then(|from| from.split('%').next()?.parse::<IpAddr>().ok());
    let peer = address.map(|address| address.to_canonical());
    let mut report = match node.upstream_access() {
        Access::Off => return Err(crate::upstream::turned_off()),
        Access::Read => MergeReport::default(),
        Access::Write => {
            lua::merge(&mut node.state, &id, theirs, (peer, &mut node.upstream.holdings), now)?
        }
    };
    let stale = std::mem::take(&mut report.stale);
    let warning = node.note_skipped(&id, "a Lua peer", report, now);
    // Each note is a file, so a stranger must not get one for every name that it makes up.
    if node.state.tables.holds(&id) {
        note_lua_use(&*node.machine, of);
    }
    node.upstream.holdings.note_answer(peer, &node.state, &id);
    Ok(Response::from(Ok(lua::offer(&node.state, &id, &stale, now))).warn(warning))
}

fn register(node: &mut Node, new: Registration) -> Result<()> {
    // As upstream does, it starts again if the file cannot be read.
    let mut registrations = node.machine.registry().unwrap_or_default();
    registry::add(&mut registrations, new);
    let text = registry::render(&registrations);
    let limit = node.state.room.limits.types;
    if registrations.len() > limit || text.len() > config::MAX_FILE {
        return Err(Error::input(format!(
            "that passes the limit of {limit} types, or of 256 KiB for all"
        )));
    }
    let path = node.root.join(paths::REGISTRY);
    store::replace(&mut *node.store.fs, &path, text.as_bytes(), false)
        .map_err(|error| Error::io(&format!("cannot write {}", path.display()), &error))
}
