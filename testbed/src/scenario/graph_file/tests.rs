use super::*;

fn graph(text: &str, only: Option<&str>) -> Result<Graph> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    read(file.path(), only)
}

/// The nodes, and then the links.
fn shape(text: &str, only: Option<&str>) -> String {
    let Graph { names, links, .. } = graph(text, only).unwrap();
    let links = links.iter().map(|(from, to)| format!(" {}~{}", names[*from], names[*to]));
    format!("{};{}", names.join(" "), String::from_iter(links))
}

fn refusal(text: &str, only: Option<&str>) -> String {
    graph(text, only).err().unwrap().to_string()
}

const MESHVIEWER: &str = r#"{"timestamp": "2026-01-01T00:00:00+0000", "nodes": [
    {"node_id": "a1", "hostname": "old mill", "is_online": true, "clients": 3},
    {"node_id": "b2", "hostname": "old mill", "is_online": true},
    {"node_id": "c3", "hostname": "", "is_online": true},
    {"node_id": "d4", "hostname": "gone", "is_online": false}], "links": [
    {"type": "wifi", "source": "a1", "target": "b2", "source_tq": 0.9, "target_tq": 1},
    {"type": "vpn", "source": "c3", "target": "a1", "source_tq": 1, "target_tq": 1},
    {"type": "wifi", "source": "d4", "target": "a1", "source_tq": 1, "target_tq": 1}]}"#;

#[test]
fn meshviewer_gives_the_nodes_that_are_online_by_their_hostnames() {
    let nodes = "old_mill old_mill-1 c3; old_mill~old_mill-1";
    assert_eq!(shape(MESHVIEWER, Some("wifi")), nodes);
    assert_eq!(shape(MESHVIEWER, None), format!("{nodes} old_mill~c3"));
    assert!(refusal(MESHVIEWER, Some("wireless")).ends_with("'wireless': it has vpn, wifi"));
}

#[test]
fn hopglass_names_the_ends_of_a_link_by_their_places() {
    let text = r#"{"version": 1, "batadv": {"directed": true, "graph": null, "nodes": [
        {"id": "02:01", "node_id": "a1"}, {"id": "02:02", "node_id": "b2"}, {"id": "02:03"}],
        "links": [{"source": 1, "target": 0, "tq": 1.2, "type": "wireless"},
        {"source": 0, "target": 1, "tq": 1}, {"source": 1, "target": 2, "tq": 1}]}}"#;
    assert_eq!(shape(text, None), "a1 b2 02_03; a1~b2 b2~02_03");
    let beyond = text.replace("\"target\": 2", "\"target\": 3");
    assert!(refusal(&beyond, None).ends_with("a link ends at node 3, which is absent"));
}

#[test]
fn batadv_vis_knows_a_neighbour_by_any_of_its_addresses() {
    let text = r#"{"source_version": "2023.0", "algorithm": 4, "vis": [
        {"primary": "0a", "neighbors": [{"router": "0a", "neighbor": "1b", "metric": "1.000"},
            {"router": "0a", "neighbor": "0c", "metric": "1.400"}], "clients": ["ff"]},
        {"primary": "0b", "secondary": ["1b"],
            "neighbors": [{"router": "1b", "neighbor": "0a", "metric": "1.0"}], "clients": []}]}"#;
    assert_eq!(shape(text, None), "0a 0b 0c; 0a~0b 0a~0c");
}

#[test]
fn olsr_leaves_out_a_link_that_works_one_way() {
    let edge = |to, back| {
        format!(
            r#"{{"lastHopIP": "10.0.0.1", "destinationIP": "10.0.0.{to}", "linkQuality": 1.000,
                "neighborLinkQuality": {back}, "tcEdgeCost": 1024}}"#
        )
    };
    let topology = format!(r#""topology": [{}, {}]"#, edge(2, "0.8"), edge(3, "0.000"));
    // Asked for everything, it also has `links`, which are the node's own and of another shape.
    for others in ["", r#""links": [{"localIP": "10.0.0.1", "remoteIP": "10.0.0.2"}],"#] {
        let text = format!("{{\"systemTime\": 1, {others} {topology}}}");
        assert_eq!(shape(&text, None), "10.0.0.1 10.0.0.2; 10.0.0.1~10.0.0.2");
    }
}

#[test]
fn a_collection_is_the_sum_of_its_graphs() {
    let text = r#"{"type": "NetworkCollection", "collection": [
        {"type": "NetworkGraph", "nodes": [{"id": "a"}], "links": [{"source": "a", "target": "b"}]},
        {"type": "DeviceConfiguration", "general": {"hostname": "a"}},
        {"type": "NetworkCollection", "collection": [
            {"type": "NetworkGraph", "nodes": [], "links": [{"source": "c", "target": "b"}]}]}]}"#;
    assert_eq!(shape(text, None), "a b c; a~b b~c");
}

#[test]
fn anything_else_is_answered_with_the_formats() {
    let lines = "{ \"primary\": \"0a\" }\n{ \"router\": \"0a\", \"neighbor\": \"0b\" }";
    let places = r#"{"nodes": [{"id": "a"}, {"id": "b"}], "links": [{"source": 0, "target": 1}]}"#;
    let own_links = r#"{"links": [{"localIP": "10.0.0.1", "remoteIP": "10.0.0.2"}]}"#;
    for text in ["", "[]", "digraph {}", r#"{"version": 2, "nodes": []}"#, lines, places, own_links]
    {
        assert!(refusal(text, None).contains("meshviewer.json, hopglass's"), "{text}");
    }
}

#[test]
fn each_format_gives_the_quality_of_each_direction() {
    let netjson = |metric: &str, figures: &str| {
        format!(r#"{{"metric": {metric}, "links": [{{"source": "a", "target": "b", {figures}}}]}}"#)
    };
    let hopglass = r#"{"batadv": {"nodes": [{"id": "a"}, {"id": "b"}], "links": [
        {"source": 0, "target": 1, "tq": 2}, {"source": 1, "target": 0, "tq": 1.25}]}}"#;
    let vis = r#"{"vis": [{"primary": "a", "neighbors": [{"neighbor": "b", "metric": "4.000"},
        {"neighbor": "b", "metric": "2.000"}]}]}"#;
    let olsr = r#"{"topology": [{"lastHopIP": "a", "destinationIP": "b", "linkQuality": 0.8,
        "neighborLinkQuality": 0.5}]}"#;
    for (text, wanted) in [
        (MESHVIEWER, Some([0.9, 1.0])),
        (hopglass, Some([0.5, 0.8])),
        (vis, Some([0.5, 0.5])),
        (olsr, Some([0.5, 0.8])),
        (&netjson(r#""ETX""#, r#""cost": 4"#), Some([0.5, 0.5])),
        (&netjson(r#""TQ""#, r#""cost": 4"#), Some([0.25, 0.25])),
        (&netjson(r#""rtt""#, r#""cost": 4"#), None),
        (&netjson(r#""ETX""#, r#""cost": 0"#), None),
        (&netjson(r#""ETX""#, r#""cost": "INFINITE""#), Some([0.0, 0.0])),
        (&netjson("null", r#""source_tq": 255, "target_tq": 51"#), Some([1.0, 0.2])),
        (&netjson("null", r#""source_tq": -1, "target_tq": [1]"#), None),
        (&netjson("null", r#""source_tq": 0}, {"source": "b", "target": "a""#), None),
    ] {
        let graph = graph(text, None).unwrap();
        assert_eq!(
            graph.quality(0, 1).zip(graph.quality(1, 0)).map(<[f64; 2]>::from),
            wanted,
            "{text}"
        );
    }
}
