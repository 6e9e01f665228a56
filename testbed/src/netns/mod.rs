//! The backend of real programs: each node has namespaces of its own, and a [`Machine`] in them.

mod config;
pub mod dialect;
pub mod host;
pub mod isolation;
pub mod machine;
pub mod namespace;
pub mod procd;
mod recorder;
pub mod root;
pub mod store_files;
pub mod tree;
mod upstream;
pub mod wiring;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use host::Host;
use machine::{Machine, Site};
use namespace::Namespace;
use recorder::Recorder;
use wiring::Port;

use crate::backend::{Adjustment, Backend, Conditions, Files, Line, Output};
use crate::bundle::Item;
use crate::capture::Capture;
use crate::data::{Ack, Batch, Millis, Type, View};
use crate::openwrt::System;
use crate::qemu::{Firmwares, Guest};
use crate::scenario::needs::Ability;
use crate::scenario::{Program, Scenario};
use crate::threads::{join, side_by_side};

/// What the nodes run.
pub struct Programs {
    pub binary: PathBuf,
    /// What guests boot.
    pub firmware: Firmwares,
    /// The tree of upstream's programs.
    pub upstream: Option<PathBuf>,
    /// The user's own system. Guests run it or, if there are none, all nodes do.
    pub system: Option<Arc<System>>,
}

impl Programs {
    /// The system that the nodes boot in their namespaces.
    fn in_namespaces(&self) -> Option<&Arc<System>> {
        self.system.as_ref().filter(|_| self.firmware.is_empty())
    }
}

pub struct Mesh {
    began: Instant,
    /// How long the last reading took. Watching a large mesh must leave it time to work.
    reading: Duration,
    sites: Vec<Site>,
    pub machines: Vec<Box<dyn Machine>>,
    on: Vec<bool>,
    /// For each link, for each of its nodes.
    ports: Vec<Vec<(Port, Conditions)>>,
    /// Bytes sent through ports that have since been unplugged.
    unplugged_bytes: Vec<u64>,
    recorder: Option<Recorder>,
}

/// Refuses what this backend cannot do, before anything boots.
pub fn accept(scenario: &Scenario, has_root: bool) -> Result<()> {
    let path = scenario.path.display();
    ensure!(!scenario.routing().has_batman(), "{path}: batman-adv needs --backend qemu");
    ensure!(!scenario.file.libremesh, "{path}: 'libremesh' needs --backend qemu");
    if has_root {
        return procd::accept(scenario);
    }
    let abilities = [Ability::Shell, Ability::Routes, Ability::Unplug, Ability::Mtu];
    let natives = [Ability::Store, Ability::Confirm, Ability::Upgrade];
    scenario.require("netns", |node, ability| {
        abilities.contains(&ability)
            || (natives.contains(&ability) && node.program == Program::Native)
    })
}

fn machine(site: Site, scenario: &Scenario, programs: &Programs) -> Result<Box<dyn Machine>> {
    if let Some(firmware) = programs.firmware.of(site.index) {
        return Ok(Box::new(Guest::new(site, firmware, programs.system.clone())?));
    }
    if let Some(system) = programs.in_namespaces() {
        return Ok(Box::new(procd::Router::new(site, system)?));
    }
    let mixed = (scenario.runs(Program::Cpp) || scenario.runs(Program::Lua)) && !site.node.apart;
    if let Some(tree) = programs.upstream.as_ref().filter(|_| mixed && site.node.emulator.is_none())
    {
        return Ok(Box::new(upstream::Router::new(site, scenario, tree, &programs.binary)?));
    }
    Ok(Box::new(Host::new(site, &programs.binary)?))
}

impl Mesh {
    /// Builds the namespaces and the links, with every node off. Logs go below `folder`.
    pub fn new(scenario: &Scenario, programs: &Programs, folder: &Path) -> Result<Self> {
        let topology = &scenario.topology;
        wiring::make_bridges(topology.links.len())?;
        let (mut sites, mut machines) = (Vec::new(), Vec::new());
        for (index, node) in scenario.nodes.iter().enumerate() {
            let port = |(number, link): (usize, usize)| Port {
                link,
                node: index,
                interface: match topology.links[link].cloud {
                    _ if programs.in_namespaces().is_some() => format!("eth{number}"),
                    true => "br-lan".into(),
                    false => format!("mesh{number}"),
                },
                is_cloud: topology.links[link].cloud,
                others: topology.links[link]
                    .nodes
                    .iter()
                    .copied()
                    .filter(|n| *n != index)
                    .collect(),
            };
            let site = Site {
                index,
                node: node.clone(),
                namespace: Arc::new(Namespace::new(&node.hostname)?),
                ports: topology.ports(index).into_iter().enumerate().map(port).collect(),
                routing: scenario.routing(),
                has_cloud: topology.links.iter().any(|link| link.cloud),
                folder: folder.join("nodes").join(&node.name),
            };
            fs::create_dir_all(&site.folder)?;
            site.ports.iter().try_for_each(|port| port.plug(&site.namespace))?;
            machines.push(
                machine(site.clone(), scenario, programs).with_context(|| node.name.clone())?,
            );
            sites.push(site);
        }
        let ends = |(index, link): (usize, &crate::scenario::topology::Link)| {
            let ports = link.nodes.iter().flat_map(|node| &sites[*node].ports);
            let ports = ports.filter(|port| port.link == index);
            ports.map(|port| (port.clone(), Conditions::default())).collect()
        };
        Ok(Self {
            began: Instant::now(),
            reading: Duration::ZERO,
            ports: topology.links.iter().enumerate().map(ends).collect(),
            unplugged_bytes: vec![0; topology.links.len()],
            on: vec![false; sites.len()],
            recorder: None,
            sites,
            machines,
        })
    }

    /// Begins to note when each line is logged and, into `captures`, what is sent on each link.
    pub fn record(&mut self, captures: Vec<PathBuf>) -> Result<()> {
        self.recorder = Some(Recorder::start(&self.sites, captures, self.began)?);
        Ok(())
    }

    /// Switches a node's interfaces. They go down before its processes die, which must not get to
    /// close their connections.
    fn switch(&mut self, node: usize, on: bool) -> Result<()> {
        self.on[node] = on;
        let plugged = self.ports.iter().flatten().filter(|(p, c)| p.node == node && !c.unplugged);
        let names: Vec<String> = plugged.map(|(port, _)| port.interface.clone()).collect();
        self.sites[node].namespace.enter(|| wiring::set_up(&names, on))
    }

    pub fn site(&self, node: usize) -> &Site {
        &self.sites[node]
    }

    /// Brings a node's interfaces up, and starts nothing.
    pub fn plug_in(&mut self, node: usize) -> Result<&Site> {
        self.switch(node, true).map(|()| &self.sites[node])
    }

    /// See [`wiring::flows`].
    pub fn count_flows(&self) -> Result<()> {
        wiring::count_flows(self.ports.iter().flatten().map(|(port, _)| port))
    }

    pub fn processes(&self, node: usize) -> Result<Vec<nix::unistd::Pid>> {
        self.sites[node].namespace.processes()
    }

    fn on_node<T>(&self, node: usize, result: Result<T>) -> Result<T> {
        result.with_context(|| self.sites[node].node.name.clone())
    }

    fn set_port(&mut self, port: &Port, mut old: Conditions, new: Conditions) -> Result<()> {
        let site = &self.sites[port.node];
        if new.unplugged && !old.unplugged {
            self.unplugged_bytes[port.link] += wiring::sent()?[&(port.link, port.node)][0];
            port.unplug()?;
        } else if old.unplugged && !new.unplugged {
            port.plug(&site.namespace)?;
            let (names, on) = (std::slice::from_ref(&port.interface), self.on[port.node]);
            site.namespace.enter(|| wiring::set_up(names, on))?;
            old = Conditions {
                delay_ms: old.delay_ms,
                jitter_ms: old.jitter_ms,
                ..Default::default()
            };
        }
        if (old.delay_ms, old.jitter_ms) != (new.delay_ms, new.jitter_ms) {
            self.machines[port.node].set_delay(port, &new)?;
        }
        if new.unplugged {
            return Ok(());
        }
        if old.cut != new.cut {
            port.set_cut(new.cut)?;
        }
        if (old.loss, old.multicast_loss, old.mtu) != (new.loss, new.multicast_loss, new.mtu) {
            port.set_loss(&new)?;
        }
        if old.kbit != new.kbit { port.set_rate(new.kbit) } else { Ok(()) }
    }
}

impl Drop for Mesh {
    fn drop(&mut self) {
        // Whatever this misses ends with the testbed.
        self.machines.iter().for_each(|machine| _ = machine.cut_power());
        let _ = wiring::remove_all();
    }
}

impl Backend for Mesh {
    fn now(&self) -> Millis {
        self.began.elapsed().as_millis() as Millis
    }

    fn wait(&mut self, until: Millis) -> Result<Vec<usize>> {
        let left = Duration::from_millis((until - self.now()).max(0) as u64);
        thread::sleep((self.reading * 3).max(Duration::from_millis(10)).min(left));
        isolation::check_interrupt()?;
        Ok((0..self.machines.len()).collect())
    }

    fn power_on(&mut self, nodes: &[usize]) -> Result<()> {
        nodes.iter().try_for_each(|node| self.switch(*node, true))?;
        let chosen = self.machines.iter_mut().zip(&self.sites);
        let chosen = chosen.filter(|(_, site)| nodes.contains(&site.index)).collect();
        side_by_side(chosen, |(machine, site)| {
            machine.power_on().with_context(|| format!("{} did not start", site.node.name))
        })
        .map(drop)
    }

    fn power_off(&mut self, nodes: &[usize]) -> Result<()> {
        nodes.iter().try_for_each(|node| self.switch(*node, false))?;
        nodes.iter().try_for_each(|node| self.on_node(*node, self.machines[*node].cut_power()))
    }

    fn wipe(&mut self, node: usize) -> Result<()> {
        let wiped = self.machines[node].wipe();
        self.on_node(node, wiped)
    }

    fn store(&mut self, node: usize) -> Result<Files> {
        let mut files = Files::new();
        // A running daemon may be in the middle of a compaction.
        let settled = crate::waiting::wait_for("the store to stand still", 60, || {
            let mut latest = self.machines[node].store()?;
            latest.sort();
            let drafts = latest.iter().any(|(name, _)| name.ends_with(".tmp"));
            let is_same = std::mem::replace(&mut files, latest) == files;
            Ok(!self.on[node] || (is_same && !drafts))
        });
        self.on_node(node, settled.map(|()| files))
    }

    fn replace_store(&mut self, node: usize, files: &Files) -> Result<()> {
        let replaced = self.machines[node].replace_store(files);
        self.on_node(node, replaced)
    }

    fn adjust(&mut self, node: usize, adjustment: Adjustment<'_>) -> Result<()> {
        let adjusted = self.machines[node].adjust(adjustment);
        self.on_node(node, adjusted)
    }

    fn put(&mut self, node: usize, items: &[Item]) -> Result<()> {
        self.on_node(node, self.machines[node].put(items))
    }

    fn keep_files(&mut self, node: usize, to: &Path) -> Result<()> {
        self.on_node(node, self.machines[node].keep_files(to))
    }

    fn set_link(&mut self, link: usize, conditions: &[Conditions]) -> Result<()> {
        for (end, new) in conditions.iter().enumerate() {
            let (port, old) = self.ports[link][end].clone();
            self.set_port(&port, old, *new)?;
            self.ports[link][end].1 = *new;
        }
        Ok(())
    }

    fn write(&mut self, node: usize, batch: &Batch) -> Result<Ack> {
        self.on_node(node, self.machines[node].write(batch))
    }

    fn confirm(&mut self, node: usize, of: &Type, seconds: u32) -> Result<Option<Ack>> {
        let wait = format!("--wait={seconds}");
        let ran =
            self.machines[node].run(&[machine::program(of), "insert", &wait, "--", &of.name], "{}");
        self.on_node(node, ran.map(|output| Some(output.ack())))
    }

    fn write_until_cut(
        &mut self,
        nodes: &[usize],
        next: &(dyn Fn(usize, usize) -> Batch + Sync),
        moment: f64,
    ) -> Result<Vec<Vec<Ack>>> {
        let machines = &self.machines;
        let flags = || machines.iter().map(|_| AtomicBool::new(false)).collect::<Vec<_>>();
        let (cut, writing) = (flags(), flags());
        let stream = |node: usize| {
            let mut answers = Vec::new();
            while !cut[node].load(Ordering::SeqCst) {
                let answer = machines[node].write(&next(node, answers.len()));
                // A command whose daemon dies reports that, which a real one would not live to do.
                answers.push(match answer {
                    Ok(Ack::Done) => Ack::Done,
                    _ if cut[node].load(Ordering::SeqCst) => Ack::Unknown,
                    answer => answer?,
                });
                writing[node].store(true, Ordering::SeqCst);
            }
            Ok(answers)
        };
        let answers = thread::scope(|scope| {
            let threads: Vec<_> = nodes.iter().map(|node| scope.spawn(|| stream(*node))).collect();
            let begun = crate::waiting::wait_for("the first writes", 120, || {
                let under_way = |(node, thread): (&usize, &thread::ScopedJoinHandle<'_, _>)| {
                    writing[*node].load(Ordering::SeqCst) || thread.is_finished()
                };
                Ok(nodes.iter().zip(&threads).all(under_way))
            });
            side_by_side(nodes.to_vec(), |node| {
                let awaited = if begun.is_ok() { machines[node].await_cut(moment) } else { Ok(()) };
                cut[node].store(true, Ordering::SeqCst);
                self.on_node(node, machines[node].cut_power().and(awaited))
            })?;
            begun?;
            threads.into_iter().map(join).collect()
        });
        self.power_off(nodes)?;
        answers
    }

    fn load(&mut self, node: usize, capture: &Capture) -> Result<()> {
        self.on_node(node, self.machines[node].load(capture))
    }

    fn read(&mut self, nodes: &[usize], types: &[Type]) -> Result<Vec<Vec<View>>> {
        isolation::check_interrupt()?;
        let began = Instant::now();
        let views = side_by_side(nodes.to_vec(), |node| {
            self.on_node(node, types.iter().map(|of| self.machines[node].read(of)).collect())
        });
        self.reading = began.elapsed().min(Duration::from_millis(300));
        views
    }

    fn shell(&mut self, node: usize, script: &str) -> Result<Output> {
        self.on_node(node, self.machines[node].run_script(script))
    }

    fn open_shell(&mut self, node: usize) -> Result<()> {
        self.machines[node].open_shell()
    }

    fn routes(&mut self, node: usize) -> Result<usize> {
        self.on_node(node, self.machines[node].routes())
    }

    fn traffic(&mut self) -> Result<Vec<u64>> {
        let mut traffic = self.unplugged_bytes.clone();
        wiring::sent()?.into_iter().for_each(|((link, _), [bytes, _])| traffic[link] += bytes);
        Ok(traffic)
    }

    fn flash_mark(&mut self, node: usize) -> Result<String> {
        let script =
            r#"find "$SHARED_STATE_ROOT/etc/shared-state" -exec stat -c '%n %i %s %y' {} +"#;
        self.shell(node, script)?.success()
    }

    fn log(&mut self, node: usize) -> Result<String> {
        self.on_node(node, self.machines[node].log())
    }

    fn lines(&mut self) -> Result<Vec<Line>> {
        self.recorder.take().map_or(Ok(Vec::new()), Recorder::finish)
    }
}
