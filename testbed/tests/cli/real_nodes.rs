//! What can be checked of real nodes without OpenWrt's programs. `ci/test-libremesh` does the rest.

use crate::desk::{Desk, pair};

/// Runs steps on a built-in node that has the scripts of real nodes, and programs made of these scripts.
fn with_scripts(programs: &[(&str, &str)], steps: &str) {
    let desk = Desk::new(&pair(&format!("install = {{ on = 'a', from = 'files' }}\n{steps}")));
    for (name, script) in programs {
        desk.write(&format!("files/usr/bin/{name}"), &format!("#!/bin/sh\n{script}\n"));
    }
    desk.write("files/etc/config/network", "config device\nconfig interface 'lan'\n");
    desk.shell("cp \"$PROJECT\"/../qemu/openwrt/* files/usr/bin");
    desk.expect(0, &[]);
}

#[test]
fn each_link_gets_its_protocols_in_lime_node() {
    let steps = r#"run = { on = 'a', script = 'image-network configure tower 258 babeld,batman-adv,cloud vlan lan plain' }
        expect_output = { on = 'a', script = 'uci show lime-node | sed -n "s/.*\(protocols\|ipv4_address\)=//p"', within = 0, equals = "'10.13.1.2/15'\n'lan' 'anygw' 'batadv:%N1' 'babeld:17'\n'batadv:%N1' 'babeld:17'\n'lan'\n'babeld:0'" }"#;
    with_scripts(&[("lime-config", "")], steps);
}

#[test]
fn a_node_that_lime_config_has_not_set_up_is_refused_with_the_cause() {
    let steps = "run = { on = 'a', script = 'image-network configure a 1 babeld plain' }
        expect_output = { on = 'a', script = 'image-network check 2>&1 || echo refused', within = 0, contains = \"no such module\\nrefused\" }
        run = { on = 'a', script = 'uci set network.lan.ipaddr=10.100.1.2; image-network check' }";
    let programs =
        [("lime-config", "echo no such module"), ("ifstatus", ""), ("jsonfilter", "echo true")];
    with_scripts(&programs, steps);
}

#[test]
fn a_package_for_the_other_package_manager_is_refused() {
    let steps = "expect_output = { on = 'a', script = 'adopt-image install p.ipk 2>&1', within = 0, contains = 'give it an .apk file' }
        run = { on = 'a', script = 'adopt-image install p.apk; grep -q \"^add .* p.apk$\" /tmp/asked' }";
    with_scripts(&[("apk", "echo \"$@\" >/tmp/asked")], steps);
}

#[test]
fn the_scenarios_for_libremesh_are_valid_and_ask_for_an_image() {
    let desk = Desk::new("");
    for name in ["plug-ins", "migration"] {
        let file = format!("{}/scenarios/libremesh/{name}.toml", env!("CARGO_MANIFEST_DIR"));
        let (code, said) = desk.run(&["run", &file], "");
        assert!(code == 2 && said.contains("--image"), "{name}: {said}");
    }
}

#[test]
fn a_folder_that_is_no_openwrt_root_is_refused() {
    let desk = Desk::new(&pair("wait = 0"));
    desk.write("p.ipk", "");
    for (added, lacking) in
        [("etc/passwd", "has no /sbin/procd"), ("sbin/procd", "has no /sbin/init")]
    {
        desk.write(&format!("root/{added}"), "");
        let said = desk.expect(2, &["--image", "root", "--ipk", "p.ipk"]);
        let cause = if nix::unistd::geteuid().is_root() { lacking } else { "run as root" };
        assert!(said.contains(cause), "{said}");
    }
}

#[test]
fn packages_need_an_image() {
    let desk = Desk::new(&format!("packages = ['pirania']\n{}", pair("wait = 0")));
    assert!(desk.expect(2, &[]).contains("'packages' needs --image"));
    assert!(desk.expect(2, &["--backend", "sim"]).contains("no 'packages'"));
}
