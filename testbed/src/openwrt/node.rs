//! What the testbed does on a node that runs its own procd, by the scripts in `qemu/openwrt/`.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::backend::Output;
use crate::bundle::{Content, Item};
use crate::netns::machine::{Machine, Site};
use crate::scenario::Program;
use crate::waiting::wait_for;

/// Seconds that a first boot may take on an emulated CPU of a busy host.
const BOOT: u64 = 600;
const BINARY: &str = "/usr/bin/shared-state";
/// It sorts before `91_lime-config`.
const FIRST_BOOT: &str = "/etc/uci-defaults/90_testbed";

/// A command for a root file system, which shares nothing of the host's environment.
pub fn command(arguments: &[&str]) -> Command {
    let mut command = Command::new(arguments[0]);
    command.args(&arguments[1..]).env_clear().env("HOME", "/root");
    command.env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin:/testbed");
    command
}

/// A package as a file in a node's folder. Its ending tells the node which kind it is.
pub fn package(folder: &str, file: &Path) -> Result<Item> {
    let bytes = fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    let path =
        Path::new(folder).join("package").with_extension(file.extension().unwrap_or_default());
    Ok(Item::new(path, Content::File(bytes, 0o644)))
}

/// The command that has the services among these files start at boot.
pub fn enable_services(items: &[Item]) -> Result<String> {
    let is_service = |item: &&Item| item.path.parent() == Some(Path::new("/etc/init.d"));
    let names = items.iter().filter(is_service).filter_map(|item| item.path.file_name()?.to_str());
    Ok(format!("adopt-image enable {}", shlex::try_join(names)?))
}

/// The protocols, as `image-network` takes them.
fn protocols(site: &Site) -> String {
    let (babeld, batman) = (site.routing.has_babeld(), site.routing.has_batman());
    let all = [(babeld, "babeld"), (batman, "batman-adv"), (batman || site.has_cloud, "cloud")];
    let used: Vec<&str> = all.iter().filter(|each| each.0).map(|each| each.1).collect();
    format!("'{}'", used.join(","))
}

/// The script that gives a node its name and its network at its first boot. `has_vlans` says that of
/// the other nodes.
pub fn first_boot(site: &Site, has_vlans: impl Fn(usize) -> bool) -> Result<Item> {
    let links: Vec<&str> = site.ports.iter().map(|port| port.kind(&has_vlans)).collect();
    let (name, number) = (shlex::try_quote(&site.node.hostname)?, site.index + 1);
    let arguments = format!("{name} {number} {} {}", protocols(site), links.join(" "));
    let script = format!("PATH=$PATH:/testbed:/tmp/testbed\nimage-network configure {arguments}\n");
    Ok(Item::program(FIRST_BOOT, script))
}

fn script(machine: &impl Machine, script: &str) -> Result<String> {
    machine.run_script(script)?.success()
}

fn holds(machine: &impl Machine, test: &str) -> Result<bool> {
    Ok(machine.run(&["sh", "-c", test], "")?.code == Some(0))
}

/// How many boots a node's system log shows the end of.
pub fn boots(log: &Path) -> usize {
    let log = fs::read(log).unwrap_or_default();
    String::from_utf8_lossy(&log).matches("procd: - init complete -").count()
}

/// Returns once procd has started every service, which its `log` had shown for `earlier` boots.
pub fn await_boot(machine: &impl Machine, log: &Path, earlier: usize) -> Result<()> {
    let mut asked = Instant::now();
    wait_for("procd to start every service", BOOT, || {
        // Each command takes time from the boot.
        if asked.elapsed().as_secs() >= 10 {
            // Without input it would need /dev/null, which is gone while procd makes /dev anew.
            let ran = machine.run(&["true"], "\n").and_then(Output::success);
            ran.context("it stopped in the middle of its boot")?;
            asked = Instant::now();
        }
        Ok(boots(log) > earlier)
    })
}

/// Fails if the image cannot run the scenario's routing. lime-config skips a protocol that it lacks.
fn check_routing(machine: &impl Machine, site: &Site) -> Result<()> {
    let (babeld, batman) = (site.routing.has_babeld(), site.routing.has_batman());
    let all = [(babeld, "babeld", "babeld"), (batman, "batctl", "batadv")];
    for (_, program, module) in all.into_iter().filter(|each| each.0) {
        let lacks = |package: &str| format!("the image lacks {package}, which 'routing' needs");
        ensure!(holds(machine, &format!("command -v {program}"))?, lacks(program));
        let test =
            format!("[ ! -x /usr/bin/lime-config -o -f /usr/lib/lua/lime/proto/{module}.lua ]");
        ensure!(holds(machine, &test)?, lacks(&format!("lime-proto-{module}")));
    }
    Ok(())
}

/// Fails if the first boot has not set up the network. OpenWrt boots on after any such failure.
pub fn check_first_boot(machine: &impl Machine, site: &Site) -> Result<()> {
    check_routing(machine, site)?;
    // A script that has failed is still there, and says why when it runs again.
    let check =
        format!("[ ! -e {FIRST_BOOT} ] || {{ sh {FIRST_BOOT}; exit 1; }}; image-network check");
    script(machine, &check).map(drop).context("its network was not set up")
}

/// Returns once the node's daemon answers.
pub fn await_services(machine: &impl Machine, program: Program) -> Result<()> {
    let is_lua = format!("head -n 1 {BINARY} | grep -q '^#!.*lua'");
    let (is_there, missing, answers) = match program {
        Program::Native => (
            format!("[ -x {BINARY} ] && ! {is_lua}"),
            "the package under test is not shared-state-rs: check --package",
            // Before there is a socket, a command would take the store from under the starting daemon.
            "[ -S /var/run/shared-state/control ] && shared-state peers",
        ),
        Program::Cpp => (
            format!("[ -f {BINARY}-async -a ! -L {BINARY}-async ]"),
            "the image lacks upstream's package shared-state-async",
            "grep -q ':0DA2 .* 0A ' /proc/net/tcp6",
        ),
        Program::Lua => (is_lua, "the image lacks upstream's package shared-state", "pidof uhttpd"),
    };
    ensure!(holds(machine, &is_there)?, missing);
    wait_for("the daemon to start", 120, || holds(machine, answers))
}

pub fn restart(machine: &impl Machine, program: Program) -> Result<()> {
    let restart = match program {
        Program::Native => "/etc/init.d/shared-state restart",
        _ => "[ ! -x /etc/init.d/shared-state-async ] || /etc/init.d/shared-state-async restart",
    };
    script(machine, restart)?;
    await_services(machine, program)
}

/// Has its programs read the config again. The C++ program does so only as it starts.
pub fn reload(machine: &impl Machine, program: Program) -> Result<()> {
    if program != Program::Native {
        return restart(machine, program);
    }
    script(machine, "/etc/init.d/shared-state reload")?;
    crate::netns::machine::await_reload(machine)
}

/// Installs a package with the node's own package manager, or replaces the binary with any other file.
pub fn upgrade(machine: &impl Machine, file: &Path) -> Result<()> {
    if !file.extension().is_some_and(|end| end == "ipk" || end == "apk") {
        script(machine, "adopt-image stop")?;
        machine.put(&[Item::program(BINARY, fs::read(file)?)])?;
        return restart(machine, Program::Native);
    }
    machine.put(&[package("/tmp", file)?])?;
    script(machine, "adopt-image install /tmp/package.?pk; rm /tmp/package.?pk")?;
    await_services(machine, Program::Native)
}

pub fn routes(machine: &impl Machine, site: &Site) -> Result<usize> {
    Ok(script(machine, &format!("image-network routes {}", protocols(site)))?.trim().parse()?)
}

/// What shared-state has said, in the system log of a node that began with this program.
pub fn daemon_said(line: &str, program: Program) -> Option<&str> {
    let theirs = || line.split_once("shared-state-async[").filter(|_| program != Program::Native);
    Some(line.split_once("shared-state[").or_else(theirs)?.1.split_once("]: ")?.1)
}
