//! Serf and alfred, in the place of a node's shared-state. Each is given the work in the form that
//! costs it least.

use std::process::Command;

use anyhow::{Result, ensure};

use super::probe::Probe;
use crate::data::Batch;
use crate::netns::host::start;
use crate::netns::root::ROOTS;
use crate::waiting::wait_for;

/// Serf's events stop at 512 bytes unless it is told otherwise.
const SERF_CONFIG: &str = r#"{"user_event_size_limit": 1024}"#;
/// alfred leaves the types from this number on to users.
const FIRST_TYPE: usize = 64;

/// Runs a command on a node that has no daemon of its own.
fn run(probe: &Probe, node: usize, arguments: &[&str], input: &str) -> Result<String> {
    let namespace = &probe.mesh.site(node).namespace;
    namespace.run(Command::new(arguments[0]).args(&arguments[1..]), input)?.success()
}

fn launch(probe: &mut Probe, node: usize, arguments: &[&str]) -> Result<()> {
    let site = probe.mesh.plug_in(node)?;
    // It ends with the node's namespace.
    start(site, arguments[0], Command::new(arguments[0]).args(&arguments[1..])).map(drop)
}

fn file(probe: &Probe, node: usize, name: &str) -> String {
    format!("{ROOTS}/{}/{name}", probe.scenario.nodes[node].name)
}

pub fn are_installed() -> bool {
    let starts = |(program, flag)| Command::new(program).arg(flag).output().is_ok();
    [("serf", "version"), ("alfred", "-v")].into_iter().all(starts)
}

/// Serf holds no state: it passes events on, once, to the members that are there.
pub mod serf {
    use super::*;

    fn address(node: usize) -> String {
        format!("fd01::{:x}", node + 1)
    }

    pub fn start(probe: &mut Probe, nodes: &[usize]) -> Result<()> {
        let first = format!("-retry-join=[{}]:7946", address(nodes[0]));
        for node in nodes.iter().copied() {
            probe.mesh.plug_in(node)?;
            let (own, config) = (address(node), file(probe, node, "serf.json"));
            run(
                probe,
                node,
                &["ip", "address", "add", &format!("{own}/64"), "dev", "br-lan", "nodad"],
                "",
            )?;
            std::fs::write(&config, SERF_CONFIG)?;
            let [bind, config] = [format!("-bind=[{own}]:7946"), format!("-config-file={config}")];
            launch(probe, node, &["serf", "agent", &bind, &config, &first, "-retry-interval=2s"])?;
        }
        nodes.iter().try_for_each(|node| {
            wait_for("Serf's agents to meet", 300, || {
                let members = run(probe, *node, &["serf", "members", "-status=alive"], "");
                Ok(members.is_ok_and(|members| members.lines().count() == nodes.len()))
            })
        })
    }

    /// Sends the entries that have changed as one event.
    pub fn publish(probe: &Probe, node: usize, changed: &Batch) -> Result<()> {
        let event = ["serf", "event", "-coalesce=false", &changed.of.name, &changed.input().1];
        run(probe, node, &event, "").map(drop)
    }

    /// The events that have reached a node.
    pub fn received(probe: &Probe, node: usize) -> Result<usize> {
        let log = std::fs::read_to_string(probe.mesh.site(node).log_path("serf"))?;
        Ok(log.matches("Received event: user-event").count())
    }
}

/// alfred keeps one block for each node and type on a primary, which the others ask.
pub mod alfred {
    use super::*;

    fn client(
        probe: &Probe,
        node: usize,
        verb: &str,
        number: usize,
        input: &str,
    ) -> Result<String> {
        let (socket, number) = (file(probe, node, "alfred"), (FIRST_TYPE + number).to_string());
        run(probe, node, &["alfred", "-u", &socket, verb, &number], input)
    }

    pub fn start(probe: &mut Probe, nodes: &[usize]) -> Result<()> {
        for node in nodes.iter().copied() {
            let socket = file(probe, node, "alfred");
            let mut daemon = vec!["alfred", "-f", "-i", "br-lan", "-b", "none", "-u", &socket];
            daemon.extend((node == nodes[0]).then_some("-m"));
            launch(probe, node, &daemon)?;
            wait_for("alfred to start", 60, || Ok(std::fs::exists(&socket)?))?;
        }
        Ok(())
    }

    pub fn publish(probe: &Probe, node: usize, number: usize, batch: &Batch) -> Result<()> {
        client(probe, node, "-s", number, &batch.input().1).map(drop)
    }

    /// Asks for a type, and fails unless so many nodes' blocks come.
    pub fn fetch(probe: &Probe, node: usize, number: usize, blocks: usize) -> Result<()> {
        let found = client(probe, node, "-r", number, "")?.lines().count();
        ensure!(found == blocks, "alfred has {found} of {blocks} blocks");
        Ok(())
    }
}
