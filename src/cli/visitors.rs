//! Telling a visitor from a router, for the commands that a visitor can have run.

use std::net::SocketAddr;

use super::caller::Caller;
use crate::machine::Machine;
use crate::os::machine::{IN_HELPER, Linux};
use crate::os::{interfaces, neighbours, program};

/// Judges a host as the daemon's gate does. It blocks for a moment.
pub fn is_visitor(caller: &Caller, host: SocketAddr) -> bool {
    let (options, root) = (caller.options(), &caller.root);
    let Some(mesh) = interfaces::find(&options.interfaces, root).mesh else { return false };
    if !neighbours::routers_among(&[host], &mesh).is_empty() {
        return false;
    }
    let mut named = options.named_hosts();
    if let Some(helper) = Linux::new(root, None).discovery_helper() {
        let mut command = program::command(&helper, root);
        command.set(&IN_HELPER, Some("1".as_ref()));
        // A helper that fails names nobody.
        let _ =
            program::ask(command, &mut |line| named.push(line.trim_ascii().into()), &false.into());
    }
    !named
        .iter()
        .any(|name| neighbours::resolve(name, 0).iter().any(|named| named.ip() == host.ip()))
}
