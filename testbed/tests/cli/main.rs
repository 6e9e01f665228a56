//! The testbed as its users run it. These need the router binary beside it, as
//! `cargo test --workspace` leaves it, tshark, and root or user namespaces.

mod desk;
mod failures;
mod imports;
mod own_code;
mod real_nodes;
mod stand_ins;
mod survey;
mod terminal;

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::time::{Duration, Instant};

use desk::{Desk, PAIR, WRITE};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

#[test]
fn a_run_leaves_logs_junit_a_report_and_the_command_that_repeats_it() {
    let desk = Desk::new(&format!("{PAIR}{WRITE}[[step]]\nexpect_agreement = {{}}"));
    let (code, said) = desk.run(&["run", "s.toml", "--seed", "7"], "");
    assert_eq!(code, 0, "{said}");
    assert!(desk.read("runs/s/nodes/b/shared-state.log").contains("peer a found"));
    assert!(desk.read("runs/s/junit.xml").contains(r#"failures="0""#));
    assert!(desk.read("runs/s/report.html").contains("&quot;hello&quot;"));
    assert!(desk.read("runs/s/repeat.sh").ends_with("/testbed run s.toml --seed 7\n"));
    assert!(desk.read("runs/s/nodes/b/status.txt").starts_with("Node   b, "));
    assert!(!desk.path("runs/s/why.txt").exists() && !desk.path("runs/s/nodes/b/files").exists());
    assert_eq!(desk.processes(), 0);
    assert!(desk.shell("cp runs/s/repeat.sh runs; cd runs; ./repeat.sh").contains("s ... ok"));
}

#[test]
fn it_tells_its_version() {
    let version = format!("shared-state-testbed {}\n", env!("CARGO_PKG_VERSION"));
    assert_eq!(Desk::new("").run(&["--version"], ""), (0, version));
}

#[test]
fn a_broken_expectation_exits_1_and_names_its_line_on_each_backend() {
    let expect =
        "expect_value = { on = 'b', type = 't', key = 'k', value = 'hello', within = 0.2 }";
    let desk = Desk::new(&format!("{PAIR}[[step]]\ncut = '*'\n{WRITE}[[step]]\n{expect}"));
    for backend in ["netns", "sim"] {
        let (code, said) = desk.run(&["run", "s.toml", "--backend", backend], "");
        assert_eq!(code, 1, "{said}");
        assert!(said.contains("s.toml:8: expected that k is") && said.contains("b has nothing"));
        assert!(desk.read("runs/s/junit.xml").contains("<failure"));
        let why = desk.read("runs/s/why.txt");
        assert!(why.contains("the link a–b is cut") && said.contains(&why), "{said}");
        assert!(!said.contains("ok: no acknowledged write is lost"), "{said}");
    }
}

#[test]
fn a_backend_refuses_a_step_that_it_cannot_do_before_anything_starts() {
    let steps =
        "[[step]]\nclock = { on = 'a', year = 1970 }\n[[step]]\nrun = { on = 'b', script = ':' }";
    let desk = Desk::new(&format!("{PAIR}{steps}"));
    for (backend, refusal) in [
        ("netns", "s.toml:4: the netns backend cannot do the step 'clock' on a"),
        ("sim", "s.toml:6: the sim backend cannot do the step 'run' on b"),
    ] {
        let outcome = desk.run(&["run", "s.toml", "--backend", backend], "");
        assert_eq!(outcome, (2, format!("testbed: {refusal}\n")));
    }
    assert!(!desk.path("runs").exists());
}

#[test]
fn no_process_outlives_ctrl_c_or_a_kill() {
    let stray = "[[step]]\nrun = { on = 'a', script = 'setsid sleep 600 >/dev/null 2>&1 &' }\n";
    let desk = Desk::new(&format!("{PAIR}{stray}[[step]]\nwait = 600"));
    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let mut child = desk.command(&["run", "s.toml"]).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().contains("a ran setsid")));
        // The testbed on both sides of its namespaces, two daemons, and the stray.
        assert!(desk.processes() >= 4);
        kill(Pid::from_raw(child.id() as i32), signal).unwrap();
        assert!(!child.wait().unwrap().success());
        assert_eq!(desk.path("runs/s/report.html").exists(), signal == Signal::SIGINT);
        let began = Instant::now();
        while desk.processes() > 0 {
            assert!(began.elapsed() < Duration::from_secs(60), "processes are left");
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

#[test]
fn up_takes_faults_and_commands_by_hand() {
    let desk = Desk::new(&format!("{PAIR}{WRITE}"));
    let input = "agree\ncut a b\non b shared-state multiwriter set t k by-hand\nheal a b\n\
        expect_value = { on = 'a', type = 't', key = 'k', value = 'by-hand' }\ncut a x\n\
        shell a\necho \"inside $(uname -n)\"\n";
    let (code, said) = desk.run(&["up", "s.toml"], input);
    assert_eq!(code, 0, "{said}");
    assert!(said.contains(r#"ok: k is "by-hand" on a"#) && said.contains("no node 'x'"), "{said}");
    assert!(said.contains("inside a"), "{said}");
}

#[test]
fn lime_reports_import_and_converge_and_their_text_stays_text() {
    let (desk, reports) =
        (Desk::new(""), Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/reports"));
    let [plain, markdown] = ["plain.txt", "markdown.md"].map(|name| reports.join(name));
    let import =
        ["import", plain.to_str().unwrap(), markdown.to_str().unwrap(), "--output", "village"];
    let (code, said) = desk.run(&import, "");
    assert!(code == 0 && said.contains("link mill–_b_ridge__b_"), "{said}");
    assert!(!said.contains("assumed"), "{said}");
    assert!(desk.run(&import, "").1.contains("exists"));
    let (code, said) = desk.run(&["run", "village/upgraded.toml", "--routing", "none"], "");
    assert!(code == 0 && said.contains("2 nodes agree on 5 entries in 3 types"), "{said}");
    let page = desk.read("runs/upgraded/report.html");
    assert!(page.contains("&lt;script&gt;alert(1)") && page.contains("&lt;i&gt;ridge"));
    assert!(!page.contains("<script") && !page.contains("<i>"));
}

#[test]
fn the_products_own_reports_import_without_their_key() {
    let key = "5a".repeat(32);
    let desk = Desk::new("");
    let report = "shared-state report >/tmp/report.json";
    let scenario = format!(
        "config = \"option key {key}\\noption max_types 77\"\n{PAIR}{WRITE}\
         [[step]]\nrun = {{ on = 'b', script = 'shared-state set leases k 1' }}\n\
         [[step]]\nexpect_agreement = {{}}\n[[step]]\nrun = {{ on = '*', script = '{report}' }}"
    );
    fs::write(desk.path("s.toml"), scenario).unwrap();
    desk.expect(0, &["--keep-files"]);
    let [a, b] = ["a", "b"].map(|node| format!("runs/s/nodes/{node}/files/tmp/report.json"));
    let (code, said) = desk.run(&["import", &a, &b, "--output", "again"], "");
    assert!(code == 0 && said.contains("link a–b") && !said.contains("assumed"), "{said}");
    let imported = desk.read("again/scenario.toml");
    assert!(imported.contains("max_types '77'") && !imported.contains(&key), "{imported}");
    let (code, said) = desk.run(&["run", "again/scenario.toml", "--backend", "sim"], "");
    assert!(code == 0 && said.contains("2 nodes agree on 2 entries in 2 types"), "{said}");
}
