//! What is wrong with a node right now. Each text names a problem and its remedy.

use super::{Node, node_id, roster};
use crate::entry::{Builtin, KeyMap};
use crate::hooks::folders;
use crate::paths;
use crate::paths::Root;
use crate::state::{Author, State, Table};
use crate::store::Store;
use crate::time::Instant;

/// The most files that are named as not executable.
const MAX_NAMED: usize = 16;

/// All problems, for `status`. It also has silent peers asked for a sign of life.
pub fn current(node: &mut Node, now: Instant) -> Vec<String> {
    node.protocol.check_on_peers(now);
    known(node, now)
}

/// All problems that are known without asking any peer.
pub fn known(node: &mut Node, now: Instant) -> Vec<String> {
    node.log_store_notices(now);
    let mut problems = node.log.current(&|hook| node.machine.is_executable(hook), now);
    problems.extend(node.protocol.shortages().describe(&node.state));
    of_peers(node, &mut problems);
    of_room(&node.state, &mut problems);
    of_twins(&node.state, &mut problems);
    problems.append(&mut node.machine.complaints());
    problems.append(&mut node.machine.config_problems(node.settings.options()));
    let idle = node.machine.idle_plugins().into_iter();
    for path in idle.filter(|path| !node.log.disabled.contains(path)).take(MAX_NAMED) {
        problems.push(format!(
            "{} is not executable, and never runs; use 'chmod +x', or start its name with a dot",
            path.display()
        ));
    }
    folders::report_ambiguous(&mut *node.store.fs, &node.root, &node.state.tables, &mut problems);
    of_settings(node, &mut problems);
    of_flash(&mut node.store, &node.root, &mut problems);
    problems
}

/// Whether this node lacks entries because it has no room for them.
pub fn is_short_of_room(node: &Node) -> bool {
    node.protocol.shortages().describe(&node.state).is_some()
        || node.store.flash.partial().next().is_some()
}

fn of_peers(node: &Node, problems: &mut Vec<String>) {
    for peer in node.protocol.peers() {
        if peer.near && peer.short {
            let name = peer.label();
            problems.push(format!(
                "{name} has no room for all entries, and cannot pass them on; \
                 'shared-state status' there says why"
            ));
        }
    }
}

/// Warns once four fifths of the state limit or of a quota are used, and says who takes the most.
fn of_room(State { tables, room, .. }: &State, problems: &mut Vec<String>) {
    let mut warn = |used: usize, limit: usize, what: &str, table: &Table| {
        if used < limit - limit / 5 {
            return;
        }
        let mut authors = KeyMap::default();
        for (key, slot) in table.slots() {
            let bytes = authors.get(&slot.entry.author).unwrap_or(&0) + slot.weight(key);
            authors.insert(slot.entry.author.clone(), bytes);
        }
        let author = authors.iter().max_by_key(|(_, bytes)| *bytes).map_or("", |(name, _)| name);
        problems.push(format!(
            "{} of the {} KiB of {what} are used; {} takes {} KiB, most of it by {author}; \
             remove, purge or drop it",
            used / 1024,
            limit / 1024,
            table.id(),
            table.bytes() / 1024
        ));
    };
    if let Some(largest) = tables.visible().max_by_key(|table| table.bytes()) {
        warn(tables.bytes(), room.limits.bytes, "the state limit", largest);
    }
    for table in tables.visible() {
        if let Some(quota) = room.quota(table.id()) {
            warn(table.bytes(), quota, "a quota", table);
        }
    }
}

/// Other nodes that have this one's name or its key pair.
fn of_twins(state: &State, problems: &mut Vec<String>) {
    let Author { hostname, node_id, .. } = &state.author;
    let rows = state.tables.builtin(Builtin::Nodes).starting_with(node_id::PREFIX.into());
    // Only a daemon knows which row is its own.
    let mut others = rows
        .filter(|(key, slot)| !node_id.is_empty() && *key != node_id && !slot.entry.is_tombstone());
    if let Some((key, _)) = others.find(|(_, slot)| slot.entry.author == *hostname) {
        problems.push(format!(
            "the node {} is also called {hostname}; rename one, or use 'nodes forget' if it is gone", &key[1..]
        ));
    }
    let key = state.trust.identity.as_ref().filter(|_| !node_id.is_empty());
    if let Some(twin) = key.and_then(|key| {
        roster::names_with_key(&state.tables, &key.public, &[node_id, hostname]).pop()
    }) {
        problems.push(format!(
            "{twin} has this node's identity; delete /etc/shared-state/identity on one, or use \
             'nodes forget' if it is gone"
        ));
    }
}

fn of_settings(node: &Node, problems: &mut Vec<String>) {
    let options = node.settings.options();
    let limits = node.state.room.limits;
    if limits != options.limits && is_short_of_room(node) {
        problems.push(format!(
            "the memory allows only {} KiB of state; remove entries, or free some memory",
            limits.bytes / 1024
        ));
    }
    let also_accepted = &options.credentials[1..];
    let checks = [
        (
            !node.is_daemon,
            "the daemon is not running; start it with '/etc/init.d/shared-state start'",
        ),
        (
            node.settings.awaits_reload,
            "the options have changed; apply them with '/etc/init.d/shared-state reload'",
        ),
        (
            also_accepted.iter().any(Option::is_some),
            "a second key is accepted; remove option accept_key once every node has the new key",
        ),
        (
            also_accepted.iter().any(Option::is_none),
            "peers without the key are accepted; remove option accept_keyless once every node \
          has it",
        ),
    ];
    for (applies, text) in checks {
        if applies {
            problems.push(text.into());
        }
    }
}

fn of_flash(store: &mut Store, root: &Root, problems: &mut Vec<String>) {
    if store.is_flash_full() {
        problems.push("the flash is nearly full, so peers' entries stay in RAM; free some".into());
    }
    let folder = root.join(paths::PERSISTENT);
    for name in store.fs.list(&folder).unwrap_or_default() {
        if name.contains(".damaged-") && !name.ends_with(".tmp") {
            problems.push(format!(
                "{} was set aside; delete it once you have looked at it",
                folder.join(name).display()
            ));
        }
    }
}
