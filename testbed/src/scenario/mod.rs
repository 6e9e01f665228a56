//! Scenario files: a topology, steps and expectations. `docs/testbed/scenarios.md` describes them.

pub mod graph_file;
pub mod name;
pub mod needs;
mod promise;
pub mod step;
#[cfg(test)]
mod tests;
pub mod topology;
mod validate;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
pub use promise::{Check, Violation};
use serde::{Deserialize, Serialize};
use step::Step;
use toml::Spanned;
use topology::{Plan, Topology};

use crate::capture::Capture;
use crate::data::Type;
use crate::text;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Routing {
    None,
    #[default]
    Babeld,
    BatmanAdv,
    Both,
}

impl Routing {
    pub fn has_babeld(self) -> bool {
        matches!(self, Self::Babeld | Self::Both)
    }

    pub fn has_batman(self) -> bool {
        matches!(self, Self::BatmanAdv | Self::Both)
    }
}

/// The file system on a guest's flash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Overlay {
    Jffs2,
    Ubifs,
    Ext4,
}

/// Which shared-state a node runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Program {
    #[default]
    Native,
    Cpp,
    Lua,
}

impl Program {
    /// The C++ program has no multiwriter types.
    pub fn holds(self, of: &Type) -> bool {
        of.expiring || self != Self::Cpp
    }
}

/// A `[nodes.NAME]` table.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct NodeTable {
    pub hostname: Option<String>,
    /// UCI text, after the scenario's own.
    pub config: Option<String>,
    pub program: Option<Program>,
    /// With `--backend qemu`, the nodes that set this are guests. If none does, all are.
    pub guest: Option<bool>,
    /// A binary in place of the one under test, and the command that runs it.
    pub binary: Option<String>,
    pub emulator: Option<String>,
    /// It waits for a `power_on`.
    pub off: Option<bool>,
    /// False leaves the administrators out of its config.
    pub admins: Option<bool>,
}

/// A scenario as it is written.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    pub about: Option<String>,
    pub routing: Option<Routing>,
    /// Seconds that an expectation waits, unless it says otherwise.
    pub timeout: Option<u32>,
    /// Seconds by which an entry may outlive its TTL, since ages stand still in transit.
    pub slack: Option<u32>,
    /// Seconds between the exchanges that upstream's programs begin.
    pub upstream_interval: Option<std::num::NonZeroU16>,
    pub seed: Option<u64>,
    /// UCI text for every node.
    pub config: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unchecked: Vec<Check>,
    /// Makes the scenario a control, which passes only if this check finds a fault.
    pub must_break: Option<Check>,
    /// Guests mesh by radio, and have anygw, dnsmasq and cron.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub libremesh: bool,
    /// It runs in the simulator, unless the command line names a backend or programs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub simulate: bool,
    pub overlay: Option<Overlay>,
    /// The size of a guest's JFFS2 overlay.
    pub flash_kib: Option<u32>,
    /// The RAM that a MIPS guest's kernel is given.
    pub ram_mib: Option<u32>,
    /// The expiring types, each with the TTL of writes that give none. All others are multiwriter.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub expiring: BTreeMap<String, u32>,
    /// Types that programs on the nodes write, although steps do too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub scripted: Vec<String>,
    /// Packages of lime-packages, whose files are laid over the nodes of an image.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub packages: Vec<String>,
    pub topology: Spanned<Plan>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub nodes: BTreeMap<Spanned<String>, NodeTable>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub step: Vec<Spanned<Step>>,
}

/// Something that was made, not read, and so has no place in a file.
pub fn unplaced<T>(value: T) -> Spanned<T> {
    Spanned::new(0..0, value)
}

impl File {
    pub fn new(topology: Plan) -> Self {
        Self {
            about: None,
            routing: None,
            timeout: None,
            slack: None,
            upstream_interval: None,
            seed: None,
            config: None,
            unchecked: Vec::new(),
            must_break: None,
            libremesh: false,
            simulate: false,
            overlay: None,
            flash_kib: None,
            ram_mib: None,
            expiring: BTreeMap::new(),
            scripted: Vec::new(),
            packages: Vec::new(),
            topology: unplaced(topology),
            nodes: BTreeMap::new(),
            step: Vec::new(),
        }
    }

    /// Every name of another file in it.
    pub fn files_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let steps = self.step.iter_mut().filter_map(|step| step.get_mut().file_mut());
        let binaries = self.nodes.values_mut().filter_map(|table| table.binary.as_mut());
        steps.chain(binaries).chain(&mut self.topology.get_mut().file)
    }

    /// The file's text, with a step to a line.
    pub fn render(&self) -> Result<String> {
        let mut text = toml::to_string(&Self { step: Vec::new(), ..self.clone() })?;
        for step in &self.step {
            let (name, mut fields) = step.get_ref().parts();
            // TOML has no null: a field that is not given is left out.
            fields.as_object_mut().into_iter().for_each(|all| all.retain(|_, v| !v.is_null()));
            text += &format!("\n[[step]]\n{name} = {}\n", toml::Value::try_from(fields)?);
        }
        Ok(text)
    }
}

/// One node, with every default filled in.
#[derive(Clone, Debug)]
pub struct Node {
    pub name: String,
    pub hostname: String,
    /// The whole of `/etc/config/shared-state`.
    pub config: String,
    pub program: Program,
    pub guest: bool,
    pub binary: Option<PathBuf>,
    pub emulator: Option<String>,
    pub off: bool,
    /// Whether its config names the administrators, in a scenario that has any.
    pub admins: bool,
    /// It shares no mesh with the upstream nodes of its scenario, and needs nothing of their tree.
    pub apart: bool,
}

/// Files to use in place of those that a scenario names.
pub type Overrides = BTreeMap<String, PathBuf>;

/// A scenario that has been checked, with everything that it refers to.
pub struct Scenario {
    pub path: PathBuf,
    pub file: File,
    pub topology: Topology,
    pub nodes: Vec<Node>,
    /// What the `load` steps load, by the name that they give it.
    pub captures: BTreeMap<String, Capture>,
    /// Where each file that it names is.
    pub located: BTreeMap<String, PathBuf>,
    text: String,
}

impl Scenario {
    pub fn read(path: &Path, overrides: &Overrides) -> Result<Self> {
        let text = text::read(path)?;
        let file = toml::from_str(&text).map_err(|error| {
            let line = text::line_at(text.as_bytes(), error.span().unwrap_or_default().start);
            let cause = match error.message() {
// TOML's message about a table that stands for one variant.
message if message.starts_with("wanted exactly 1 element") => {
"a step has one action: put [[step]] before each, and settings such as 'timeout' before the first table"
}
message => message,
};
anyhow!("{}:{line}: {cause}", path.display())
        })?;
        Self::assemble(file, path, text, overrides)
    }

    /// A scenario that was generated. `path` names it in messages.
    pub fn from_file(file: File, path: &str) -> Result<Self> {
        Self::assemble(file, Path::new(path), String::new(), &Overrides::new())
    }

    fn assemble(mut file: File, path: &Path, text: String, overrides: &Overrides) -> Result<Self> {
        let folder = path.parent().unwrap_or(Path::new(""));
        let locate = |name: &str| overrides.get(name).cloned().unwrap_or_else(|| folder.join(name));
        let mut located = BTreeMap::new();
        for name in file.files_mut() {
            located.insert(name.clone(), std::path::absolute(locate(name)).unwrap_or_default());
        }
        let (topology, nodes, captures) = Default::default();
        let path = path.into();
        let mut scenario = Self { path, file, topology, nodes, captures, located, text };
        let plan = &scenario.file.topology;
        scenario.topology = plan.get_ref().build(locate).with_context(|| scenario.place(plan))?;
        let any_guest = scenario.file.nodes.values().any(|table| table.guest == Some(true));
        for name in &scenario.topology.names {
            let table = scenario.file.nodes.get(name.as_str()).cloned().unwrap_or_default();
            let (program, admins) =
                (table.program.unwrap_or_default(), table.admins != Some(false));
            scenario.nodes.push(Node {
                name: name.clone(),
                hostname: table.hostname.unwrap_or_else(|| name.clone()),
                config: scenario.config(table.config.as_deref().unwrap_or_default(), admins),
                program,
                guest: table.guest.unwrap_or(!any_guest && program == Program::Native),
                binary: table.binary.map(|name| std::path::absolute(locate(&name))).transpose()?,
                emulator: table.emulator,
                off: table.off.unwrap_or_default(),
                admins,
                apart: false,
            });
        }
        for step in &scenario.file.step {
            if let Step::Load { file, .. } = step.get_ref() {
                let capture = Capture::read(&locate(file)).with_context(|| scenario.place(step))?;
                scenario.captures.insert(file.clone(), capture);
            }
        }
        for name in overrides.keys() {
            let (used, path) = (scenario.located.contains_key(name), scenario.path.display());
            ensure!(used, "{path} names no file '{name}' for --file to replace");
        }
        scenario.validate()?;
        Ok(scenario)
    }

    /// The file and the line of a part of the scenario.
    pub fn place<T>(&self, part: &Spanned<T>) -> String {
        let line = text::line_at(self.text.as_bytes(), part.span().start);
        format!("{}:{line}", self.path.display())
    }

    /// Its file's name or, for an imported one, its folder's.
    pub fn name(&self) -> String {
        let folder = self.path.parent().filter(|_| self.path.ends_with("scenario.toml"));
        let name = folder.and_then(Path::file_name).or(self.path.file_stem());
        name.unwrap_or_default().to_string_lossy().into()
    }

    /// Where a file is that a step names. One that is typed at the prompt is relative to the scenario too.
    pub fn locate(&self, name: &str) -> PathBuf {
        self.located.get(name).cloned().unwrap_or_else(|| self.path.with_file_name(name))
    }

    /// Whether programs on the nodes write a type, so that the history lacks its writes.
    pub fn is_scripted(&self, name: &str) -> bool {
        let steps = || self.file.step.iter().map(Spanned::get_ref);
        let runs = |step: &Step| matches!(step, Step::Install { .. } | Step::Run { .. });
        let writes = |step: &Step| {
            matches!(step, Step::Write(_) | Step::Remove { .. } | Step::CutWhileWriting(_))
                && step.type_name() == Some(name)
        };
        let is_loaded = self.captures.values().flat_map(Capture::types).any(|of| of.name == name);
        self.file.scripted.iter().any(|scripted| scripted == name)
            || (steps().any(runs)
                && !steps().any(writes)
                && !is_loaded
                && self.file.must_break.is_none())
    }

    /// The keys that the key of an expectation stands for, with `{node}` filled in.
    pub fn keys(&self, key: &str) -> BTreeSet<String> {
        self.nodes.iter().map(|node| key.replace("{node}", &node.name)).collect()
    }

    /// Whether any node runs a program.
    pub fn runs(&self, program: Program) -> bool {
        self.nodes.iter().any(|node| node.program == program)
    }

    pub fn protects(&self) -> bool {
        self.file.step.iter().any(|step| matches!(step.get_ref(), Step::Allow { .. }))
    }

    pub fn closes(&self) -> bool {
        self.file.step.iter().any(|step| matches!(step.get_ref(), Step::Close { .. }))
    }

    /// Whether its nodes have administrators and identities.
    pub fn has_admins(&self) -> bool {
        self.protects() || self.closes()
    }

    pub fn routing(&self) -> Routing {
        self.file.routing.unwrap_or_default()
    }

    /// A node's config file. Both texts begin inside an `options` section.
    pub fn config(&self, own: &str, admins: bool) -> String {
        let admins =
            (admins && self.has_admins()).then(|| crate::keys::config(&crate::keys::ADMINS));
        let parts = [
            admins.as_deref(),
            self.file.config.as_deref(),
            Some(own).filter(|own| !own.is_empty()),
        ];
        let section = "config shared-state 'options'\n";
        let sections: String = parts.iter().flatten().map(|p| format!("{section}{p}\n")).collect();
        if sections.is_empty() { section.into() } else { sections }
    }

    pub fn type_of(&self, name: &str) -> Type {
        Type { expiring: self.file.expiring.contains_key(name), name: name.into() }
    }
}
