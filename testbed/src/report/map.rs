//! The topology as a picture, as it stood at the end: dead nodes, cut links, and the parts that these
//! leave. Each link is as thick as its traffic.

use maud::{Markup, html};

use crate::backend::Conditions;
use crate::run::Record;
use crate::scenario::topology::Topology;
use crate::text::{counted, listed};

const SIZE: [f64; 2] = [960.0, 620.0];
const MARGIN: f64 = 50.0;
/// The classes of the first parts of a split mesh. The others share the last.
const PARTS: [&str; 7] = ["v5", "v1", "v2", "v3", "v0", "v7", "v4"];

/// The hops between all pairs of nodes. Those that no path joins are put just beyond the rest.
fn distances(topology: &Topology) -> Vec<Vec<f64>> {
    let count = topology.names.len();
    let ports: Vec<Vec<usize>> = (0..count).map(|node| topology.ports(node)).collect();
    let from = |start: usize| {
        let (mut hops, mut queue) = (vec![None; count], std::collections::VecDeque::from([start]));
        hops[start] = Some(0_u32);
        while let Some(node) = queue.pop_front() {
            for other in ports[node].iter().flat_map(|link| &topology.links[*link].nodes) {
                if hops[*other].is_none() {
                    hops[*other] = hops[node].map(|hops| hops + 1);
                    queue.push_back(*other);
                }
            }
        }
        hops
    };
    let hops: Vec<_> = (0..count).map(from).collect();
    let beyond = hops.iter().flatten().flatten().max().map_or(1, |most| most + 1);
    hops.iter().map(|row| row.iter().map(|hop| hop.unwrap_or(beyond).into()).collect()).collect()
}

/// Places nodes so that their distances on the page follow their hops (stress majorisation).
fn layout(topology: &Topology) -> Vec<[f64; 2]> {
    let hops = distances(topology);
    let farthest = |from: usize| {
        (0..hops.len()).max_by(|a, b| hops[from][*a].total_cmp(&hops[from][*b])).unwrap_or(0)
    };
    let end = farthest(0);
    let start = |node: usize| [hops[end][node], (node as f64 * 2.4).sin()];
    let mut places: Vec<[f64; 2]> = (0..hops.len()).map(start).collect();
    for _ in 0..(20_000_000 / (hops.len() * hops.len())).clamp(5, 200) {
        for node in 0..places.len() {
            let (mut sum, mut weights) = ([0.0; 2], 0.0);
            for (other, hop) in hops[node].iter().enumerate().filter(|(other, _)| *other != node) {
                let gap = [0, 1].map(|axis| places[node][axis] - places[other][axis]);
                let (length, weight) = (gap[0].hypot(gap[1]).max(1e-6), hop.powi(-2));
                for axis in 0..2 {
                    sum[axis] += weight * (places[other][axis] + hop * gap[axis] / length);
                }
                weights += weight;
            }
            if weights > 0.0 {
                places[node] = sum.map(|sum| sum / weights);
            }
        }
    }
    places
}

/// A link's class, and the words for it.
fn state(ends: &[Conditions]) -> (&'static str, &'static str) {
    if ends.iter().any(|end| end.cut || end.unplugged || end.loss == 100) {
        ("cut", "cut")
    } else if ends.iter().any(|end| end.loss > 0 || end.multicast_loss > 0 || end.mtu > 0) {
        ("lossy", "losing packets")
    } else {
        ("sound", "working")
    }
}

fn colour(part: usize) -> &'static str {
    PARTS[part.min(PARTS.len() - 1)]
}

/// The picture's marks in words. `parts` has the largest first.
fn legend(topology: &Topology, record: &Record, parts: &[Vec<usize>]) -> Markup {
    let names = |nodes: &[usize]| listed(nodes.iter().map(|node| &topology.names[*node]));
    let dead =
        Vec::from_iter((0..topology.names.len()).filter(|it| record.ending.absent[*it].is_some()));
    let links = |class: &str| {
        let all = record.ending.links.iter().enumerate().filter(|(_, ends)| state(ends).0 == class);
        listed(all.map(|(link, _)| topology.link_name(link)))
    };
    html! {
        ul.legend.stacked {
            @if parts.len() > 1 {
                li.broken { "The mesh is split into " (parts.len()) " parts." }
                @for (index, part) in parts.iter().enumerate().take(PARTS.len()) {
                    li { span class=(colour(index)) {} (counted(part.len(), "node")) ": " (names(part)) }
                }
            }
            @if !dead.is_empty() { li { b.broken { "✕" } " Off or frozen: " (names(&dead)) } }
            @for (class, label) in [("cut", "Cut: "), ("lossy", "Losing packets: ")] {
                @let links = links(class);
                @if !links.is_empty() { li { span class={ "stroke " (class) } {} (label) (links) } }
            }
        }
    }
}

pub fn render(topology: &Topology, record: &Record) -> Markup {
    let (traffic, mut parts) = (&record.traffic, record.ending.parts.clone());
    parts.sort_by_key(|part| std::cmp::Reverse(part.len()));
    let places = layout(topology);
    let bound = |axis: usize, pick: fn(f64, f64) -> f64| {
        places.iter().map(|place| place[axis]).reduce(pick).unwrap_or_default()
    };
    let low = [0, 1].map(|axis| bound(axis, f64::min));
    let span = [0, 1].map(|axis| bound(axis, f64::max) - low[axis]);
    let scale = (SIZE[0] / span[0].max(1.0)).min(SIZE[1] / span[1].max(1.0)).min(160.0);
    let at = |node: usize| {
        [0, 1].map(|axis| ((places[node][axis] - low[axis]) * scale + MARGIN).round())
    };
    let [width, height] = span.map(|span| (span * scale + 2.0 * MARGIN).round());
    let most = traffic.iter().copied().max().unwrap_or_default().max(1) as f64;
    let labelled = places.len() <= 120;
    html! {
        svg.map viewBox={ "0 0 " (width) " " (height) } width=(width) role="img" aria-label="The topology" {
            @for (index, link) in topology.links.iter().enumerate() {
                @let bytes = traffic.get(index).copied().unwrap_or_default();
                @let middle = [0, 1].map(|axis| {
                    link.nodes.iter().map(|node| at(*node)[axis]).sum::<f64>() / link.nodes.len() as f64
                });
                @let (class, words) = state(&record.ending.links[index]);
                g class=(class) stroke-width=(format!("{:.1}", 1.0 + 3.0 * bytes as f64 / most)) {
                    title { (topology.link_name(index)) ", " (words) ": " (bytes) " bytes" }
                    @for node in &link.nodes {
                        line x1=(middle[0]) y1=(middle[1]) x2=(at(*node)[0]) y2=(at(*node)[1]) {}
                    }
                }
            }
            @for (node, name) in topology.names.iter().enumerate() {
                @let [x, y] = at(node);
                @if let Some(reason) = record.ending.absent[node] {
                    path.dead d={ "M" (x - 6.0) " " (y - 6.0) "l12 12m0 -12l-12 12" } { title { (name) " is " (reason) } }
                    text.dead x=(x) y=(y - 10.0) { (name) " (" (reason) ")" }
                } @else {
                    @let part = parts.iter().position(|part| part.contains(&node));
                    circle class=(part.map_or("nothing", colour)) cx=(x) cy=(y) r=(if labelled { 6 } else { 4 }) { title { (name) } }
                    @if labelled { text x=(x) y=(y - 10.0) { (name) } }
                }
            }
        }
        (legend(topology, record, &parts))
    }
}
