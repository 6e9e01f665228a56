//! A router's root for one node, made from the tree of upstream's programs that the user supplies.
//! Those programs have absolute paths, so they run with it as their root.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::machine::Site;
use super::namespace::tool;
use super::root::{ROOTS, mount_kernel};
use crate::bundle::{self, Item};
use crate::scenario::{Program, Scenario};

/// One copy of the tree in RAM, to which every node's files are hard links.
const MASTER: &str = "/run/tree";
const PATH: [&str; 4] = ["usr/sbin", "usr/bin", "sbin", "bin"];

/// Refuses a scenario whose upstream nodes cannot run, before anything boots.
pub fn accept(scenario: &Scenario, tree: Option<&Path>) -> Result<()> {
    for node in scenario.nodes.iter().filter(|node| node.program != Program::Native && !node.guest)
    {
        let (path, name) = (scenario.path.display(), &node.name);
        let missing =
            || format!("{path}: {name} runs upstream's program: give --upstream TREE or --image");
        check(tree.with_context(missing)?, node.program)?;
    }
    Ok(())
}

/// Fails unless the tree has what a node of `program` starts.
fn check(tree: &Path, program: Program) -> Result<()> {
    let needed: &[&str] = match program {
        Program::Native => &[],
        Program::Cpp => &["sh", "shared-state-async", "shared-state-async-discover"],
        Program::Lua => &["sh", "lua", "shared-state", "uhttpd", "uclient-fetch"],
    };
    ensure!(tree.join("etc").is_dir(), "{} has no etc/: it is no router's root", tree.display());
    for name in needed {
        // A link may lead to a path that only exists inside.
        let found = PATH.iter().any(|bin| tree.join(bin).join(name).symlink_metadata().is_ok());
        let tree = tree.display();
        ensure!(
            found,
            "{tree} has no program '{name}': docs/reference/upstream.md describes the tree"
        );
    }
    Ok(())
}

/// This project's program, to take the place of upstream's two as the package does.
pub fn own_program(binary: &Path) -> Result<Vec<Item>> {
    let mut items = bundle::own_package();
    items.push(Item::program("usr/bin/shared-state", fs::read(binary)?));
    // A build for the host needs the host's C library.
    let needs = Command::new("ldd").arg(binary).output().context("cannot run ldd")?.stdout;
    for word in String::from_utf8_lossy(&needs).split_whitespace().filter(|w| w.starts_with('/')) {
        items.push(Item::program(word, fs::read(word)?));
    }
    Ok(items)
}

pub struct Root(pub PathBuf);

impl Root {
    pub fn new(site: &Site, tree: &Path) -> Result<Self> {
        let root = Self(Path::new(ROOTS).join(&site.node.name));
        let copy = |how: &str, from: &Path, to: &Path| {
            let [from, to] = [&from.join("."), to].map(|path| path.to_string_lossy().into_owned());
            tool("cp", &["-dR", how, "--", &from, &to], "")
        };
        if !Path::new(MASTER).exists() {
            copy("--preserve=mode", tree, Path::new(MASTER))?;
        }
        fs::create_dir_all(&root.0)?;
        copy("--link", Path::new(MASTER), &root.0)?;
        // Programs change these in place.
        root.empty("etc")?;
        copy("--preserve=mode", &Path::new(MASTER).join("etc"), &root.0.join("etc"))?;
        ["proc", "sys", "dev"].into_iter().try_for_each(|folder| root.empty(folder))?;
        mount_kernel(&site.namespace, &root.0)?;
        Ok(root)
    }

    /// A path of the node's. From outside, a link in the tree could lead to the host's own files.
    fn inside(&self, path: &str) -> Result<PathBuf> {
        let whole = self.0.join(path);
        let mut folders = whole.ancestors().skip(1);
        let folder = folders.find(|folder| folder.symlink_metadata().is_ok());
        let real = folder.and_then(|folder| folder.canonicalize().ok());
        let stays = real.is_some_and(|real| real.starts_with(&self.0));
        ensure!(stays, "a link on the way to /{path} leads out of the tree: make it relative");
        Ok(whole)
    }

    /// Makes a folder anew, in place of whatever had its name.
    pub fn empty(&self, folder: &str) -> Result<()> {
        let path = self.inside(folder)?;
        if path.symlink_metadata().is_ok() {
            fs::remove_dir_all(&path)?;
        }
        Ok(fs::create_dir_all(path)?)
    }

    /// A path that is free for a new file. Writing to the old one would change it on every node.
    fn vacate(&self, path: &str) -> Result<PathBuf> {
        let path = self.inside(path)?;
        fs::create_dir_all(path.parent().context("a file needs a folder")?)?;
        if path.symlink_metadata().is_ok() {
            fs::remove_file(&path)?;
        }
        Ok(path)
    }

    pub fn write(&self, path: &str, text: &str) -> Result<()> {
        let path = self.vacate(path)?;
        fs::write(&path, text)?;
        Ok(fs::set_permissions(path, fs::Permissions::from_mode(0o755))?)
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("chroot");
        command.env_clear().env("PATH", PATH.map(|folder| format!("/{folder}")).join(":"));
        command.arg(&self.0).args(arguments);
        command
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_link_in_the_tree_cannot_lead_a_write_to_the_hosts_files() {
        let [root, host] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        fs::write(host.path().join("libc.so"), "the host's").unwrap();
        symlink(host.path(), root.path().join("lib64")).unwrap();
        let root = Root(root.path().canonicalize().unwrap());
        let error = root.write("lib64/libc.so", "").unwrap_err();
        assert!(error.to_string().contains("leads out of the tree"), "{error}");
        assert_eq!(fs::read_to_string(host.path().join("libc.so")).unwrap(), "the host's");
        root.write("lib/libc.so", "").unwrap();
    }

    #[test]
    fn a_tree_that_lacks_a_program_is_refused_with_its_name() {
        let tree = tempfile::tempdir().unwrap();
        let root = Root(tree.path().canonicalize().unwrap());
        for path in ["etc/passwd", "bin/sh", "usr/bin/shared-state-async"] {
            root.write(path, "").unwrap();
        }
        let error = check(&root.0, Program::Cpp).unwrap_err().to_string();
        assert!(error.contains("no program 'shared-state-async-discover'"), "{error}");
    }
}
