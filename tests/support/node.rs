//! A node in a temporary root.

use std::ffi::OsStr;
use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::{BINARY, Daemon, Output, Port, run};

/// The names that the package links to the binary.
const NAMES: [&str; 7] = [
    "shared-state",
    "shared-state-multiwriter",
    "shared-state-async",
    "shared-state-publish-all",
    "shared-state-async-publish-all",
    "shared-state-async-discover",
    "shared-state-get_candidates_neigh",
];

const NEIGHBOURS: &str = "tmp/shared-state-get_candidates_neigh.cache";

/// Its config names a loopback address, which turns discovery off. Its commands, hooks and
/// publishers find the program under all its names, and whatever else is put in `usr/bin`.
pub struct Node {
    /// Its hostname.
    pub name: String,
    /// Where its daemon listens.
    pub address: SocketAddr,
    root: TempDir,
    _port: Port,
}

impl Node {
    /// A node at 127.0.0.1.
    pub fn new(name: &str) -> Self {
        Self::at(name, Ipv4Addr::LOCALHOST)
    }

    /// A node at another loopback address, for what a daemon remembers by host.
    pub fn at(name: &str, ip: Ipv4Addr) -> Self {
        assert!(ip.is_loopback());
        let (root, port) = (TempDir::new().unwrap(), Port::reserve());
        let node = Self { name: name.into(), address: (ip, port.number).into(), root, _port: port };
        fs::create_dir_all(node.path("usr/bin")).unwrap();
        for name in NAMES {
            std::os::unix::fs::symlink(BINARY, node.path("usr/bin").join(name)).unwrap();
        }
        node.configure("");
        node
    }

    pub fn root(&self) -> &Path {
        self.root.path()
    }

    /// A path below the root.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.root().join(path)
    }

    /// Writes the config: the node's name and address, then `more` options, then any sections.
    pub fn configure(&self, more: &str) {
        let (name, ip, port) = (&self.name, self.address.ip(), self.address.port());
        let options =
            format!("\toption hostname '{name}'\n\toption address '{ip}'\n\toption port '{port}'");
        let text = format!("config shared-state 'options'\n{options}\n{more}\n");
        self.write("etc/config/shared-state", text);
    }

    /// The line of another node's config that names this one as a peer.
    pub fn as_peer(&self) -> String {
        format!("\tlist peer '{}'\n", self.address)
    }

    /// Replaces a file below the root in one step, and makes its folders.
    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let (path, draft) = (self.path(path), self.path("draft"));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&draft, content).and_then(|()| fs::rename(draft, path)).unwrap();
    }

    /// A file below the root, or nothing if there is none.
    pub fn read(&self, path: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(path)).unwrap_or_default()).into()
    }

    /// Installs a shell script, such as a hook. It finds the root in `$SHARED_STATE_ROOT`.
    pub fn script(&self, path: &str, body: &str) {
        // A file written here could still be open in another test's child, and so be too busy to run.
        let install = r#"mkdir -p "${1%/*}" && cat >"$2" && chmod +x "$2" && mv "$2" "$1""#;
        let mut shell = Command::new("sh");
        shell.args(["-c", install, "sh"]).args([self.path(path), self.path("draft-script")]);
        run(&mut shell, format!("#!/bin/sh\n{body}\n")).ok();
    }

    /// Every file below the root, as sorted relative paths, but for the list of neighbours, which
    /// a daemon writes in its own time.
    pub fn files(&self) -> Vec<String> {
        let (mut files, mut folders) = (Vec::new(), vec![self.root().to_owned()]);
        while let Some(folder) = folders.pop() {
            for path in fs::read_dir(folder).unwrap().map(|item| item.unwrap().path()) {
                match path.is_dir() {
                    true => folders.push(path),
                    false => {
                        files.push(path.strip_prefix(self.root()).unwrap().display().to_string())
                    }
                }
            }
        }
        files.retain(|file| !file.starts_with(NEIGHBOURS));
        files.sort();
        files
    }

    /// A program with the node's environment, such as `shared-state-async` or `sh`.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let path = format!("{}:{}", self.path("usr/bin").display(), std::env::var("PATH").unwrap());
        let mut command = Command::new(program);
        command.env("SHARED_STATE_ROOT", self.root()).env("PATH", path).current_dir(self.root());
        command
    }

    /// Runs `shared-state` with empty input.
    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> Output {
        self.feed(arguments, "")
    }

    /// Runs `shared-state` with `input`.
    #[track_caller]
    pub fn feed(&self, arguments: &[&str], input: impl AsRef<[u8]>) -> Output {
        run(self.command(BINARY).args(arguments), input)
    }

    /// Runs a shell command line in the root.
    #[track_caller]
    pub fn sh(&self, line: &str) -> Output {
        run(self.command("sh").args(["-c", line]), "")
    }

    /// Starts the daemon, and waits until it listens.
    #[track_caller]
    pub fn start(&self) -> Daemon {
        Daemon::start(self.command(BINARY).arg("daemon"))
    }
}
