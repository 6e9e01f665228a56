//! Finding a scenario's mistakes before anything boots.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use shared_state::internals::config::Config;
use shared_state::internals::entry::limits::{MAX_TTL, MAX_VALUE};
use shared_state::internals::entry::{Kind, TypeId};

use super::needs::Ability;
use super::step::{Condition, Step, Write, json_of};
use super::{Node, Program, Routing, Scenario};
use crate::bundle;

/// A year of waiting, which only the simulator would get through.
const MAX_SECONDS: f64 = 365.0 * 24.0 * 3600.0;
/// The most that one step writes on a node.
const MAX_WRITTEN: usize = 64 << 20;

use crate::capture::Capture;

fn check_config(text: &str) -> Result<()> {
    let mistake = Config::parse(text).map_or_else(Some, |config| config.complaint);
    let Some(error) = mistake else { return Ok(()) };
    // Its line is one of the node's whole config. The words after these two may be a key.
    let placed = error.message.strip_prefix("line ").and_then(|rest| rest.split_once(": "));
    let line =
        placed.and_then(|(line, _)| text.lines().nth(line.parse::<usize>().ok()?.checked_sub(1)?));
    match placed.zip(line) {
        Some(((_, cause), line)) => {
            bail!("config: {}: {cause}", Vec::from_iter(line.split_whitespace().take(2)).join(" "))
        }
        None => bail!("config: {}", error.message),
    }
}

fn check_type(name: &str) -> Result<()> {
    TypeId::new(Kind::Expiring, name).map(drop).map_err(|error| anyhow!("{error}"))
}

fn check_json(json: Option<String>) -> Result<()> {
    // This is how the TOML crate hands over a date, which JSON lacks.
    let has_date = json.as_ref().is_some_and(|json| json.contains("\"$__toml_private_datetime\""));
    ensure!(!has_date, "JSON has no dates: put it in quotes");
    let parsed = json.map(|json| serde_json::from_str::<serde_json::Value>(&json));
    parsed.transpose().map(drop).context("'json' is not valid JSON")
}

impl Scenario {
    pub(super) fn validate(&self) -> Result<()> {
        let whole = || self.path.display().to_string();
        check_config(&self.config("", true)).with_context(whole)?;
        let fits = |kib: u32| (512..=4096).contains(&kib) && kib.is_multiple_of(64);
        let fits = self.file.flash_kib.is_none_or(fits);
        ensure!(fits, "{}: 'flash_kib' is a multiple of 64, from 512 to 4096", whole());
        let fits = self.file.ram_mib.is_none_or(|mib| (32..=240).contains(&mib));
        ensure!(fits, "{}: 'ram_mib' is from 32 to 240", whole());
        for (name, ttl) in &self.file.expiring {
            check_type(name).with_context(whole)?;
            ensure!((1..=MAX_TTL).contains(ttl), "{}: {name} needs a TTL of 1 s or more", whole());
        }
        self.file.scripted.iter().try_for_each(|name| check_type(name)).with_context(whole)?;
        for name in self.file.nodes.keys() {
            let node = self.topology.node(name.get_ref());
            node.and_then(|node| check_node(&self.nodes[node]))
                .with_context(|| self.place(name))?;
        }
        let mut on: Vec<bool> = self.nodes.iter().map(|node| !node.off).collect();
        let (mut backed_up, mut frozen) = (Vec::new(), Vec::new());
        for step in &self.file.step {
            self.check_step(step.get_ref())
                .and_then(|()| self.check_backups(step.get_ref(), &mut backed_up))
                .and_then(|()| self.check_frozen(step.get_ref(), &mut frozen))
                .and_then(|()| self.check_power(step.get_ref(), &mut on))
                .with_context(|| format!("{}: {}", self.place(step), step.get_ref().name()))?;
        }
        Ok(())
    }

    fn check_backups(&self, step: &Step, backed_up: &mut Vec<usize>) -> Result<()> {
        match step {
            Step::Backup(on) => backed_up.extend(self.topology.nodes(on)?),
            Step::Restore(on) => {
                if let Some(node) = self.topology.nodes(on)?.iter().find(|n| !backed_up.contains(n))
                {
                    bail!("{} has no backup: add a 'backup' step", self.nodes[*node].name);
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Follows which nodes are frozen, since those answer no command.
    fn check_frozen(&self, step: &Step, frozen: &mut Vec<usize>) -> Result<()> {
        let Some(names) = step.nodes() else { return Ok(()) };
        let nodes = self.topology.nodes(names)?;
        match step {
            Step::Freeze(_) => frozen.extend(nodes),
            _ if step.switches_off() || matches!(step, Step::Thaw(_)) => {
                frozen.retain(|node| !nodes.contains(node));
            }
            Step::Backup(_) | Step::PowerOn(_) | Step::ExpectLog { .. } => {}
            _ => {
                let named =
                    nodes.iter().find(|node| names.listed().is_some() && frozen.contains(node));
                if let Some(node) = named {
                    bail!("{} is frozen at this point: add a 'thaw' step", self.nodes[*node].name);
                }
            }
        }
        Ok(())
    }

    /// Follows which nodes are on, since a step cannot use a node by name while it is off.
    fn check_power(&self, step: &Step, on: &mut [bool]) -> Result<()> {
        let names = step.nodes().filter(|_| !matches!(step, Step::ExpectLog { .. }));
        let Some(names) = names else { return Ok(()) };
        for node in self.topology.nodes(names)? {
            let name = &self.nodes[node].name;
            match step {
                Step::PowerOn(_) => on[node] = true,
                _ if step.switches_off() => on[node] = false,
                Step::Backup(_) => {}
                _ if !on[node] && names.listed().is_some() => {
                    bail!("{name} is off at this point: add a 'power_on' step")
                }
                Step::CutWhileWriting(_) => on[node] = false,
                _ => {}
            }
        }
        let switches = step.switches_off()
            || matches!(step, Step::PowerOn(_) | Step::Backup(_) | Step::CutWhileWriting(_));
        ensure!(switches || on.contains(&true), "every node is off at this point");
        Ok(())
    }

    pub fn check_step(&self, step: &Step) -> Result<()> {
        let links = step.links().map(|names| self.topology.links(names)).transpose()?;
        step.type_name().map(check_type).transpose()?;
        let sane = |seconds| (0.0..=MAX_SECONDS).contains(&seconds);
        ensure!(step.seconds().is_none_or(sane), "use 0 to {MAX_SECONDS} seconds");
        match step {
            Step::Write(write) => self.check_write(write)?,
            Step::ExpectValue(expected) => {
                let both = expected.value.is_some() && expected.json.is_some();
                let json = json_of(&expected.value, &expected.json);
                ensure!(!both && json.is_some(), "give either 'value' or 'json'");
                check_json(json)?;
            }
            Step::Partition(side) => {
                side.iter().try_for_each(|name| self.topology.node(name).map(drop))?;
            }
            Step::Loss { percent, from, .. } => {
                ensure!(*percent <= 100, "'percent' goes up to 100");
                if let Some(name) = from {
                    let node = self.topology.node(name)?;
                    let on = |link: &usize| self.topology.links[*link].nodes.contains(&node);
                    ensure!(links.iter().flatten().any(on), "{name} is not on that link");
                }
            }
            Step::CutWhileWriting(stream) => {
                ensure!(!self.type_of(&stream.r#type).expiring, "use a multiwriter type");
                ensure!(stream.keys > 0, "'keys' starts at 1");
                ensure!((16..=65_536).contains(&stream.bytes), "'bytes' is 16 to 65536");
                ensure!(stream.times != Some(0), "'times' starts at 1");
            }
            Step::Clone { from, on } => {
                let source = self.topology.node(from)?;
                ensure!(
                    !self.topology.nodes(on)?.contains(&source),
                    "{from} cannot be its own clone"
                );
                ensure!(
                    self.nodes[source].program == Program::Native,
                    "{from} runs upstream's program"
                );
            }
            Step::Damage(damage) => {
                ensure!(damage.flip.is_some() || damage.cut.is_some(), "give 'flip' or 'cut'");
            }
            Step::Remove { key, count: Some(count), .. } => {
                ensure!((1..=1 << 20).contains(count), "'count' is 1 to 1048576");
                ensure!(key.contains("{n}"), "with a 'count', put {{n}} in the key");
            }
            Step::ExpectEntries { r#type, count: 0, or_more, .. } => {
                ensure!(!or_more, "every type has 0 or more entries: give a higher 'count'");
                self.check_is_written(r#type)?;
            }
            Step::ExpectQuiet(seconds) => ensure!(*seconds > 0.0, "give it some seconds to watch"),
            Step::ExpectLog { contains, .. }
            | Step::ExpectOutput { contains: Some(contains), .. }
                if contains.is_empty() =>
            {
                bail!("every text contains '': give 'contains' some text")
            }
            Step::Purge { r#type, .. }
            | Step::Clear { r#type, .. }
            | Step::ExpectConflicts { r#type, .. } => {
                ensure!(!self.type_of(r#type).expiring, "use a multiwriter type");
                if let Step::ExpectConflicts { count: 0, .. } = step {
                    self.check_is_written(r#type)?;
                }
            }
            Step::Forget { node, .. } => drop(self.topology.node(node)?),
            Step::Open { .. } | Step::Admit { .. } if !self.closes() => {
                bail!("it needs a 'close' step")
            }
            Step::Allow { nodes, .. } | Step::Admit { nodes, .. } => {
                drop(self.topology.nodes(nodes)?)
            }
            Step::Lie(_) if !self.protects() => bail!("it needs an 'allow' step"),
            Step::Revoke { .. } | Step::Steal(_) if !self.has_admins() => {
                bail!("it needs an 'allow' step or a 'close' step")
            }
            Step::Revoke { node, .. } => drop(self.topology.node(node)?),
            Step::Lie(lie) => {
                lie.json.as_deref().map(serde_json::from_str::<serde_json::Value>).transpose()?;
            }
            Step::Confirm { wait, .. } => ensure!((1..=3600).contains(wait), "'wait' is 1 to 3600"),
            Step::Hooks { failing, .. } => ensure!(*failing <= 100, "'failing' goes up to 100"),
            Step::Mtu { bytes, .. } => {
                ensure!(*bytes == 0 || *bytes >= 576, "'bytes' starts at 576")
            }
            Step::Clock { year, .. } => {
                ensure!((1970..=2200).contains(year), "'year' is 1970 to 2200");
            }
            Step::Drift { ppm, .. } => {
                ensure!((-500..=500).contains(ppm), "'ppm' is -500 to 500");
            }
            Step::Configure { config, .. } => check_config(&self.config(config, true))?,
            Step::Install { from, to, .. } => {
                drop(bundle::read(&self.locate(from), to.as_deref())?)
            }
            Step::Upgrade { binary: Some(name), .. } => check_binary(&self.locate(name))?,
            Step::ExpectTraffic { at_most, percent_of_loaded, .. } => {
                let one = at_most.is_some() != percent_of_loaded.is_some();
                ensure!(one, "give either 'at_most' or 'percent_of_loaded'");
            }
            Step::ExpectOutput { contains, equals, .. } => {
                ensure!(
                    contains.is_some() != equals.is_some(),
                    "give either 'contains' or 'equals'"
                );
            }
            Step::ExpectGone { r#type, key, .. } => {
                ensure!(!key.contains("{n}"), "for numbered keys, use 'expect_entries'");
                self.check_is_written(r#type)?;
            }
            Step::ExpectRoutes { .. } => {
                ensure!(self.routing() != Routing::None, "the scenario has no routing");
            }
            _ => {}
        }
        Ok(())
    }

    /// A type that nothing writes has no entries and no conflicts, whatever the nodes do.
    fn check_is_written(&self, r#type: &String) -> Result<()> {
        let writes = |step: &Step| {
            matches!(step, Step::Write(_) | Step::CutWhileWriting(_) | Step::Lie(_))
                && step.type_name() == Some(r#type)
        };
        let is_loaded =
            self.captures.values().flat_map(Capture::types).any(|of| of.name == *r#type);
        let is_declared =
            self.file.expiring.contains_key(r#type) || self.file.scripted.contains(r#type);
        let is_written = self.file.step.iter().any(|step| writes(step.get_ref()));
        ensure!(
            is_written || is_loaded || is_declared,
            "no step writes {type}: check its spelling, or list it under 'scripted'"
        );
        Ok(())
    }

    fn check_write(&self, write: &Write) -> Result<()> {
        let given = [write.value.is_some(), write.json.is_some(), write.bytes.is_some()];
        let one = given.iter().filter(|given| **given).count() == 1;
        ensure!(one, "give one of 'value', 'json' and 'bytes'");
        let json = json_of(&write.value, &write.json);
        let size = write.bytes.or(json.as_ref().map(String::len)).unwrap_or_default();
        check_json(json.map(|json| json.replace("{n}", "1").replace("{node}", "1")))?;
        let count = write.count.unwrap_or(1);
        ensure!(count > 0, "'count' starts at 1");
        ensure!(count == 1 || write.key.contains("{n}"), "with a 'count', put {{n}} in the key");
        ensure!(size <= 2 * MAX_VALUE, "the value is far past the limit of 256 KiB");
        let total = count.saturating_mul(size + write.key.len() + 64);
        ensure!(total <= MAX_WRITTEN, "one step writes at most 64 MiB on a node");
        let expiring = self.type_of(&write.r#type).expiring;
        ensure!(expiring || write.ttl.is_none(), "for a 'ttl', list the type under 'expiring'");
        let can_set = !expiring && write.count.is_none();
        ensure!(can_set || write.set.is_none(), "'set' is for one key of a multiwriter type");
        let is_object = json_of(&write.value, &write.json)
            .is_some_and(|json| json.trim_start().starts_with('{'));
        ensure!(
            !write.merge || (can_set && is_object && write.set.is_none()),
            "'merge' takes an object for one key of a multiwriter type, and no 'set'"
        );
        let reads = write.set.is_some_and(|condition| condition != Condition::Always);
        ensure!(reads || write.after.is_none(), "'after' needs a 'set' with a condition");
        ensure!(write.ttl.is_none_or(|ttl| (1..=MAX_TTL).contains(&ttl)), "'ttl' starts at 1");
        Ok(())
    }

    /// Refuses the scenario at the first step that a backend cannot do on one of its nodes.
    pub fn require(&self, backend: &str, can: impl Fn(&Node, Ability) -> bool) -> Result<()> {
        for step in &self.file.step {
            let Some(ability) = step.get_ref().needs() else { continue };
            let links = step.get_ref().links().map(|names| self.topology.links(names));
            let nodes = match (step.get_ref().nodes(), links.transpose()?) {
                (Some(names), _) => self.topology.nodes(names)?,
                (_, Some(links)) => {
                    links.iter().flat_map(|link| self.topology.links[*link].nodes.clone()).collect()
                }
                _ => (0..self.nodes.len()).collect(),
            };
            if let Some(node) = nodes.iter().find(|node| !can(&self.nodes[**node], ability)) {
                bail!(
                    "{}: the {backend} backend cannot do the step '{}' on {}",
                    self.place(step),
                    step.get_ref().name(),
                    self.nodes[*node].name
                );
            }
        }
        Ok(())
    }
}

fn check_binary(binary: &Path) -> Result<()> {
    ensure!(binary.is_file(), "{} does not exist: name it with --file", binary.display());
    Ok(())
}

fn check_node(node: &Node) -> Result<()> {
    let hostname = &node.hostname;
    let fits = (1..=64).contains(&hostname.len()) && !hostname.contains(char::is_control);
    ensure!(fits, "a hostname has 1 to 64 bytes, and no control characters");
    node.binary.as_deref().map(check_binary).transpose()?;
    check_config(&node.config)
}
