//! What helps to find out why a run has failed.

use crate::desk::{Desk, pair};

#[test]
fn a_failure_leaves_the_nodes_files_and_one_log_with_times() {
    let steps = "install = { on = 'b', from = 'hook', to = '/etc/shared-state/hooks/t/hook' }
        write = { on = 'a', type = 't', key = 'k', value = 'hello' }
        expect_log = { on = 'b', contains = 'no such luck' }
        run = { on = 'b', script = 'false' }";
    let desk = Desk::new(&pair(steps));
    desk.write("hook", "#!/bin/sh\ncat >/tmp/input\necho no such luck >&2\n");
    desk.expect(1, &[]);
    assert!(desk.read("runs/s/failure.txt").starts_with("s.toml:10: the script failed on b"));
    assert!(desk.read("runs/s/nodes/b/files/tmp/input").contains("hello"));
    let log = desk.read("runs/s/mesh.log");
    let time = |text: &str| -> f64 {
        let line = log.lines().find(|line| line.contains(text)).expect(&log);
        line.split_whitespace().next().unwrap().parse().unwrap()
    };
    assert!(time("-- installed hook") <= time("b  shared-state: hook"), "{log}");
    assert!(time("b  shared-state: Listening") < time("the script failed"));
}

/// What the dissector finds of a field, in the capture of the pair's link.
fn dissected(desk: &Desk, field: &str) -> String {
    desk.shell(&format!(
        "tshark -2 -X \"lua_script:$PROJECT/wireshark/shared-state.lua\" -r runs/s/pcap/0-a-b.pcap \
         -T fields -E aggregator='\n' -e {field} | sort -u"
    ))
}

const TRAFFIC: &str = "cut = '*'
    write = { on = 'a', type = 'notes', key = 'many-{n}', count = 300, bytes = 100 }
    write = { on = 'b', type = 'notes', key = 'more-{n}', count = 30, value = 1 }
    restart = '*'
    heal = '*'
    expect_agreement = {}
    write = { on = 'a', type = 'leases', key = 'ñandú', value = { signal = -71, channel = 'a long and steady text' } }
    expect_agreement = {}
    write = { on = 'a', type = 'leases', key = 'ñandú', value = { signal = -72, channel = 'a long and steady text' } }
    write = { on = 'a', type = 'notes', key = 'page', value = 'a long and steady text, and then 1' }
    expect_agreement = {}
    write = { on = 'a', type = 'notes', key = 'page', value = 'a long and steady text, and then 2' }
    remove = { on = 'b', type = 'notes', key = 'more-1' }
    confirm = { on = 'a', type = 'notes', wait = 60 }";

#[test]
fn the_dissector_reads_a_capture_down_to_the_entries() {
    let desk = Desk::new(&format!("expiring.leases = 600\n{}", pair(TRAFFIC)));
    desk.expect(0, &["--pcap"]);
    for (field, wanted) in [
        ("part", "Beacon Greeting Frame Push"),
        ("message", "Summary Spans List Entries Patches Save Saved Channel Tree Renewal"),
        ("flag", "compressed removed"),
        ("hostname", "a b"),
        ("type", "notes leases"),
        ("key", "many-1 many-300 more-30 ñandú"),
        ("ttl", "600000"),
    ] {
        let found = dissected(&desk, &format!("sharedstate.{field}"));
        let is_found = |word| found.lines().any(|line| line == word);
        assert!(wanted.split(' ').all(is_found), "{wanted} in {found}");
        assert!(!is_found("Encrypted") && !is_found("Unknown"), "{found}");
    }
    assert!(dissected(&desk, "sharedstate.value").contains(r#""signal":-71"#));
    let faults = ["sharedstate.malformed", "_ws.lua.error"].map(|field| dissected(&desk, field));
    assert_eq!(faults.concat().trim(), "");
}

#[test]
fn with_a_key_the_dissector_shows_no_entry() {
    let key = format!("config = 'option key {}'\nexpiring.leases = 600\n", "5a".repeat(32));
    let desk = Desk::new(&(key + &pair(TRAFFIC)));
    desk.expect(0, &["--pcap"]);
    let parts = dissected(&desk, "sharedstate.part");
    assert_eq!(parts.trim(), "Beacon\nEncrypted\nNoise handshake\nVersion");
}

#[test]
fn shrink_keeps_the_fault_and_the_write_and_drops_the_rest() {
    let write = "write = { on = 'n1', type = 't', key = 'k', bytes = 40000 }";
    let lost = "expect_entries = { on = 'n2', type = 't', count = 1, within = 0.5 }";
    // On real daemons a deadline can also pass without the fault, so theirs fails at once.
    let cases: [(_, &[_], _); 2] = [
        ("sim", &["cut = ['n1', 'n2']", write, lost], "3 steps on 2 nodes"),
        ("netns", &["flash = { on = 'n1', free_kib = 8 }", write], "2 steps on 1 node"),
    ];
    let desk = Desk::new("");
    for (backend, needed, size) in cases {
        let steps = format!(
            "write = {{ on = 'n4', type = 'other', key = 'k', value = 1 }}
            loss = {{ link = ['n3', 'n4'], percent = 5 }}
            {}
            restart = 'n4'
            {}
            heal = '*'",
            needed[0],
            needed[1..].join("\n")
        );
        desk.write("s.toml", &pair(&steps).replace("['a', 'b']", "4"));
        let (code, said) = desk.run(&["shrink", "s.toml", "--backend", backend], "");
        assert!(code == 0 && said.contains(&format!("shrunk to {size}")), "{said}");
        let small = desk.read("runs/s-shrunk/shrunk.toml");
        let verb = |step: &str| format!("{} =", step.split(' ').next().unwrap());
        assert!(needed.iter().all(|step| small.contains(&verb(step))), "{small}");
        assert_eq!(desk.run(&["run", "runs/s-shrunk/shrunk.toml", "--backend", backend], "").0, 1);
    }
    desk.write("s.toml", &pair("wait = 0"));
    assert_eq!(desk.run(&["shrink", "s.toml"], ""), (2, "testbed: s.toml does not fail\n".into()));
}

#[test]
fn shrink_keeps_the_nodes_that_a_step_for_all_needs() {
    let steps = "cut = ['n2', 'n3']
        write = { on = '*', type = 't', key = '{node}', value = 1 }
        expect_value = { on = 'n1', type = 't', key = 'n3', value = 1 }";
    let desk = Desk::new(&pair(steps).replace("['a', 'b']", "3"));
    let said = desk.run(&["shrink", "s.toml", "--backend", "sim"], "").1;
    assert!(said.contains("shrunk to 3 steps on 3 nodes"), "{said}");
}

#[test]
fn each_nodes_conflicts_are_kept_and_a_type_that_was_never_read_is_named() {
    let steps = "cut = '*'
        write = { on = '*', type = 't', key = 'k', value = 'from {node}' }
        run = { on = 'a', script = 'shared-state multiwriter set unnamed k 1' }
        heal = '*'";
    let desk = Desk::new(&pair(steps));
    let said = desk.expect(0, &[]);
    let gap =
        "partly checked: nodes that reach each other agree, without unnamed (which no step names)";
    assert!(
        said.contains(gap) && said.contains("hooks, confirmed, dials: it needs the simulator"),
        "{said}"
    );
    let conflicts = desk.read("runs/s/nodes/b/conflicts.txt");
    assert!(conflicts.contains("from a") || conflicts.contains("from b"), "{conflicts}");
}
