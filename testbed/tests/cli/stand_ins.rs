//! What the built-in nodes have in common with a router.

use crate::desk::{Desk, pair};

/// Runs a probe from `stand-ins/` on a node, and compares what it prints with a recording.
fn prints_as_on_openwrt(command: &str, probe: &str, recording: &str) {
    let desk = Desk::new(&pair(&format!(
        "install = {{ on = 'a', from = 'probes', to = '/root' }}
         run = {{ on = 'a', script = '{command} /root/{probe} | diff /root/{recording} -' }}"
    )));
    desk.shell("cp -R \"$PROJECT/tests/cli/stand-ins\" probes");
    desk.expect(0, &[]);
}

#[test]
fn uci_answers_as_the_real_one() {
    prints_as_on_openwrt("sh", "uci.sh", "uci.txt");
}

#[test]
fn jsonc_answers_as_the_real_one() {
    prints_as_on_openwrt("lua5.1", "jsonc.lua", "jsonc.txt");
}

#[test]
fn lua_looks_for_modules_in_c_where_a_router_has_them() {
    let steps = r#"run = { on = 'a', script = 'echo >/usr/lib/lua/nixio.so' }
        expect_output = { on = 'a', script = 'lua5.1 -l nixio -e ""', contains = "from file '/usr/lib/lua/nixio.so'", within = 0 }"#;
    Desk::new(&pair(steps)).expect(0, &[]);
}

#[test]
fn a_plug_in_finds_the_config_and_the_folder_of_dnsmasq() {
    let steps = r#"run = { on = 'a', script = 'uci set "dhcp.@dnsmasq[0].dhcphostsfile=/tmp/remote"; touch /var/hosts/own' }
        expect_output = { on = 'a', script = 'uci get "dhcp.@dnsmasq[0].dhcphostsfile"', equals = '/tmp/remote' }"#;
    Desk::new(&pair(steps)).expect(0, &[]);
}

#[test]
fn both_kinds_of_publisher_run_at_boot() {
    let steps = "install = { on = 'a', from = 'files' }
        power_off = 'a'
        power_on = 'a'
        expect_output = { on = 'a', script = 'cat /tmp/etc /tmp/usr', equals = 'etcusr' }";
    let desk = Desk::new(&pair(steps));
    for (folder, name) in [("etc", "etc"), ("usr/share", "usr")] {
        let script = format!("#!/bin/sh\nprintf {name} >/tmp/{name}\n");
        desk.write(&format!("files/{folder}/shared-state/publishers/p"), &script);
    }
    desk.expect(0, &[]);
}

#[test]
fn configure_keeps_the_types_that_a_plug_in_has_added() {
    let steps = "install = { on = 'a', from = 'files' }
        configure = { on = 'a', config = 'option hostname renamed' }
        run = { on = 'a', script = 'shared-state-async set battery k 1' }
        expect_value = { on = 'a', type = 'battery', key = 'k', value = 1, author = 'renamed' }";
    let desk = Desk::new(&format!("expiring = {{ battery = 4000 }}\n{}", pair(steps)));
    desk.shell("cp -R \"$PROJECT/example-plugin/files\" files");
    desk.expect(0, &[]);
}
