//! `import`: from the reports of real nodes to their differences, and to a replay.

use crate::desk::Desk;

/// A `lime-report` of a router that runs both of upstream's programs. `hosts` are Lua's entries, each a
/// key, an author, a value and a TTL.
fn report(name: &str, hosts: &[(&str, &str, u8, u8)]) -> String {
    let host = |(key, author, data, ttl): &(&str, &str, u8, u8)| {
        format!(r#""{key}":{{"author":"{author}","data":{data},"bleachTTL":{ttl}}}"#)
    };
    format!(
        "### CMD echo hostname\n{name}\n### CMD shared-state-async dump links\n\
         [{{\"key\":\"k\",\"value\":{{\"mAuthor\":\"mill\",\"mTtl\":2000,\"mData\":1}}}}]\n\
         ### FILE /var/shared-state/data/hosts.json\n{{{}}}\n",
        Vec::from_iter(hosts.iter().map(host)).join(",")
    )
}

/// Imports two routers, of which `well` is behind in each way that there is.
fn village() -> (Desk, String) {
    let desk = Desk::new("");
    let all = [
        ("a", "far", 1, 25),
        ("b", "far", 1, 25),
        ("c", "mill", 1, 25),
        ("d", "mill", 2, 25),
        ("e", "mill", 1, 25),
    ];
    desk.write("mill", &report("mill", &all));
    desk.write("well", &report("well", &[("d", "mill", 1, 24), ("e", "mill", 1, 10)]));
    let (code, said) = desk.run(&["import", "mill", "well", "--output", "village"], "");
    assert_eq!(code, 0, "{said}");
    (desk, said)
}

#[test]
fn it_lists_what_differs_by_type_and_author() {
    let (desk, said) = village();
    let wanted = "hosts differs: 2 entries on well; 5 entries on mill\n  \
        well lacks 3 entries: 2 by far and 1 by mill\n  \
        well has another value for 1 entry: 1 by mill\n  \
        well has 1 entry with over 10 minutes less to live: 1 by mill\n\
        the reports agree on 1 type: links\n";
    assert!(said.contains(wanted), "{said}");
    assert!(desk.read("village/differences.txt").contains("hosts: well lacks b by far\n"));
}

#[test]
fn each_router_is_replayed_as_the_programs_that_it_ran() {
    let (desk, said) = village();
    assert!(said.contains("well runs Lua and C++"), "{said}");
    let scenario: toml::Table = desk.read("village/scenario.toml").parse().unwrap();
    let programs = ["well", "well-cpp"].map(|node| scenario["nodes"][node]["program"].as_str());
    assert_eq!(programs, [Some("lua"), Some("cpp")]);
    let (code, said) = desk.run(&["run", "village/scenario.toml"], "");
    let agreed = "2 nodes on 5 entries in 1 type and 2 nodes on 1 entry in 1 type";
    assert!(code == 0 && said.contains("in the simulator") && said.contains(agreed), "{said}");
    let (code, said) = desk.run(&["run", "village/scenario.toml", "--backend", "netns"], "");
    assert!(code == 2 && said.contains("--upstream"), "{said}");
    let (code, said) = desk.run(&["run", "village/upgraded.toml", "--backend", "sim"], "");
    assert!(code == 0 && said.contains("2 nodes agree on 6 entries in 2 types"), "{said}");
}
