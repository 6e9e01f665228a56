use super::*;

const PLAIN: &str = include_str!("../../tests/reports/plain.txt");
const MARKDOWN: &str = include_str!("../../tests/reports/markdown.md");

fn read(text: &str) -> Result<Capture> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("report"), text).unwrap();
    Capture::read(&folder.path().join("report"))
}

fn entries(capture: &Capture) -> Vec<String> {
    let line = |Batch { of, values, ttl }| {
        let (key, value): &(String, Option<String>) = &Vec::as_slice(&values)[0];
        format!("{of} {key} {} {ttl:?}", crate::data::canonical(value.as_deref().unwrap()))
    };
    capture.batches().map(line).collect()
}

#[test]
fn the_plain_layout_gives_the_node_its_neighbours_and_its_state() {
    let capture = read(PLAIN).unwrap();
    assert_eq!((capture.hostname.as_deref(), capture.flash_free), (Some("mill"), Some(268)));
    assert_eq!(Vec::from_iter(&capture.addresses), ["fe80::1"]);
    assert_eq!(Vec::from_iter(&capture.neighbours), ["fe80::2"]);
    assert_eq!(Vec::from_iter(&capture.in_cloud), ["fe80::3"]);
    assert!(capture.config.as_ref().unwrap().contains("option ttl '2400'"));
    let wanted = [
        r#"network_nodes mill {"member":true} None"#,
        r#"bat-hosts 02:00:00:00:00:01 "mill_wlan0" Some(1560)"#,
        r#"dnsmasq-hosts 10.13.0.1 mill true Some(2760)"#,
    ];
    assert_eq!(entries(&capture), wanted);
}

#[test]
fn the_markdown_layout_has_a_heading_for_each_dump() {
    let capture = read(MARKDOWN).unwrap();
    assert_eq!(capture.hostname.as_deref(), Some("<b>ridge</b>"));
    assert_eq!(Vec::from_iter(&capture.addresses), ["fe80::2"]);
    let wanted = [
        r#"network_nodes ridge "</title><script>alert(1)</script>" None"#,
        r#"bat-hosts 02:00:00:00:00:02 "ridge_wlan0" Some(2400)"#,
    ];
    assert_eq!(entries(&capture), wanted);
    assert_eq!(capture.expiring["node_info"].len(), 0);
    assert!(capture.warnings[0].contains("net-stats has no data"), "{:?}", capture.warnings);
}

#[test]
fn crlf_and_an_ssh_banner_change_nothing() {
    let own = read(PLAIN).unwrap().to_report().unwrap();
    let own = serde_json::from_str::<Report>(&own).map(|r| serde_json::to_string(&r).unwrap());
    for clean in [PLAIN, MARKDOWN, &own.unwrap()] {
        let pasted = format!("\u{feff}BusyBox v1.36\n ### welcome\n{clean}\nConnection closed.\n");
        let [clean, pasted] = [clean, &pasted.replace('\n', "\r\n")].map(|t| read(t).unwrap());
        assert_eq!(pasted.to_report().unwrap(), clean.to_report().unwrap());
    }
}

#[test]
fn a_terminals_colours_and_line_ends_change_nothing() {
    let shown = PLAIN.replace("### CMD", "\x1b[1m### CMD\x1b[0m").replace('\n', "\r");
    assert_eq!(
        read(&shown).unwrap().to_report().unwrap(),
        read(PLAIN).unwrap().to_report().unwrap()
    );
}

#[test]
fn an_entry_that_no_node_would_take_is_left_out_and_named() {
    let capture = read(&PLAIN.replace("\"changes\":0,", "")).unwrap();
    assert_eq!(entries(&capture).len(), 2);
    assert!(capture.warnings[0].contains("network_nodes mill is left out"));
}

#[test]
fn a_report_without_some_sections_gives_the_rest() {
    let capture = read(&PLAIN[PLAIN.find("### FILE /etc/shared-state").unwrap()..]).unwrap();
    assert_eq!((entries(&capture).len(), capture.hostname), (1, None));
}

#[test]
fn broken_json_is_named_with_its_line() {
    let line = PLAIN.lines().position(|line| line.contains("mAuthor")).unwrap() + 1;
    let error = read(&PLAIN.replace("\"mAuthor\":", "\"mAuthor\"")).unwrap_err().to_string();
    assert!(
        error.contains(&format!("report:{line}: shared-state-async dump bat-hosts")),
        "{error}"
    );
    assert!(read("hello").unwrap_err().to_string().contains("neither a lime-report"));
}

/// A report with one file, or one dump, of the type `t`.
fn part(title: &str, json: &str, signs: &str) -> Capture {
    read(&format!("### CMD ps\n{signs}\n### {title}\n{json}\n")).unwrap()
}

const OURS: &str = "812 root /usr/bin/shared-state daemon";
const SNAPSHOT: &str = "FILE /etc/shared-state/persistent-data/t.json";
const COPY: &str = "FILE /var/shared-state/data/t.json";

fn snapshot(changes: u32, signs: &str) -> Capture {
    let entry = format!(r#""lastModified":1,"changes":{changes},"fortune":1,"author":"a""#);
    part(SNAPSHOT, &format!(r#"{{"k":{{{entry},"data":{changes}}}}}"#), signs)
}

#[test]
fn a_snapshot_that_may_lag_is_no_disagreement_and_a_current_one_is() {
    let current = format!("{OURS}\nIts files above are current");
    for (signs, wanted) in [(OURS, "t k 2 None"), (&current, "t k 1 None"), ("lua", "t k 1 None")] {
        let [mut behind, mut ahead] = [snapshot(1, signs), snapshot(2, OURS)];
        let changes = lag::catch_up(vec![&mut behind, &mut ahead]);
        assert_eq!([entries(&behind), entries(&ahead)], [[wanted], ["t k 2 None"]]);
        assert_eq!(changes.len(), usize::from(signs == OURS));
    }
}

#[test]
fn a_copy_that_may_lag_gives_way_to_a_dump() {
    let copy = r#"{"k":{"bleachTTL":30,"author":"a","data":"old"},
        "ended":{"bleachTTL":2,"author":"a","data":1},"own":{"bleachTTL":20,"author":"a","data":1}}"#;
    let dump = r#"[{"key":"k","value":{"mAuthor":"a","mTtl":1200,"mData":"new"}}]"#;
    let new = r#"t k "new" Some(1200)"#;
    let mut exact = part("CMD shared-state-async dump t", dump, OURS);
    let mut lagging = part(COPY, copy, OURS);
    assert_eq!(lag::catch_up(vec![&mut exact, &mut lagging]).len(), 1);
    // An entry that cannot have ended is a real difference.
    assert_eq!(entries(&lagging), [new, "t own 1 Some(2400)"]);
    assert_eq!(entries(&exact), [new]);

    let parts = [format!("{COPY}\n{copy}"), format!("CMD shared-state-async dump t\n{dump}")];
    for [first, second] in [[&parts[0], &parts[1]], [&parts[1], &parts[0]]] {
        let both = part(first, &format!("### {second}"), OURS);
        assert_eq!((entries(&both), both.lagging.len()), (vec![new.into()], 0));
    }
}
