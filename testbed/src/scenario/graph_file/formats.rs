//! Each format of map, and how to tell it from the others.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::Error as _;
use serde_json::value::RawValue;
use serde_json::{Error, Result, Value, from_str};

use super::Graph;

const KNOWN: &str = "the maps that can be read are NetJSON's NetworkGraph and NetworkCollection, \
                     meshviewer.json, hopglass's graph.json, 'batadv-vis -f jsondoc', OLSR's \
                     jsoninfo with its topology, and meshnet-lab's";

/// meshnet-lab writes one id as a number in one place and as a string in another.
#[derive(Deserialize)]
#[serde(untagged, expecting = "a node's id is a number or a string")]
enum Id {
    Number(serde_json::Number),
    Text(String),
}

impl Id {
    fn text(&self) -> String {
        match self {
            Self::Number(number) => number.to_string(),
            Self::Text(text) => text.clone(),
        }
    }
}

#[derive(Deserialize)]
struct Node {
    id: Id,
}

#[derive(Default, Deserialize)]
struct Properties {
    r#type: Option<String>,
}

#[derive(Deserialize)]
struct Link<End = Id> {
    source: End,
    target: End,
    r#type: Option<String>,
    properties: Option<Properties>,
    /// The qualities of meshviewer and meshnet-lab, of hopglass, and of NetJSON.
    source_tq: Option<Value>,
    target_tq: Option<Value>,
    tq: Option<Value>,
    cost: Option<Value>,
}

/// A link's figure, which some maps write as a string. Anything else says nothing of the link.
fn figure(value: &Option<Value>) -> Option<f64> {
    let value = value.as_ref()?;
    value.as_f64().or_else(|| match value.as_str()?.trim() {
        // OLSR's cost of a dead link.
        "INFINITE" => Some(f64::INFINITY),
        text => text.parse().ok(),
    })
}

impl Link {
    /// There and back. A `cost` is the inverse of one quality for batman-adv, and of the product of
    /// both under the `metric` ETX. Other metrics tell no loss.
    fn qualities(&self, metric: &str, best_tq: f64) -> [Option<f64>; 2] {
        let inverse = figure(&self.cost).map(f64::recip);
        match metric.to_ascii_lowercase().as_str() {
            "tq" => [inverse, None],
            etx if etx.starts_with("etx") => [inverse.map(f64::sqrt); 2],
            _ => self.tqs().map(|tq| Some(tq? / best_tq)),
        }
    }

    fn tqs(&self) -> [Option<f64>; 2] {
        [&self.source_tq, &self.target_tq].map(figure)
    }
}

fn add_links(links: Vec<Link>, metric: &str, graph: &mut Graph) {
    // batman-adv itself counts to 255.
    let is_raw = links.iter().flat_map(Link::tqs).flatten().any(|tq| tq >= 2.0);
    for link in links {
        let qualities = link.qualities(metric, if is_raw { 255.0 } else { 1.0 });
        let kind = link.r#type.or(link.properties.unwrap_or_default().r#type);
        graph.link(&link.source.text(), &link.target.text(), kind, qualities);
    }
}

/// A NetworkGraph, which meshnet-lab's layout follows, or a NetworkCollection. The other kinds of
/// object in one have none of these members.
#[derive(Default, Deserialize)]
#[serde(default)]
struct NetJson {
    nodes: Vec<Node>,
    links: Vec<Link>,
    metric: Value,
    collection: Vec<NetJson>,
}

impl NetJson {
    fn add(self, graph: &mut Graph) -> Result<()> {
        self.nodes.iter().map(|node| node.id.text()).for_each(|id| _ = graph.node(&id, &id));
        let is_place =
            |end: &Id| matches!(end, Id::Number(_)) && !graph.indices.contains_key(&end.text());
        let has_places =
            self.links.iter().all(|link| is_place(&link.source) && is_place(&link.target));
        if !self.nodes.is_empty() && !self.links.is_empty() && has_places {
            return Err(Error::custom(format!("its links name none of its nodes' ids; {KNOWN}")));
        }
        add_links(self.links, self.metric.as_str().unwrap_or_default(), graph);
        self.collection.into_iter().try_for_each(|part| part.add(graph))
    }
}

#[derive(Deserialize)]
struct MeshviewerNode {
    node_id: String,
    hostname: Option<String>,
    is_online: Option<bool>,
}

#[derive(Deserialize)]
struct Meshviewer {
    nodes: Vec<MeshviewerNode>,
    links: Vec<Link>,
}

impl Meshviewer {
    /// A map keeps showing a node for weeks after it has gone.
    fn add(mut self, graph: &mut Graph) {
        for node in self.nodes.iter().filter(|node| node.is_online != Some(false)) {
            let hostname = node.hostname.as_ref().filter(|name| !name.is_empty());
            graph.node(&node.node_id, hostname.unwrap_or(&node.node_id));
        }
        let is_online = |end: &Id| graph.indices.contains_key(&end.text());
        self.links.retain(|link| is_online(&link.source) && is_online(&link.target));
        add_links(self.links, "", graph);
    }
}

#[derive(Deserialize)]
struct HopglassNode {
    id: String,
    node_id: Option<String>,
}

#[derive(Deserialize)]
struct HopglassGraph {
    nodes: Vec<HopglassNode>,
    /// Their ends are places in `nodes`.
    links: Vec<Link<usize>>,
}

#[derive(Deserialize)]
struct Hopglass {
    batadv: HopglassGraph,
}

impl Hopglass {
    fn add(self, graph: &mut Graph) -> Result<()> {
        let ids: Vec<_> =
            self.batadv.nodes.into_iter().map(|n| n.node_id.unwrap_or(n.id)).collect();
        ids.iter().for_each(|id| _ = graph.node(id, id));
        for link in self.batadv.links {
            let lacks =
                |place| Error::custom(format!("a link ends at node {place}, which is absent"));
            let end = |place: usize| ids.get(place).ok_or_else(|| lacks(place));
            let there = figure(&link.tq).map(f64::recip);
            graph.link(end(link.source)?, end(link.target)?, link.r#type, [there, None]);
        }
        Ok(())
    }
}

#[derive(Deserialize)]
struct Neighbor {
    neighbor: String,
    /// The inverse of the quality of the way to it.
    metric: Option<Value>,
}

#[derive(Deserialize)]
struct Originator {
    primary: String,
    #[serde(default)]
    secondary: Vec<String>,
    #[serde(default)]
    neighbors: Vec<Neighbor>,
}

#[derive(Deserialize)]
struct BatadvVis {
    vis: Vec<Originator>,
}

impl BatadvVis {
    /// A neighbour is known by the address of any of its interfaces.
    fn add(self, graph: &mut Graph) {
        for Originator { primary, secondary, .. } in &self.vis {
            let index = graph.node(primary, primary);
            secondary.iter().for_each(|mac| _ = graph.indices.entry(mac.clone()).or_insert(index));
        }
        for Originator { primary, neighbors, .. } in &self.vis {
            for Neighbor { neighbor, metric } in neighbors {
                graph.link(primary, neighbor, None, [figure(metric).map(f64::recip), None]);
            }
        }
    }
}

#[derive(Deserialize)]
struct Edge {
    #[serde(rename = "lastHopIP")]
    from: String,
    #[serde(rename = "destinationIP")]
    to: String,
    #[serde(rename = "neighborLinkQuality")]
    there: Option<f64>,
    #[serde(rename = "linkQuality")]
    back: Option<f64>,
}

#[derive(Deserialize)]
struct Olsr {
    topology: Vec<Edge>,
}

impl Olsr {
    /// It also lists links that carry nothing in one direction.
    fn add(self, graph: &mut Graph) {
        let works = |edge: &&Edge| ![edge.there, edge.back].contains(&Some(0.0));
        for edge in self.topology.iter().filter(works) {
            graph.link(&edge.from, &edge.to, None, [edge.there, edge.back]);
        }
    }
}

type Members<'a> = BTreeMap<String, &'a RawValue>;

pub fn read(text: &str, graph: &mut Graph) -> Result<()> {
    let unknown = |fault| Error::custom(format!("{fault}; {KNOWN}"));
    let members: Members<'_> = match from_str(text) {
        Err(error) if text.trim_start().starts_with('{') => {
            // 'batadv-vis -f json' prints an object to a line.
            let is_several = error.to_string().starts_with("trailing characters");
            return Err(if is_several {
                unknown("it is more than one JSON object")
            } else {
                error
            });
        }
        members => members.map_err(|_| unknown("it does not begin with '{'"))?,
    };
    let has = |name| members.contains_key(name);
    let nodes =
        members.get("nodes").and_then(|nodes| from_str::<Vec<Members<'_>>>(nodes.get()).ok());
    let is_meshviewer =
        |node: &Members<'_>| node.contains_key("node_id") && !node.contains_key("id");
    if has("topology") && members["topology"].get().starts_with('[') {
        from_str::<Olsr>(text)?.add(graph);
    } else if has("links") && nodes.iter().flatten().any(is_meshviewer) {
        from_str::<Meshviewer>(text)?.add(graph);
    } else if has("links") || has("collection") {
        // OLSR's `links` are a node's own, and no map.
        let is_olsr =
            members.get("links").is_some_and(|links| links.get().contains("\"remoteIP\""));
        if is_olsr {
            return Err(unknown("it has OLSR's links, and not its topology"));
        }
        from_str::<NetJson>(text)?.add(graph)?;
    } else if has("batadv") {
        from_str::<Hopglass>(text)?.add(graph)?;
    } else if has("vis") {
        from_str::<BatadvVis>(text)?.add(graph);
    } else {
        return Err(unknown("this JSON is no map that is known"));
    }
    Ok(())
}
