//! Makes a root file system into the nodes' firmware, as OpenWrt's image builder would.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use flate2::read::GzDecoder;

use super::node;
use crate::bundle::{self, Content, Item};
use crate::netns::isolation::mount_new;
use crate::netns::namespace::{Namespace, tool};
use crate::netns::root::{mount_kernel, put};
use crate::scenario::Program;

/// Each firmware is a folder here, in RAM.
const FOLDER: &str = "/run/firmware";
/// What boots a node, and what tells the testbed that the boot has ended.
const BOOT_PROGRAMS: [&str; 5] =
    ["/sbin/procd", "/sbin/init", "/sbin/ubusd", "/sbin/logd", "/sbin/logread"];
const SCRIPTS: [(&str, &str); 4] = [
    ("testbed/adopt-image", include_str!("../../../qemu/openwrt/adopt-image")),
    ("testbed/image-network", include_str!("../../../qemu/openwrt/image-network")),
    ("testbed/start-procd", include_str!("../../../qemu/openwrt/start-procd")),
    ("testbed/fill-flash", include_str!("../../../qemu/tools/fill-flash")),
];

/// A root file system for x86-64: a folder, or a tar archive of one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Root(PathBuf);

/// The firmwares that were made of a [`Root`].
pub struct Roots {
    /// With the package under test.
    ours: PathBuf,
    /// With the shared-state packages that it came with, if any node is to run those.
    theirs: Option<PathBuf>,
}

fn is_tar(archive: impl Read) -> bool {
    let mut start = Vec::new();
    archive.take(262).read_to_end(&mut start).is_ok() && start.ends_with(b"ustar")
}

fn text(path: &Path) -> String {
    path.to_string_lossy().into()
}

impl Root {
    /// The root that `--image` names, if it names one.
    pub fn among(files: &[PathBuf]) -> Result<Option<Self>> {
        for path in files {
            let open = || File::open(path).with_context(|| format!("--image {}", path.display()));
            if path.is_dir() || is_tar(open()?) || is_tar(GzDecoder::new(open()?)) {
                let alone = files.len() == 1;
                ensure!(alone, "{} is a whole system: give no other --image", path.display());
                return Ok(Some(Self(std::path::absolute(path)?)));
            }
        }
        Ok(None)
    }

    /// `tools` is a folder of further programs for the nodes' PATH.
    pub fn assemble(
        &self,
        packages: &[Item],
        package: &Path,
        tools: Option<&Path>,
        has_upstream: bool,
    ) -> Result<Roots> {
        let mut items = packages.to_vec();
        items.extend(SCRIPTS.map(|(path, text)| Item::program(path, text)));
        items.extend(
            tools
                .map(|tools| bundle::read(tools, Some("/testbed")))
                .transpose()?
                .into_iter()
                .flatten(),
        );
        let enable = node::enable_services(packages)?;
        let theirs = has_upstream.then(|| self.make("theirs", &items, &enable)).transpose()?;
        items.push(node::package("/testbed", package)?);
        let script = format!("{enable}; adopt-image build-in; rm /testbed/package.*");
        Ok(Roots { ours: self.make("ours", &items, &script)?, theirs })
    }

    /// Unpacks it, adds the items, and runs the script inside.
    fn make(&self, name: &str, items: &[Item], script: &str) -> Result<PathBuf> {
        let (folder, source) = (Path::new(FOLDER).join(name), self.0.display());
        fs::create_dir_all(&folder)?;
        if self.0.is_dir() {
            let from = text(&self.0.join("."));
            tool("cp", &["-dR", "--preserve=mode,timestamps", "--", &from, &text(&folder)], "")?;
        } else {
            let (from, to) = (text(&self.0), text(&folder));
            tool("tar", &["-xpf", &from, "--no-same-owner", "--exclude=./dev/*", "-C", &to], "")
                .with_context(|| format!("cannot unpack {source}"))?;
        }
        for mount_point in ["dev", "proc", "sys", "tmp"] {
            let is_link = folder.join(mount_point).is_symlink();
            ensure!(!is_link, "{source} has a link as /{mount_point}, where a folder belongs");
        }
        let outside = Namespace::new(name)?;
        let inside = outside.rooted(&folder);
        for program in BOOT_PROGRAMS {
            let has_it = inside.enter(|| Ok(Path::new(program).is_file()))?;
            ensure!(has_it, "{source} has no {program}: it is no whole OpenWrt root file system");
        }
        let folders = ["dev", "overlay", "rom", "tmp"].map(|path| Item::new(path, Content::Folder));
        put(&inside, &[&folders, items].concat())?;
        inside.enter(|| ["/dev", "/tmp"].iter().try_for_each(|path| mount_new("tmpfs", path)))?;
        mount_kernel(&outside, &folder)?;
        let ran = inside.run(&mut node::command(&["sh", "-ec", script]), "");
        ran.with_context(|| format!("{source} is not for x86-64, or this host is not"))?
            .success()
            .with_context(|| format!("cannot add the packages to {source}"))?;
        Ok(folder)
    }
}

impl Roots {
    /// The folder with the firmware of a node that starts with this program.
    pub fn of(&self, program: Program) -> &Path {
        self.theirs.as_ref().filter(|_| program != Program::Native).unwrap_or(&self.ours)
    }

    /// The same as a squashfs, which is made at the first call.
    pub fn squashed(&self, program: Program) -> Result<PathBuf> {
        let (folder, file) = (self.of(program), self.of(program).with_extension("squashfs"));
        if !file.exists() {
            let options = ["-all-root", "-comp", "lz4", "-no-xattrs", "-quiet", "-no-progress"];
            tool("mksquashfs", &[&[&*text(folder), &text(&file)], &options[..]].concat(), "")?;
        }
        Ok(file)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use flate2::write::GzEncoder;

    use super::*;

    #[test]
    fn a_root_is_told_from_a_disk_by_its_content() {
        let folder = tempfile::tempdir().unwrap();
        let packed = |name: &str, bytes: &[u8]| {
            let path = folder.path().join(name);
            let mut file = GzEncoder::new(File::create(&path).unwrap(), Default::default());
            file.write_all(bytes).unwrap();
            path
        };
        let mut archive = tar::Builder::new(Vec::new());
        archive.append_dir("etc", folder.path()).unwrap();
        let (root, disk) = (packed("a", &archive.into_inner().unwrap()), packed("b", &[0; 999]));
        let among = |files: &[&Path]| Root::among(&Vec::from_iter(files.iter().map(Into::into)));
        assert_eq!(among(&[&root]).unwrap(), Some(Root(root.clone())));
        assert!(among(&[folder.path()]).unwrap().is_some());
        assert_eq!(among(&[&disk]).unwrap(), None);
        assert!(among(&[&disk, &root]).unwrap_err().to_string().contains("no other --image"));
    }
}
