//! `status` and `report`.

use super::{conflicts, peers};
use crate::codec::json;
use crate::codec::json::Object;
use crate::control::{Format, Response, Status};
use crate::entry::{Kind, TypeId};
use crate::error::{Error, OneLine, exit};
use crate::node::columns::{Cell, Columns};
use crate::node::{Node, problems, roster};
use crate::state::{Shape, Table};
use crate::sync::Peer;
use crate::time::Instant;
use crate::trust::membership::fingerprint;

/// `lacks` has the types of which this node lacks entries that the asking node holds, if another node asks.
pub fn status(
    node: &mut Node,
    format: Format,
    lacks: Option<&[(&TypeId, u64)]>,
    now: Instant,
) -> Response {
    let problems = problems::current(node, now);
    let text = match format {
        Format::Json => as_json(node, &problems, lacks, now),
        Format::Text => as_text(node, &problems, lacks.unwrap_or_default(), now),
    };
    let mut response = Response::from(Ok(text));
    if !problems.is_empty() {
        response.status = Status::Failed(Error::new(exit::FAILURE, ""));
    }
    response
}

/// Everything that a maintainer needs to replay this node, without its keys.
pub fn report(node: &mut Node, now: Instant) -> String {
    let problems = problems::current(node, now);
    let mut file = Object::with_capacity(node.state.tables.bytes() + 64 * 1024);
    file.text("format", "shared-state-report")
        .raw("version", &1)
        .raw("status", &as_json(node, &problems, None, now))
        .text("config", &node.settings.config.without_keys())
        .raw("peers", &peers::list(node, now).json());
    for (kind, shape) in [(Kind::Multiwriter, Shape::Lua), (Kind::Expiring, Shape::Dump)] {
        file.open(kind.as_str());
        for table in node.state.tables.visible().filter(|table| table.id().kind() == kind) {
            shape.append(file.member(table.id().name()), Some(table), now);
        }
        file.close();
    }
    file.end()
}

/// The number of near peers that are in step, and the number of all near peers.
pub fn agreement(peers: &[Peer]) -> (usize, usize) {
    let near = || peers.iter().filter(|peer| peer.near);
    (near().filter(|peer| peer.agrees()).count(), near().count())
}

pub fn flash_used(node: &Node) -> u64 {
    node.state.tables.visible().map(|table| node.store.flash_bytes(table.id())).sum()
}

/// The totals since the daemon started, by their names.
pub fn counters(node: &Node) -> [(&'static str, u64); 8] {
    let counters = node.protocol.counters();
    [
        ("beacons_sent", counters.beacons),
        ("sessions", counters.sessions),
        ("failed_sessions", counters.failed_sessions),
        ("received_bytes", counters.bytes_received),
        ("sent_bytes", counters.bytes_sent),
        ("entries_taken", counters.taken),
        ("entries_rejected", counters.rejected),
        ("entries_refused", node.state.trust.verifier.refusals()),
    ]
}

fn types(node: &Node, now: Instant) -> Columns {
    let row = |table: &Table| {
        vec![
            Cell::text(table.id().name()),
            Cell::text(table.id().kind().as_str()),
            Cell::Number(table.value_count() as u64),
            Cell::Number(table.bytes() as u64),
            Cell::Number(node.store.flash_bytes(table.id())),
            Cell::since(table.changed, now),
            Cell::Text(hex::encode(&table.digest().to_be_bytes()[..4])),
        ]
    };
    Columns {
        names: &["name", "kind", "entries", "ram_bytes", "flash_bytes", "last_change", "digest"],
        rows: node.state.tables.visible().map(row).collect(),
    }
}

fn as_json(
    node: &mut Node,
    problems: &[String],
    lacks: Option<&[(&TypeId, u64)]>,
    now: Instant,
) -> String {
    let (in_step, near) = agreement(node.protocol.peers());
    let mut totals = Object::default();
    for (name, count) in counters(node) {
        totals.raw(name, &count);
    }
    let (mut status, trust) = (Object::default(), &node.state.trust);
    status
        .text("hostname", &node.state.author.hostname)
        .text("version", roster::VERSION)
        .raw("daemon", &node.is_daemon)
        .raw("keyed", &node.settings.options().has_key())
        .raw("closed", &trust.membership.is_closed())
        .raw("fingerprint", &Cell::text(fingerprint(trust.own_key())).json())
        .raw(
            "in_step",
            &(node.is_daemon && near > 0 && in_step == near && !problems::is_short_of_room(node)),
        )
        .raw("peers", &near)
        .raw("peers_in_step", &in_step)
        .raw("ram_bytes", &node.state.tables.bytes())
        .raw("ram_limit", &node.state.room.limits.bytes)
        .raw("flash_bytes", &flash_used(node))
        .raw("flash_free", &node.store.flash_free().unwrap_or(0))
        .raw("types", &types(node, now).json())
        .raw("counters", &totals.end())
        .raw("problems", &json::strings(problems))
        .raw("conflicts", &conflicts::count(&node.state.tables))
        .raw("notices", &json::strings(&node.log.remarks()));
    if let Some(lacks) = lacks {
        let row = |(id, count): &(&TypeId, u64)| {
            vec![Cell::text(id.name()), Cell::text(id.kind().as_str()), Cell::Number(*count)]
        };
        let table =
            Columns { names: &["name", "kind", "entries"], rows: lacks.iter().map(row).collect() };
        status.raw("lacks", &table.json());
    }
    status.end()
}

fn as_text(node: &mut Node, problems: &[String], lacks: &[(&TypeId, u64)], now: Instant) -> String {
    let flash_free = node.store.flash_free().unwrap_or(0);
    let mut text = format!(
        "Node   {}, {}\nKey    {}\n{}RAM    {} of {} KiB\nFlash  {} KiB used, {} KiB free\n\n{}",
        OneLine(&node.state.author.hostname),
        describe_agreement(node),
        if node.settings.options().has_key() { "set" } else { "none" },
        describe_membership(node),
        node.state.tables.bytes().div_ceil(1024),
        node.state.room.limits.bytes / 1024,
        flash_used(node).div_ceil(1024),
        flash_free / 1024,
        types(node, now).plain("No types yet.")
    );
    if let count @ 1.. = conflicts::count(&node.state.tables) {
        text += &format!("\nConflicts: {count}; 'shared-state conflicts' lists them");
    }
    for (id, count) in lacks {
        text += &format!("\nLacks: {count} of the asking node's entries of {id}");
    }
    for remark in node.log.remarks() {
        text += &format!("\nNotice: {}", OneLine(&remark));
    }
    for problem in problems {
        text += &format!("\nProblem: {}", OneLine(problem));
    }
    text
}

/// A line for a node that has an identity.
fn describe_membership(node: &Node) -> String {
    let trust = &node.state.trust;
    let mesh = if trust.membership.is_closed() { "closed" } else { "open" };
    match fingerprint(trust.own_key()) {
        "" => String::new(),
        own => format!("Mesh   {mesh}; this node's fingerprint is {own}\n"),
    }
}

fn describe_agreement(node: &Node) -> String {
    match agreement(node.protocol.peers()) {
        _ if !node.is_daemon => "not running".into(),
        _ if problems::is_short_of_room(node) => {
            "OUT OF STEP: it has no room for all entries".into()
        }
        (_, 0) => "no native peers".into(),
        (in_step, near) => {
            let mut text = format!("in step with {in_step} of {near} peers");
            let mut separator = "; OUT OF STEP with";
            for peer in node.protocol.peers().iter().filter(|peer| peer.near && !peer.agrees()) {
                text += &format!("{separator} {}", OneLine(&peer.label()));
                separator = ",";
            }
            text
        }
    }
}
