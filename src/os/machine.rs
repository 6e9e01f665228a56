//! The real machine, as a node sees it.

use std::fs;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::sys::resource::{Resource, getrlimit};

use super::config_files::{load_config, load_registry};
use super::interfaces::Kernel;
use super::{clock, complaints, config_files, interfaces, key_file, program, system};
use crate::codec::address::Interfaces;
use crate::codec::binary::hash_with;
use crate::config::registry::Registration;
use crate::config::{Config, Options};
use crate::error::Result;
use crate::machine::{Hardware, Machine};
use crate::paths;
use crate::paths::Root;

/// The program whose lines are peers, if it is not this one.
const HELPER: &str = "shared-state-async-discover";
/// Set for that program, which may itself ask this one for neighbours.
pub const IN_HELPER: &str = "SHARED_STATE_DISCOVERING";
/// No more marks are made past this many files, since Lua peers can name any number of types.
const MAX_RUN_FILES: usize = 2048;
/// The usual limit on descriptors, and more than a node has use for.
const DESCRIPTORS: u16 = 1024;

pub struct Linux {
    root: Root,
    /// The store's lock, which is held for as long as the node is open.
    _lock: Option<File>,
}

impl Linux {
    pub fn new(root: &Root, lock: Option<File>) -> Self {
        Self { root: root.clone(), _lock: lock }
    }

    fn lua_mark(&self, name: &str) -> PathBuf {
        self.root.join(paths::RUN).join(format!("lua-{name}"))
    }
}

impl Interfaces for Linux {
    fn index(&self, name: &str) -> Option<u32> {
        Kernel.index(name)
    }

    fn name(&self, index: u32) -> Option<String> {
        Kernel.name(index)
    }
}

impl Machine for Linux {
    fn hostname(&self) -> String {
        system::hostname()
    }

    fn hardware(&self) -> Hardware {
        interfaces::hardware()
    }

    fn available_memory(&self) -> u64 {
        system::available_memory()
    }

    fn config_problems(&self, options: &Options) -> Vec<String> {
        config_files::problems(&self.root, options)
    }

    fn wall_clock(&self) -> u64 {
        clock::wall()
    }

    fn memory(&self) -> u64 {
        system::memory()
    }

    fn descriptors(&self) -> usize {
        let most = DESCRIPTORS.into();
        getrlimit(Resource::RLIMIT_NOFILE).map_or(most, |(soft, _)| soft.min(most)) as usize
    }

    fn config_stamp(&self) -> u64 {
        let mut stamp = 0;
        for path in [paths::CONFIG, paths::CONFIG_OVERRIDE, paths::REGISTRY, paths::IDENTITY] {
            let Ok(file) = fs::metadata(self.root.join(path)) else { continue };
            for part in [file.ino(), file.len(), file.mtime() as u64, file.mtime_nsec() as u64] {
                stamp = hash_with(stamp, part, &[]);
            }
        }
        stamp
    }

    fn config(&self) -> Result<Config> {
        load_config(&self.root)
    }

    fn registry(&self) -> Result<Vec<Registration>> {
        load_registry(&self.root)
    }

    fn identity(&self) -> Vec<u8> {
        system::read(self.root.join(paths::IDENTITY)).into()
    }

    fn make_identity(&self) -> Result<()> {
        key_file::make_identity(&self.root)
    }

    fn lua_uses(&self, name: &str) -> bool {
        self.lua_mark(name).exists()
    }

    fn note_lua_use(&self, name: &str) {
        // Without the mark, Lua peers get the type only when they or `sync` ask.
        let files = fs::read_dir(self.root.join(paths::RUN)).map_or(0, Iterator::count);
        let _ = (files < MAX_RUN_FILES).then(|| File::create(self.lua_mark(name)));
    }

    fn is_executable(&self, path: &Path) -> bool {
        program::is_executable(path)
    }

    /// A name with a leading dot is meant never to run.
    fn idle_plugins(&self) -> Vec<PathBuf> {
        let mut found = Vec::new();
        for base in [paths::LUA_PLUGINS, paths::ASYNC_PLUGINS].map(|base| self.root.join(base)) {
            let mut folders = program::listed(&base.join("hooks"));
            folders.push(base.join("publishers"));
            for path in folders.iter().flat_map(|folder| program::listed(folder)) {
                let hidden =
                    path.file_name().is_some_and(|name| name.as_encoded_bytes()[0] == b'.');
                if !hidden && !path.is_dir() && !program::is_executable(&path) {
                    found.push(path);
                }
            }
        }
        found
    }

    fn discovery_helper(&self) -> Option<PathBuf> {
        let own = std::env::current_exe().ok()?;
        let paths = std::env::var_os("PATH").filter(|_| std::env::var_os(IN_HELPER).is_none())?;
        // An embedded node runs under another name than the package's program.
        let is_ours =
            |link: PathBuf| link.file_name() == own.file_name() || link.ends_with("shared-state");
        let mut found = std::env::split_paths(&paths).map(|folder| folder.join(HELPER));
        found.find(|path| path.is_file() && !fs::read_link(path).is_ok_and(is_ours))
    }

    fn complaints(&self) -> Vec<String> {
        complaints::list(&self.root)
    }

    fn log(&self, line: &str) {
        system::log(line);
    }
}
