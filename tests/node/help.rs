//! `--help` and mistakes on the command line.

use crate::support::{Node, wait_until};

/// The commands that a help text lists.
fn commands(help: &str) -> Vec<String> {
    let mut names = Vec::new();
    for (heading, lines) in help.split("\n\n").filter_map(|part| part.split_once(":\n")) {
        match heading {
            "Usage" | "Arguments" | "Options" | "Example" => {}
            "Only for LibreMesh's scripts" => names.extend(lines.trim().split(", ")),
            _ => names.extend(lines.lines().filter_map(|line| line.split_whitespace().next())),
        }
    }
    names.into_iter().filter(|name| *name != "help").map(str::to_owned).collect()
}

#[test]
fn every_command_has_help_with_an_example_that_its_grammar_accepts() {
    let node = Node::new("alice");
    let mut pending: Vec<String> =
        ["shared-state", "shared-state-multiwriter", "shared-state-async"].map(From::from).into();
    let mut seen = 0;
    while let Some(command) = pending.pop() {
        let help = node.sh(&format!("{command} --help")).ok();
        let example = help.split_once("Example:\n  ").expect(&help).1;
        let name = command.split(' ').skip(1).last().unwrap_or("shared-state");
        assert!(example.contains(name), "{help}");
        // Arguments are read in order, so a wrong one is found before the request for help.
        let arguments = example.split(['<', '>']).next().unwrap();
        assert!(node.sh(&format!("{arguments} --help")).ok().contains("Usage:"));
        pending.extend(commands(&help).iter().map(|name| format!("{command} {name}")));
        seen += 1;
    }
    assert!(seen > 60, "{seen}");
}

#[test]
fn the_version_is_the_packages() {
    let version = Node::new("alice").run(&["--version"]).ok();
    assert_eq!(version, concat!("shared-state ", env!("CARGO_PKG_VERSION")));
    let version = Node::new("alice").sh("shared-state-async -V").ok();
    assert_eq!(version, concat!("shared-state-async ", env!("CARGO_PKG_VERSION")));
}

#[test]
fn a_wrong_command_line_gets_one_line_and_upstreams_exit_code() {
    let node = Node::new("alice");
    for (arguments, cause) in [
        (&[][..], "requires a subcommand"),
        (&["frob", "t"], "'frob'"),
        (&["get"], "<TYPE>"),
        (&["set", "t", "k"], "<VALUE>"),
        (&["set", "t", "k", "-x"], "use '-- -x'"),
        (&["multiwriter", "set", "t", "k", "1", "--ttl", "5"], "do not expire"),
        (&["set", "t", "k", "1", "--dry-run"], "it is for 'drop' and 'import'"),
        (&["remove", "t", "k", "--ttl", "5"], "it is for 'set' and 'insert'"),
        (&["help", "frob"], "unrecognized subcommand"),
        (&["multiwriter", "bleach", "t"], "'bleach'"),
        (&["get", "t", "k", "line\nbreak"], "unexpected argument"),
    ] {
        node.run(arguments).fails(234, cause);
    }
    node.sh(r#"shared-state get "$(printf '\377')""#).fails(234, "invalid UTF-8");
}

#[test]
fn the_help_of_set_says_how_long_an_entry_lives() {
    assert!(Node::new("alice").run(&["set", "--help"]).ok().contains("an hour"));
}

#[test]
fn a_command_that_names_a_type_of_the_other_kind_says_so() {
    let node = Node::new("alice");
    node.run(&["multiwriter", "set", "blocklist", "mac1", "1"]).ok();
    node.run(&["set", "notes", "k", "v"]).ok();
    for command in
        [&["remove", "blocklist", "mac1"][..], &["drop", "blocklist"], &["get", "blocklist"]]
    {
        let advice = node.run(command).stderr;
        assert!(
            advice.contains("multiwriter type blocklist, use 'shared-state multiwriter'"),
            "{advice}"
        );
    }
    let advice = node.run(&["multiwriter", "remove", "notes", "k"]).stderr;
    assert!(advice.contains("leave out 'multiwriter'"), "{advice}");
    for command in [&["purge", "notes"][..], &["multiwriter", "purge", "notes"]] {
        let advice = node.run(command).stderr;
        assert!(
            advice.contains("only for multiwriter types") && !advice.contains("leave out"),
            "{advice}"
        );
    }
}

/// Runs a command line on a terminal, where the user types `keys`. Returns all that the terminal showed.
fn on_terminal(node: &Node, line: &str, keys: &str) -> String {
    node.sh(&format!("printf '{keys}' | script --quiet --command '{line}' /dev/null")).ok()
}

#[test]
fn a_typo_is_no_problem_of_the_routers() {
    let node = Node::new("alice");
    let _daemon = node.start();
    assert!(on_terminal(&node, "shared-state set notes k v --ttl 1h", "").contains("1h"));
    assert!(on_terminal(&node, "shared-state insert notes", r"{oops\n\004").contains("JSON"));
    // Nor is a flag that does not apply, with or without a terminal.
    node.run(&["set", "notes", "k", "v", "--if-changes", "1"]).fails(22, "multiwriter type");
    node.run(&["status"]).ok();
}

#[test]
fn a_drop_asks_on_a_terminal_and_counts_and_an_import_says_how_to_undo_it() {
    let node = Node::new("alice");
    let _daemon = node.start();
    node.feed(&["multiwriter", "insert", "members"], r#"{"a":1,"b":2,"c":3}"#).ok();
    let backup = node.run(&["export"]).ok();
    let members = || node.run(&["multiwriter", "get", "members", "--values"]).ok();
    let all = members();

    assert!(node.run(&["multiwriter", "drop", "members", "--dry-run"]).ok().contains("3 entries"));
    let refused = on_terminal(&node, "shared-state multiwriter drop members", r"n\n");
    assert!(refused.contains("3 entries") && refused.contains("nothing was dropped"), "{refused}");
    assert_eq!(members(), all);

    let agreed = on_terminal(&node, "shared-state multiwriter drop members", r"y\n");
    assert!(agreed.contains("dropped 3 entries"), "{agreed}");
    assert_eq!(members(), "{}");

    assert!(node.feed(&["import"], &backup).ok().contains("--overwrite"));
    node.feed(&["import", "--overwrite"], &backup).ok();
    assert_eq!(members(), all);
}

#[test]
fn the_word_help_asks_for_help_only_in_the_place_of_a_command() {
    let node = Node::new("alice");
    let help = node.run(&["admin", "allow", "--help"]).ok();
    assert!(help.contains("Usage: shared-state admin allow [OPTIONS] <TYPE> <"), "{help}");
    assert_eq!(node.run(&["help", "admin", "allow"]).ok(), help);
    assert_eq!(node.run(&["admin", "help", "allow"]).ok(), help);
    let help = node.run(&["help", "multiwriter", "get"]).ok();
    assert!(help.contains("Usage: shared-state multiwriter get "), "{help}");
    node.run(&["set", "help", "help", "help"]).ok();
    node.run(&["get", "help", "help", "help"]).fails(234, "unexpected argument");
}

#[test]
fn a_drop_of_the_wrong_kind_names_the_right_one_also_beside_upstream_nodes() {
    let node = Node::new("alice");
    let _daemon = node.start();
    node.feed(&["reqsync", "leases"], r#"{"k":{"bleachTTL":5,"author":"lua","data":1}}"#).ok();
    node.run(&["multiwriter", "set", "members", "k", "v"]).ok();
    wait_until("the Lua node is listed", || node.run(&["nodes"]).text().contains("lua"));
    node.run(&["drop", "members"]).fails(77, "use 'shared-state multiwriter'");
}
