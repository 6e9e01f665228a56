//! Routers booted in QEMU, each inside the namespace of its node. `docs/testbed/qemu.md` is the manual.

mod agent;
mod aim;
mod console;
mod emulator;
mod files;
mod flash;
mod guest;
mod image;
mod jffs2;
mod nand;
mod process;

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
pub use guest::Guest;
use image::Image;

use crate::netns::isolation;
use crate::openwrt::{self, Root};
use crate::scenario::needs::Ability;
use crate::scenario::step::Step;
use crate::scenario::{Overlay, Program, Routing, Scenario};

/// The overlay of a router with 8 MB of flash.
const FLASH_KIB: u32 = 576;
/// The same for a root file system, with room for a package and for what LibreMesh writes.
const ROOT_FLASH_KIB: u32 = 3072;
/// Takes the folders that `qemu/build` made into the testbed's namespaces, where it cannot run.
const FOLDERS: &str = "SHARED_STATE_TESTBED_GUEST";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Arch {
    /// Big-endian, as most routers are; its first use builds a kernel
    Mips,
    Mipsel,
    Armhf,
    /// Only with --image
    #[value(name = "x86_64")]
    X86_64,
}

impl Arch {
    fn name(self) -> &'static str {
        match self {
            Self::Mips => "mips",
            Self::Mipsel => "mipsel",
            Self::Armhf => "armhf",
            Self::X86_64 => "x86_64",
        }
    }

    /// What OpenWrt calls it.
    fn of_packages(self) -> &'static str {
        match self {
            Self::Mips => "mips_24kc",
            Self::Mipsel => "mipsel_24kc",
            Self::Armhf => "arm_cortex-a7_neon-vfpv4",
            Self::X86_64 => "x86_64",
        }
    }

    fn is_malta(self) -> bool {
        matches!(self, Self::Mips | Self::Mipsel)
    }
}

#[derive(Default, clap::Args)]
#[group(id = "qemu")]
#[command(next_help_heading = "Routers")]
pub struct Options {
    /// The guests' processor; the nodes take several in turn [default: mipsel, or x86_64 for a root file system]
    #[arg(long, value_delimiter = ',', value_name = "ARCH,...")]
    arch: Vec<Arch>,
    /// The ipk or apk under test, once for each processor [default: an ipk built from the checkout]
    #[arg(long, visible_alias = "package", value_name = "FILE")]
    ipk: Vec<PathBuf>,
    /// Boot your own OpenWrt or LibreMesh image or root file system; repeat it for a kernel and a disk
    #[arg(long, value_name = "FILE")]
    image: Vec<PathBuf>,
    /// The project's checkout, whose scripts assemble the guests [default: the testbed's own]
    #[arg(long, value_name = "DIR")]
    source: Option<PathBuf>,
}

/// What the guests of one processor boot.
#[derive(Clone)]
pub struct Firmware {
    arch: Arch,
    /// What `qemu/build` made.
    folder: PathBuf,
    image: Option<Image>,
    /// Whether they boot a root file system of the user's, on the testbed's kernel and flash.
    has_root: bool,
    overlay: Overlay,
    flash_kib: u32,
    ram_mib: Option<u32>,
    libremesh: bool,
    /// For each node of the mesh, whether it is a guest.
    guests: Vec<bool>,
}

/// One for each processor of a run, or none.
#[derive(Clone, Default)]
pub struct Firmwares(Vec<Firmware>);

impl Firmwares {
    pub fn of(&self, node: usize) -> Option<&Firmware> {
        self.0.get(node.checked_rem(self.0.len())?).filter(|firmware| firmware.guests[node])
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The folder with the programs that a guest's root file system is to get.
    pub fn tools(&self) -> Option<PathBuf> {
        self.0.first().map(|firmware| firmware.folder.join("tools"))
    }

    /// The environment variable that [`Options::prepare`] needs inside the namespaces.
    pub fn variable(&self) -> Result<(&'static str, OsString)> {
        Ok((FOLDERS, env::join_paths(self.0.iter().map(|firmware| &firmware.folder))?))
    }
}

impl Options {
    pub fn has_image(&self) -> bool {
        !self.image.is_empty()
    }

    pub fn root(&self) -> Result<Option<Root>> {
        Root::among(&self.image)
    }

    fn processors(&self) -> Result<&[Arch]> {
        if self.root()?.is_none() {
            return Ok(if self.arch.is_empty() { &[Arch::Mipsel] } else { &self.arch });
        }
        let fits = self.arch.iter().all(|arch| *arch == Arch::X86_64);
        ensure!(fits, "a root file system runs only as --arch x86_64");
        Ok(&[Arch::X86_64])
    }

    /// Refuses the options that are of no use in namespaces.
    pub fn accept_without_guests(&self) -> Result<()> {
        let given =
            self.arch.len() + self.ipk.len() + self.image.len() > 0 || self.source.is_some();
        ensure!(
            !given || self.root()?.is_some(),
            "--arch, --ipk, --image and --source need --backend qemu, or a root file system as --image"
        );
        ensure!(self.ipk.len() < 2, "give one --ipk");
        Ok(())
    }

    fn checkout(&self) -> Result<&Path> {
        let own = option_env!("SHARED_STATE_SOURCE")
            .unwrap_or(concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
        let checkout = self.source.as_deref().unwrap_or(Path::new(own));
        let exists = checkout.join("qemu/build").is_file();
        ensure!(exists, "guests and packages need the project's checkout: name it with --source");
        Ok(checkout)
    }

    /// The package for the nodes of an image: the given one, or one that is built now.
    pub fn package(&self) -> Result<PathBuf> {
        if let Some(given) = self.ipk.first() {
            ensure!(given.is_file(), "--ipk {}: there is no such file", given.display());
            return Ok(std::path::absolute(given)?);
        }
        let (checkout, arch) = (self.checkout()?, self.processors()?[0].of_packages());
        if !isolation::is_inside() {
            let mut build = Command::new(checkout.join("ci/package"));
            let built = build.args(["--only", "full", arch]).stdout(std::io::stderr()).status()?;
            ensure!(built.success(), "ci/package could not build the package");
        }
        let (start, end) =
            (concat!("shared-state-rs_", env!("CARGO_PKG_VERSION")), format!("_{arch}.ipk"));
        let is_it = |name: &str| name.starts_with(start) && name.ends_with(&end);
        let mut built = std::fs::read_dir(checkout.join("dist"))?.flatten();
        let found = built.find(|file| is_it(&file.file_name().to_string_lossy()));
        Ok(std::path::absolute(found.context("ci/package has left no ipk")?.path())?)
    }

    pub fn pass_on(&self, run: &mut Command) {
        self.arch.iter().for_each(|arch| _ = run.args(["--arch", arch.name()]));
        self.ipk.iter().for_each(|ipk| _ = run.arg("--ipk").arg(ipk));
        self.image.iter().for_each(|image| _ = run.arg("--image").arg(image));
        self.source.iter().for_each(|source| _ = run.arg("--source").arg(source));
    }

    /// Refuses what guests cannot do, and then assembles what they boot.
    pub fn prepare(&self, scenario: &Scenario) -> Result<Firmwares> {
        let all = self.processors()?;
        ensure!(!self.has_image() || all.len() == 1, "an --image is for one --arch");
        ensure!([0, all.len()].contains(&self.ipk.len()), "give one --ipk for each --arch");
        let firmwares = all.iter().map(|arch| self.describe(scenario, *arch));
        let mut firmwares = firmwares.collect::<Result<Vec<_>>>()?;
        let built = env::var_os(FOLDERS).filter(|_| isolation::is_inside());
        let mut built = built.iter().flat_map(env::split_paths);
        for (number, firmware) in firmwares.iter_mut().enumerate() {
            let build = || self.build(firmware, self.ipk.get(number));
            firmware.folder = built.next().map_or_else(build, Ok)?;
        }
        Ok(Firmwares(firmwares))
    }

    fn describe(&self, scenario: &Scenario, arch: Arch) -> Result<Firmware> {
        let has_root = self.root()?.is_some();
        let image =
            (self.has_image() && !has_root).then(|| Image::sort(&self.image, arch)).transpose()?;
        ensure!(self.has_image() || arch != Arch::X86_64, "--arch x86_64 needs an --image");
        accept(scenario, image.as_ref(), has_root)?;
        let (file, is_own_malta) = (&scenario.file, arch.is_malta() && image.is_none());
        let usual = if is_own_malta || has_root { Overlay::Jffs2 } else { Overlay::Ext4 };
        let overlay = file.overlay.unwrap_or(usual);
        ensure!(
            is_own_malta || (file.ram_mib.is_none() && !file.libremesh && overlay == usual),
            "'ram_mib', 'overlay' and 'libremesh' are for the testbed's own mips and mipsel guests"
        );
        ensure!(overlay != Overlay::Ext4 || !is_own_malta, "a MIPS guest has jffs2 or ubifs");
        ensure!(overlay != Overlay::Ubifs || file.flash_kib.is_none(), "'flash_kib' is for jffs2");
        Ok(Firmware {
            arch,
            folder: PathBuf::new(),
            image,
            has_root,
            overlay,
            flash_kib: file.flash_kib.unwrap_or(if has_root { ROOT_FLASH_KIB } else { FLASH_KIB }),
            ram_mib: file.ram_mib,
            libremesh: file.libremesh,
            guests: scenario.nodes.iter().map(|node| node.guest).collect(),
        })
    }

    fn build(&self, firmware: &Firmware, ipk: Option<&PathBuf>) -> Result<PathBuf> {
        let script = self.checkout()?.join("qemu/build");
        let product = match firmware.image {
            Some(_) => "kit",
            None if firmware.has_root => "board",
            None => "guest",
        };
        let mut build = Command::new(&script);
        build.args([product, firmware.arch.name()]).args(ipk).stderr(Stdio::inherit());
        let output = build.output().with_context(|| format!("cannot run {}", script.display()))?;
        ensure!(output.status.success(), "qemu/build could not assemble the {product}");
        Ok(String::from_utf8(output.stdout)?.trim_end().into())
    }
}

fn accept(scenario: &Scenario, image: Option<&Image>, has_root: bool) -> Result<()> {
    let is_real = image.is_some() || has_root;
    openwrt::accept(scenario, |node| is_real && scenario.nodes[node].guest)?;
    let path = scenario.path.display();
    for (index, node) in scenario.nodes.iter().enumerate() {
        let (name, links) = (&node.name, scenario.topology.ports(index).len());
        if node.guest {
            let most = emulator::MAX_LINKS;
            ensure!(links <= most, "{path}: {name} has {links} links, and a guest at most {most}");
            let packaged = (is_real || node.program == Program::Native) && node.binary.is_none();
            ensure!(packaged, "{path}: {name} is a guest, which runs the ipk and no other program");
        } else if scenario.file.libremesh {
            bail!("{path}: {name} is no guest, and so has no radio for 'libremesh'");
        } else if scenario.routing() == Routing::BatmanAdv {
            bail!("{path}: {name} is no guest, and so has no batman-adv: use routing = \"both\"");
        }
    }
    let has_cloud = scenario.topology.links.iter().any(|link| link.cloud);
    ensure!(!(scenario.file.libremesh && has_cloud), "{path}: 'libremesh' makes its own cloud");
    let forgets = image.is_some_and(|image| image.disk.is_none());
    for step in scenario.file.step.iter().filter(|_| forgets) {
        let (place, name) = (scenario.place(step), step.get_ref().name());
        ensure!(
            !step.get_ref().switches_off() && !matches!(step.get_ref(), Step::CutWhileWriting(_)),
            "{place}: the qemu backend cannot do the step '{name}' with an image that has no disk"
        );
    }
    scenario.require("qemu", |node, ability| match ability {
        Ability::Shell | Ability::Mtu => true,
        Ability::Unplug => !node.guest,
        Ability::Store => node.program == Program::Native,
        Ability::Upgrade => node.program == Program::Native || node.guest,
        Ability::Affliction | Ability::Interrupt => false,
        Ability::Confirm => node.program == Program::Native,
        Ability::Routes => true,
        // An image's own `tc` has to do the delay.
        Ability::Clock | Ability::Delay => node.guest,
        Ability::Drift => node.guest && image.is_none(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Why a line of the nodes `a` and `b` is refused, with these settings and this step.
    fn refusal(settings: &str, step: &str, image: Option<&Image>) -> Option<String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        let text = format!("{settings}\ntopology.line = ['a', 'b']\n[[step]]\n{step}");
        std::fs::write(&file, text).unwrap();
        let scenario = Scenario::read(file.path(), &Default::default()).unwrap();
        accept(&scenario, image, false).err().map(|error| error.to_string())
    }

    #[test]
    fn a_step_that_a_node_cannot_do_is_refused_by_name() {
        let (mixed, delay) = ("nodes.a.guest = true", "delay = { ms = 5 }");
        assert_eq!(refusal("", delay, None), None);
        assert!(refusal(mixed, delay, None).unwrap().contains("the step 'delay' on b"));
        assert!(refusal("", "unplug = '*'", None).unwrap().contains("the step 'unplug' on a"));
        let forgetful = Some(&Image::default());
        assert!(refusal("", "power_off = 'a'", forgetful).unwrap().contains("'power_off'"));
    }

    #[test]
    fn batman_adv_alone_needs_every_node_to_be_a_guest() {
        let mixed = "routing = 'batman-adv'\nnodes.a.guest = true";
        assert!(refusal(mixed, "wait = 1", None).unwrap().contains("b is no guest"));
    }
}
