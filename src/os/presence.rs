//! How a command in a jail learns that a daemon runs outside. With a `/var` of its own it finds
//! neither the control socket nor the lock, and would write to a store that nobody reads.

use std::fs::{File, TryLockError};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use crate::codec::binary::hash;
use crate::paths;
use crate::paths::Root;

/// A daemon's two signs, which last as long as this does. A jail has to share the network to see
/// the first, and the flash to see the second.
pub struct Presence {
    _name: Option<UnixDatagram>,
    _folder: Option<File>,
}

fn name(root: &Root) -> std::io::Result<SocketAddr> {
    let root = hash(root.0.as_os_str().as_encoded_bytes());
    SocketAddr::from_abstract_name(format!("shared-state-{root}"))
}

impl Presence {
    /// The daemon does not depend on either sign, so it goes on without.
    pub fn show(root: &Root) -> Self {
        let folder = root.join(paths::PERSISTENT);
        let folder = std::fs::create_dir_all(&folder).and_then(|()| File::open(folder));
        Self {
            _name: name(root).and_then(|name| UnixDatagram::bind_addr(&name)).ok(),
            _folder: folder.ok().filter(|folder| folder.try_lock().is_ok()),
        }
    }

    pub fn is_shown(root: &Root) -> bool {
        let is_locked =
            |folder: File| matches!(folder.try_lock_shared(), Err(TryLockError::WouldBlock));
        name(root).and_then(|name| UnixDatagram::unbound()?.connect_addr(&name)).is_ok()
            || File::open(root.join(paths::PERSISTENT)).is_ok_and(is_locked)
    }
}
