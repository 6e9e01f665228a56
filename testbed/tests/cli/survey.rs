//! `survey`: a community's questions, answered from its map.

use crate::desk::Desk;

/// A triangle of a, b and hub. Behind hub lie `ñandú`, and `relay` with `far` behind it, over a link of
/// this quality. The link that would close a ring carries nothing.
fn survey(quality: f64, options: &[&str]) -> (i32, String) {
    let links = [
        ("a", "b", 1.0),
        ("a", "hub", 1.0),
        ("b", "hub", 1.0),
        ("hub", "ñandú", 1.0),
        ("hub", "relay", 1.0),
        ("relay", "far", quality),
        ("far", "a", 0.0),
    ];
    let links = links.map(|(source, target, tq)| {
        serde_json::json!({"source": source, "target": target, "source_tq": tq, "target_tq": 1})
    });
    let desk = Desk::new("");
    desk.write(
        "map.json",
        &serde_json::json!({"nodes": [{"id": "alone"}], "links": links}).to_string(),
    );
    desk.run(&[&["survey", "map.json"], options].concat(), "")
}

/// For each write: the seconds until all had it, and the kilobytes that it cost.
fn figures(said: &str) -> Vec<[f64; 2]> {
    let number = |cell: &str| {
        let (number, unit) = cell.trim().split_once(' ').expect(said);
        number.parse::<f64>().unwrap() / if unit == "ms" { 1000.0 } else { 1.0 }
    };
    let rows = said.lines().filter(|line| line.starts_with("| a |"));
    rows.map(|row| [4, 6].map(|cell| number(row.split('|').nth(cell).unwrap()))).collect()
}

#[test]
fn it_names_the_routers_whose_loss_splits_the_mesh_and_the_parts() {
    let (code, said) = survey(1.0, &[]);
    let splits = "Routers whose loss splits the mesh: 2\n  \
        Losing hub cuts 3 routers off from the other 2, in 2 parts:\n    relay and far\n    ñandú\n  \
        Losing relay cuts 1 router off from the other 4, in 1 part:\n    far\n";
    assert!(code == 0 && said.contains(splits), "{said}");
    assert!(
        said.contains("carry nothing in one direction: 1") && said.contains("already in 2 parts")
    );
}

#[test]
fn a_poor_link_slows_a_write_and_a_large_one_costs_more() {
    let total = |quality, bytes| {
        let said = survey(quality, &["--from", "a,a,a,a,a", "--tries", "1", "--bytes", bytes]).1;
        assert_eq!(figures(&said).len(), 5, "{said}");
        figures(&said).into_iter().fold([0.0; 2], |sum, row| [sum[0] + row[0], sum[1] + row[1]])
    };
    let [good, poor, large] = [total(1.0, "200"), total(0.5, "200"), total(1.0, "20000")];
    assert!(good[0] < 1.0 && poor[0] > 2.0 * good[0], "{good:?} {poor:?}");
    // Each of five writes has to reach five routers. Its random letters compress a little.
    assert!(good[1] < 100.0 && (250.0..1500.0).contains(&large[1]), "{good:?} {large:?}");
}

#[test]
fn a_writer_outside_the_mesh_is_refused() {
    let (code, said) = survey(1.0, &["--from", "alone"]);
    assert!(code == 2 && said.contains("no router 'alone'"), "{said}");
}
