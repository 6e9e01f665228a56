//! Routers booted in QEMU, each inside the namespace of its node. `docs/qemu.md` is the manual.

mod agent;
mod aim;
mod console;
mod emulator;
mod flash;
mod guest;
mod image;
mod jffs2;
mod process;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};

use crate::netns::isolation;
use crate::scenario::step::{Ability, Step};
use crate::scenario::{Program, Routing, Scenario};
pub use guest::Guest;
use image::Image;

/// The overlay of a router with 8 MB of flash.
const FLASH_KIB: u32 = 576;
/// Takes the folder that `qemu/build` made into the testbed's namespaces, where it cannot run.
const FOLDER: &str = "SHARED_STATE_TESTBED_GUEST";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Arch {
    Mipsel,
    Armhf,
    /// Only with --image
    #[value(name = "x86_64")]
    X86_64,
}

impl Arch {
    fn name(self) -> &'static str {
        match self {
            Self::Mipsel => "mipsel",
            Self::Armhf => "armhf",
            Self::X86_64 => "x86_64",
        }
    }
}

#[derive(Default, clap::Args)]
#[group(id = "qemu")]
#[command(next_help_heading = "With --backend qemu")]
pub struct Options {
    /// The guests' processor [default: mipsel]
    #[arg(long)]
    arch: Option<Arch>,
    /// The package under test [default: built from this checkout]
    #[arg(long, value_name = "FILE")]
    ipk: Option<PathBuf>,
    /// Boot your own OpenWrt or LibreMesh image; repeat it for a kernel and a root file system
    #[arg(long, value_name = "FILE")]
    image: Vec<PathBuf>,
}

/// What every guest of a run boots.
#[derive(Clone)]
pub struct Firmware {
    arch: Arch,
    /// What `qemu/build` made.
    folder: PathBuf,
    image: Option<Image>,
    flash_kib: u32,
    ram_mib: Option<u32>,
    /// For each node of the mesh, whether it is a guest.
    guests: Vec<bool>,
}

impl Options {
    pub fn any_given(&self) -> bool {
        self.arch.is_some() || self.ipk.is_some() || !self.image.is_empty()
    }

    /// Refuses what guests cannot do, and then assembles what they boot.
    pub fn prepare(&self, scenario: &Scenario) -> Result<Firmware> {
        let arch = self.arch.unwrap_or(Arch::Mipsel);
        let image = (!self.image.is_empty()).then(|| Image::sort(&self.image, arch)).transpose()?;
        ensure!(image.is_some() || arch != Arch::X86_64, "--arch x86_64 needs an --image");
        accept(scenario, image.as_ref())?;
        ensure!(scenario.nodes.iter().all(|node| node.lanes), "'lanes' needs --backend sim");
        let ram_mib = scenario.file.ram_mib;
        let is_own_malta = arch == Arch::Mipsel && image.is_none();
        ensure!(
            ram_mib.is_none() || is_own_malta,
            "'ram_mib' is for the testbed's own mipsel guest"
        );
        let folder = match std::env::var_os(FOLDER).filter(|_| isolation::is_inside()) {
            Some(folder) => folder.into(),
            None => self.build(if image.is_some() { "kit" } else { "guest" }, arch)?,
        };
        let flash_kib = scenario.file.flash_kib.unwrap_or(FLASH_KIB);
        let guests = scenario.nodes.iter().map(|node| node.guest).collect();
        Ok(Firmware { arch, folder, image, flash_kib, ram_mib, guests })
    }

    fn build(&self, product: &str, arch: Arch) -> Result<PathBuf> {
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../qemu/build");
        let mut build = Command::new(&script);
        build.args([product, arch.name()]).args(&self.ipk).stderr(Stdio::inherit());
        let output = build.output().with_context(|| format!("cannot run {}", script.display()))?;
        ensure!(output.status.success(), "qemu/build could not assemble the {product}");
        Ok(String::from_utf8(output.stdout)?.trim_end().into())
    }
}

impl Firmware {
    /// The environment variable that [`Options::prepare`] needs inside the namespaces.
    pub fn variable(&self) -> (&'static str, &Path) {
        (FOLDER, &self.folder)
    }
}

fn accept(scenario: &Scenario, image: Option<&Image>) -> Result<()> {
    let path = scenario.path.display();
    for (index, node) in scenario.nodes.iter().enumerate() {
        let (name, links) = (&node.name, scenario.topology.ports(index).len());
        if node.guest {
            let most = emulator::MAX_LINKS;
            ensure!(links <= most, "{path}: {name} has {links} links, and a guest at most {most}");
            let packaged = node.program == Program::Native && node.binary.is_none();
            ensure!(packaged, "{path}: {name} is a guest, which runs the ipk and no other program");
        } else if scenario.routing() == Routing::BatmanAdv {
            bail!("{path}: {name} is no guest, and so has no batman-adv: use routing = \"both\"");
        }
    }
    let forgets = image.is_some_and(|image| image.disk.is_none());
    for step in scenario.file.step.iter().filter(|_| forgets) {
        let (place, name) = (scenario.place(step), step.get_ref().name());
        ensure!(
            !matches!(step.get_ref(), Step::PowerOff(_) | Step::CutWhileWriting(_)),
            "{place}: the qemu backend cannot do the step '{name}' with an image that has no disk"
        );
    }
    scenario.require("qemu", |node, ability| match ability {
        Ability::Shell | Ability::Mtu => true,
        Ability::Unplug | Ability::Store => !node.guest,
        Ability::Affliction => false,
        Ability::Confirm => true,
        Ability::Clock => node.guest,
        // An image has its own addresses, and its own choice of tools.
        Ability::Routes => !node.guest || image.is_none(),
        Ability::Delay | Ability::Drift => node.guest && image.is_none(),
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
        accept(&scenario, image).err().map(|error| error.to_string())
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
