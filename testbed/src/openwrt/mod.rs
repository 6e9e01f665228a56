//! Nodes that run a user's own OpenWrt or LibreMesh system, in QEMU or in namespaces.
//! `docs/testbed/real-nodes.md` is the manual.

pub mod node;
mod root;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
pub use root::{Root, Roots};

use crate::bundle::{self, Item};
use crate::scenario::Scenario;

/// What the nodes get beside the system that `--image` names.
#[derive(Default)]
pub struct System {
    /// The files of the scenario's `packages`.
    pub packages: Vec<Item>,
    /// The package under test.
    pub package: PathBuf,
    /// If the system came as a root file system, that with all this in it.
    pub roots: Option<Roots>,
}

/// Reads the files of the scenario's `packages` from a checkout of lime-packages.
pub fn read_packages(scenario: &Scenario, checkout: Option<&Path>) -> Result<Vec<Item>> {
    let (path, mut items) = (scenario.path.display(), Vec::new());
    for name in &scenario.file.packages {
        let missing = || format!("{path}: 'packages' needs --lime-packages DIR");
        let checkout = checkout.with_context(missing)?;
        let files = checkout.join("packages").join(name).join("files");
        let exists = !name.contains('/') && files.is_dir();
        ensure!(exists, "{path}: {} has no package '{name}' with files", checkout.display());
        items.extend(bundle::read(&files, None)?);
    }
    Ok(items)
}

/// Refuses what no node with a system of its own can be.
pub fn accept(scenario: &Scenario, is_real: impl Fn(usize) -> bool) -> Result<()> {
    let path = scenario.path.display();
    for (index, node) in scenario.nodes.iter().enumerate().filter(|(index, _)| is_real(*index)) {
        let (name, ports) = (&node.name, scenario.topology.ports(index));
        ensure!(!ports.is_empty(), "{path}: {name} has no link, and OpenWrt needs a port");
        let packaged = node.binary.is_none() && node.emulator.is_none();
        ensure!(packaged, "{path}: {name} runs a package of --image, and takes no 'binary'");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn packages_come_from_the_checkout_and_a_missing_one_is_named() {
        let folder = tempfile::tempdir().unwrap();
        let (checkout, file) = (folder.path(), folder.path().join("scenario.toml"));
        fs::create_dir_all(checkout.join("packages/pirania/files/etc")).unwrap();
        fs::write(checkout.join("packages/pirania/files/etc/portal"), "").unwrap();
        let read = |name: &str, checkout| {
            fs::write(&file, format!("packages = ['{name}']\ntopology.line = 2")).unwrap();
            let scenario = Scenario::read(&file, &Default::default()).unwrap();
            read_packages(&scenario, checkout).map_err(|error| error.to_string())
        };
        let items = read("pirania", Some(checkout)).unwrap();
        assert_eq!(items.last().unwrap().path, Path::new("/etc/portal"));
        assert!(read("pirana", Some(checkout)).unwrap_err().contains("no package 'pirana'"));
        assert!(read("pirania", None).unwrap_err().contains("needs --lime-packages"));
    }
}
