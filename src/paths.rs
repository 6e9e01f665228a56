//! Where things are, below a root that is `/` on a router.

use std::path::{Path, PathBuf};

/// The multiwriter types, on flash.
pub const PERSISTENT: &str = "etc/shared-state/persistent-data";
/// The node's private key.
pub const IDENTITY: &str = "etc/shared-state/identity";
/// The expiring types. `shared-state-persist` may swap its folder for a link to a USB stick.
pub const EXPIRING_JOURNAL: &str = "var/shared-state/expiring.journal";
/// Copies of the expiring types in Lua's format.
pub const LUA_DATA: &str = "var/shared-state/data";
/// The lock, the control socket and the hooks' flags, for the owner only.
pub const RUN: &str = "var/run/shared-state";
/// The UCI config.
pub const CONFIG: &str = "etc/config/shared-state";
/// The file that `uci` reads in place of the config, if it exists.
pub const CONFIG_OVERRIDE: &str = "var/run/uci/shared-state";
/// The changes that `uci` shows, and that nobody has committed.
pub const UNCOMMITTED: &str = "tmp/.uci/shared-state";
/// The types that `register` added.
pub const REGISTRY: &str = "tmp/shared-state/shared-state-async.conf";
/// Measured figures per peer.
pub const STATISTICS: &str = "tmp/shared-state/network_statistics.json";
/// The last list of neighbours, which `lime-report` pastes.
pub const NEIGHBOURS: &str = "tmp/shared-state-get_candidates_neigh.cache";
/// Where Lua's hooks and publishers are.
pub const LUA_PLUGINS: &str = "etc/shared-state";
/// Where the C++ program's hooks and publishers are.
pub const ASYNC_PLUGINS: &str = "usr/share/shared-state";

/// The folder that every path is below.
#[derive(Clone, Debug)]
pub struct Root(pub PathBuf);

impl Root {
    /// One of this module's paths, below the root.
    pub fn join(&self, path: impl AsRef<Path>) -> PathBuf {
        self.0.join(path)
    }
}
