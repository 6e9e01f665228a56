use std::fs;

use super::*;

/// Reads `text` as `s.toml`, beside a `graph.json`.
fn read_with(text: &str, graph: &str) -> Result<Scenario> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("s.toml"), text).unwrap();
    fs::write(folder.path().join("graph.json"), graph).unwrap();
    Scenario::read(&folder.path().join("s.toml"), &Overrides::new())
}

fn mistake(text: &str, graph: &str) -> String {
    format!("{:#}", read_with(text, graph).err().unwrap())
}

fn links(topology: &str, graph: &str) -> Vec<String> {
    let topology = read_with(&format!("[topology]\n{topology}"), graph).unwrap().topology;
    (0..topology.links.len()).map(|link| topology.link_name(link)).collect()
}

#[test]
fn generators_make_their_shapes() {
    assert_eq!(links("line = 3", ""), ["n1–n2", "n2–n3"]);
    assert_eq!(links("ring = ['a', 'b', 'c']", ""), ["a–b", "b–c", "c–a"]);
    assert_eq!(links("grid = [2, 2]", ""), ["n1–n2", "n1–n3", "n3–n4", "n2–n4"]);
    assert_eq!(links("cloud = 4", ""), ["n1 and 3 others"]);
}

#[test]
fn a_random_mesh_is_connected_and_follows_from_its_seed() {
    let random = |seed| Plan::random(30, 40, seed).build(|name| name.into()).unwrap();
    assert_eq!(random(1).links.len(), 40);
    assert_eq!(random(1).parts(|_| true, |_| true).len(), 1);
    assert_eq!(random(1).links, random(1).links);
    assert_ne!(random(1).links, random(2).links);
}

#[test]
fn meshnet_lab_ids_are_the_same_as_numbers_and_as_strings() {
    let graph = r#"{"nodes": [{"id": 1}, {"id": 1}, {"id": 9}], "links": [
        {"source": 1, "target": "2", "type": "wifi"}, {"source": 2, "target": "1", "type": "wifi"},
        {"source": "2", "target": 3, "type": "vpn"}, {"source": 3, "target": 3, "type": "wifi"}]}"#;
    assert_eq!(links("file = 'graph.json'", graph), ["1–2", "2–3"]);
    let text = "[topology]\nfile = 'graph.json'\nonly = 'wifi'\nlargest_part = true";
    assert_eq!(read_with(text, graph).unwrap().topology.names, ["1", "2"]);
}

#[test]
fn netjson_ids_that_cannot_be_names_stay_distinct() {
    let graph = r#"{"type": "NetworkGraph", "nodes": [{"id": "a/b"}, {"id": "a:b"}],
        "links": [{"source": "a/b", "target": "a:b", "cost": 1.0, "properties": {"type": "wifi"}}]}"#;
    assert_eq!(links("file = 'graph.json'\nonly = 'wifi'", graph), ["a_b–a_b-1"]);
}

#[test]
fn a_byte_order_mark_and_crlf_change_nothing() {
    let text =
        "\u{feff}config = \"\"\"\r\noption max_types 9\r\n\"\"\"\r\n[topology]\r\nline = 2\r\n";
    assert!(read_with(text, "").unwrap().nodes[1].config.contains("\noption max_types 9\n"));
}

#[test]
fn a_mistake_is_named_with_its_file_and_line() {
    let step = |step: &str| format!("[topology]\nline = ['a', 'b', 'c']\n\n[[step]]\n{step}\n");
    let off = "power_off = 'a'\n[[step]]\nrestart = 'a'";
    for (text, place, cause) in [
        (step("cut = ['a', 'd']"), "s.toml:4", "no node 'd'"),
        (step("cut = ['a', 'c']"), "s.toml:4", "no link joins a, c"),
        (step("cutt = 'a'"), "s.toml:5", "unknown variant `cutt`"),
        (step("wait = -1"), "s.toml:4", "use 0 to"),
        (step("wait = 1\nsay = 'hello'"), "s.toml:", "put [[step]] before each"),
        (step("wait = 1\ntimeout = 5"), "s.toml:", "before the first table"),
        (step("expect_gone = { type = 'ntoes', key = 'k' }"), "s.toml:4", "no step writes ntoes"),
        (
            step("write = { on = 'a', type = 't', key = 'k', value = 2026-01-02 }"),
            "s.toml:4",
            "put it in quotes",
        ),
        (
            step("configure = { on = 'a', config = 'option max_stat_kib 5' }"),
            "s.toml:4",
            "is unknown",
        ),
        (step("wait = nan"), "s.toml:4", "use 0 to"),
        (step("loss = { percent = 101 }"), "s.toml:4", "up to 100"),
        (step("loss = { percnt = 1 }"), "s.toml:5", "percnt"),
        (step("write = { on = 'a', type = 't', key = 'k' }"), "s.toml:4", "one of 'value'"),
        (step("write = { on = 'a', type = 'a b', key = 'k', value = 1 }"), "s.toml:4", "type name"),
        (step("write = { on = 'a', type = 't', key = 'k', json = '{' }"), "s.toml:4", "not valid"),
        (step("load = { on = 'a', file = 'absent' }"), "s.toml:4", "cannot read"),
        (step(off), "s.toml:6", "a is off"),
        ("[topology]\nline = 2\n[nodes.x]".into(), "s.toml:3", "no node 'x'"),
        ("[topology]\nline = ['../a']".into(), "s.toml:1", "cannot name a node"),
        ("[topology]\ngrid = [100000, 100000]".into(), "s.toml:1", "limit of 4096 nodes"),
        ("[topology]\nline = \n".into(), "s.toml:2", "string"),
        ("[topology]\nfile = 'graph.json'".into(), "graph.json:2", "missing field `target`"),
    ] {
        let error = mistake(&text, "{\"links\": [\n{\"source\": 1}]}");
        assert!(error.contains(place) && error.contains(cause), "{text}\ngave: {error}");
    }
}

#[test]
fn every_shipped_scenario_is_valid() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("scenarios");
    let mut read = 0;
    // These folders name files that are built or given. Running them checks them.
    let folders = fs::read_dir(&root).unwrap().map(|entry| entry.unwrap().path());
    let needs_files = |f: &Path| ["field", "packages"].iter().any(|n| f.ends_with(n));
    let folders = folders.filter(|f| f.is_dir() && !needs_files(f));
    for path in folders.flat_map(|f| fs::read_dir(f).unwrap()).map(|entry| entry.unwrap().path()) {
        if path.extension().is_some_and(|extension| extension == "toml") {
            Scenario::read(&path, &Overrides::new()).unwrap();
            read += 1;
        }
    }
    assert!(read > 30);
}
