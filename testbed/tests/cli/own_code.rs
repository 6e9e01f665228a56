//! Nodes' own roots, and the steps that put programs there.

use std::path::Path;

use crate::desk::{Desk, pair};

#[test]
fn what_a_hook_writes_stays_on_its_node() {
    let desk = Desk::new("");
    let name = format!("hook{}", desk.0.path().file_name().unwrap().display());
    let folders = ["/", "/tmp/", "/etc/", "/usr/bin/", "/var/", "/www/"];
    let places = folders.map(|folder| format!("{folder}{name}")).join(" ");
    desk.write("hook", &format!("#!/bin/sh\ntouch {places}\n"));
    let steps = format!(
        "install = {{ on = 'a', from = 'hook', to = '/etc/shared-state/hooks/t/' }}
         write = {{ on = 'b', type = 't', key = 'k', value = 1 }}
         expect_output = {{ on = 'a', script = 'ls {places} && echo all', contains = 'all' }}
         run = {{ on = 'b', script = 'for place in {places}; do [ ! -e $place ]; done' }}
         run = {{ on = 'b', script = '! touch /rom{}/s.toml' }}",
        desk.0.path().display()
    );
    desk.write("s.toml", &pair(&steps));
    desk.expect(0, &[]);
    assert!(places.split(' ').all(|place| !Path::new(place).exists()));
}

#[test]
fn a_power_cut_takes_what_is_in_ram_and_a_wipe_the_rest() {
    let steps = "run = { on = 'a', script = 'touch /tmp/x /var/x /etc/x /www/x' }
        power_off = 'a'
        power_on = 'a'
        run = { on = 'a', script = 'ls /etc/x /www/x; [ ! -e /tmp/x -a ! -e /var/x ]' }
        wipe = 'a'
        power_on = 'a'
        run = { on = 'a', script = '[ ! -e /etc/x -a ! -e /www/x ]' }";
    Desk::new(&pair(steps)).expect(0, &[]);
}

#[test]
fn the_example_plug_in_passes_from_a_copy_and_fails_with_a_bug_in_its_hook() {
    let desk = Desk::new("");
    desk.shell("cp -R \"$PROJECT/example-plugin\" mine");
    let run = || desk.run(&["run", "mine/scenario.toml"], "");
    let (code, said) = run();
    assert_eq!(code, 0, "{said}");
    desk.shell(
        "sed -i 's/$2 < low/$2 > low/' mine/files/usr/share/shared-state/hooks/battery/list-low
         sed -i '/equals/s/ }$/, within = 3 }/' mine/scenario.toml",
    );
    let (code, said) = run();
    assert!(code == 1 && said.contains("prints 'tower'"), "{said}");
    assert!(desk.read("runs/mine/nodes/tower/files/tmp/low-batteries").contains("school"));
}

#[test]
fn an_ipk_is_unpacked_and_set_up() {
    let steps = "install = { on = 'b', from = 'p.ipk' }
        run = { on = 'b', script = 'greet; ls /tmp/default /tmp/own; [ ! -e /etc/uci-defaults/d ]' }
        run = { on = 'a', script = '! greet' }";
    let desk = Desk::new(&pair(steps));
    desk.write("data/usr/bin/greet", "#!/bin/sh\n");
    desk.write("data/etc/uci-defaults/d", "touch /tmp/default\n");
    desk.write("control/postinst", "#!/bin/sh\ndefault_postinst\n");
    desk.write("control/postinst-pkg", "#!/bin/sh\ntouch /tmp/own\n");
    desk.shell(
        "for part in data control; do tar -czf $part.tar.gz -C $part .; done
         tar -czf p.ipk ./data.tar.gz ./control.tar.gz",
    );
    desk.expect(0, &[]);
}

#[test]
fn files_that_cannot_be_installed_are_refused_before_the_start() {
    let desk = Desk::new("");
    desk.write("windows/etc/hook", "#!/bin/sh\r\n");
    desk.write("junk.ipk", "junk");
    for (fields, cause) in [
        ("from = 'windows'", "Windows line ends"),
        ("from = 'junk.ipk'", "it is no ipk"),
        ("from = 'absent'", "No such file"),
        ("from = 's.toml'", "give 'to'"),
        ("from = 's.toml', to = '/etc/../../x'", "has '..'"),
    ] {
        desk.write("s.toml", &pair(&format!("install = {{ on = '*', {fields} }}")));
        let said = desk.expect(2, &[]);
        assert!(said.contains("s.toml:4: install") && said.contains(cause), "{said}");
    }
    assert!(!desk.path("runs").exists());
}

#[test]
fn a_type_that_steps_and_scripts_both_write_has_to_be_called_scripted() {
    let steps = "write = { on = 'a', type = 't', key = 'k', value = 1 }
        run = { on = 'b', script = 'shared-state multiwriter set t own 2' }
        expect_value = { type = 't', key = 'own', value = 2 }";
    let desk = Desk::new(&pair(steps));
    assert!(desk.expect(1, &[]).contains("every value shown was written"));
    desk.write("s.toml", &format!("scripted = ['t']\n{}", pair(steps)));
    desk.expect(0, &[]);
}

#[test]
fn an_upgrade_changes_the_binary_and_keeps_the_data() {
    let steps = "cut = '*'
        write = { on = 'a', type = 't', key = 'k', value = 1 }
        upgrade = { on = 'a', binary = 'other' }
        expect_log = { on = 'a', contains = 'the other one', times = 1 }
        expect_value = { on = 'a', type = 't', key = 'k', value = 1 }
        upgrade = { on = 'a' }
        expect_log = { on = 'a', contains = 'Listening', times = 3 }
        expect_log = { on = 'a', contains = 'the other one', times = 1 }";
    let desk = Desk::new(&pair(steps));
    let real = Path::new(env!("CARGO_BIN_EXE_testbed")).with_file_name("shared-state");
    let script = r#"[ "$1" != daemon ] || echo the other one >&2
        case $0 in *-multiwriter) set -- multiwriter "$@" ;; esac"#;
    desk.write("other", &format!("#!/bin/sh\n{script}\nexec '/rom{}' \"$@\"\n", real.display()));
    desk.expect(0, &[]);
}

#[test]
fn a_node_meets_neither_the_others_processes_and_files_nor_the_hosts_settings() {
    let steps = r#"run = { on = 'a', script = 'touch /tmp/own; sleep 600 &' }
        expect_output = { on = 'a', script = 'cat /proc/[0-9]*/comm | grep -cx sleep', equals = '1' }
        expect_output = { on = 'b', script = 'cat /proc/[0-9]*/comm | grep -x -e sleep -e shared-state', equals = 'shared-state' }
        expect_output = { on = 'b', script = 'ls /rom/run', equals = '' }
        run = { on = 'b', script = 'echo 1 >/proc/sys/net/ipv4/ip_forward; [ ! -w /proc/sys/vm/swappiness ]' }
        run = { on = 'b', script = '[ $((0x$(sed -n "s/^CapEff:.//p" /proc/self/status) >> 25 & 1)) = 0 ]' }"#;
    Desk::new(&pair(steps)).expect(0, &[]);
}

#[test]
fn equals_is_not_met_by_an_error_message_or_a_failing_script() {
    for script in ["cat /tmp/tower", "echo tower; false", "echo towers"] {
        let fields = format!("on = 'a', script = '{script}', equals = 'tower', within = 0");
        Desk::new(&pair(&format!("expect_output = {{ {fields} }}"))).expect(1, &[]);
    }
}

#[test]
fn a_hook_that_fails_or_cannot_run_breaks_the_run() {
    let steps = "install = { on = 'b', from = 'hook', to = '/etc/shared-state/hooks/t/' }
        write = { on = 'a', type = 't', key = 'k', value = 1 }
        expect_output = { on = 'b', script = 'shared-state status', contains = '/hooks/t/hook' }";
    let desk = Desk::new(&pair(steps));
    desk.write("hook", "#!/bin/sh\nexit 3\n");
    for change in [":", "chmod -x hook"] {
        desk.shell(change);
        assert!(desk.expect(1, &[]).contains("no hook or publisher is failing: on b"));
    }
}

#[test]
fn a_set_up_script_has_uci_services_and_lua_modules_or_the_step_fails() {
    let steps = r#"install = { on = 'a', from = 'files' }
        expect_output = { on = 'a', script = 'uci show p | sort -u', equals = "p.s.many='x' 'y z'\np.s=kind" }
        expect_output = { on = 'a', script = 'shared-state-async set made k 1; lua5.1 /usr/bin/p', equals = '1' }"#;
    let desk = Desk::new(&pair(steps));
    let script = "touch /etc/config/p
        uci -q batch <<END
            set p.gone=kind
            set p.s=kind
            set p.s.one=1
            add_list p.s.many=x
            add_list p.s.many='y z'
            delete p.gone
            delete p.s.one\nEND
        uci set shared-state.made=dataType
        for option in name=made scope=all ttl=60 update_interval=5; do uci set shared-state.made.$option; done
        /etc/init.d/shared-state reload && /etc/init.d/cron restart";
    desk.write("files/etc/uci-defaults/p", script);
    desk.write("files/usr/lib/lua/own.lua", "return require('luci.jsonc').parse('{\"k\": 1}')");
    desk.write("files/usr/bin/p", "print(require('own').k)");
    desk.expect(0, &[]);
    desk.write("files/etc/uci-defaults/p", "uci revert p\nexit 0\n");
    assert!(desk.expect(1, &[]).contains("has no command 'revert'"));
}
