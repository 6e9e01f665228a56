//! Runs the testbed again as the first process of namespaces of its own. No packet can leave them,
//! and when that process ends, however it does, the kernel ends all the others.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getegid, geteuid};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};

const INSIDE: &str = "SHARED_STATE_TESTBED_INSIDE";
const STOPS: [i32; 3] = [SIGINT, SIGTERM, SIGHUP];

static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Fails once the user has pressed Ctrl-C. Every loop that waits calls it.
pub fn check_interrupt() -> Result<()> {
    ensure!(!INTERRUPTED.load(Ordering::Relaxed), "interrupted");
    Ok(())
}

/// Forgets a Ctrl-C that was meant for a shell on a node.
pub fn clear_interrupt() {
    INTERRUPTED.store(false, Ordering::Relaxed);
}

pub fn is_inside() -> bool {
    env::var_os(INSIDE).is_some() && std::process::id() == 1
}

pub fn mount_new(kind: &str, target: impl AsRef<Path>) -> Result<()> {
    let target = target.as_ref();
    mount(Some(kind), target, Some(kind), MsFlags::empty(), None::<&str>)
        .with_context(|| format!("cannot mount {kind} on {}", target.display()))
}

/// Returns only inside the namespaces, with `variable` in the environment there. The process must
/// have no other thread yet.
pub fn enter_with(variable: (&str, OsString)) -> Result<()> {
    if !is_inside() {
        std::process::exit(supervise(variable)?);
    }
    nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
    for signal in STOPS {
        signal_hook::flag::register(signal, INTERRUPTED.clone())?;
    }
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most.min(65_536), most)?;
    mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_PRIVATE, None::<&str>)?;
    mount_new("proc", "/proc")?;
    // Each node's root has thousands of links.
    mount(Some("tmpfs"), "/run", Some("tmpfs"), MsFlags::empty(), Some("nr_inodes=0"))
        .context("cannot mount tmpfs on /run")
}

fn supervise(variable: (&str, OsString)) -> Result<i32> {
    let (user, group) = (geteuid(), getegid());
    if !user.is_root() {
        unshare(CloneFlags::CLONE_NEWUSER)
            .map_err(std::io::Error::from)
            .and_then(|()| fs::write("/proc/self/setgroups", "deny"))
            .and_then(|()| fs::write("/proc/self/uid_map", format!("0 {user} 1")))
            .and_then(|()| fs::write("/proc/self/gid_map", format!("0 {group} 1")))
            .context("cannot create a user namespace: allow those, or run as root")?;
    }
    unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWPID)
        .context("cannot create namespaces: in a container, that takes CAP_SYS_ADMIN")?;
    let mut signals = signal_hook::iterator::Signals::new(STOPS.iter().chain(&[SIGCHLD]))?;
    // babeld, nft and tc are there, which an ordinary user's PATH may leave out.
    let path = format!("{}:/usr/sbin:/sbin", env::var("PATH").unwrap_or_default());
    let mut inner = Command::new(env::current_exe()?);
    inner.envs([variable]);
    let mut inner =
        inner.args(env::args_os().skip(1)).env(INSIDE, "1").env("PATH", path).spawn()?;
    loop {
        if let Some(status) = inner.try_wait()? {
            return Ok(status.code().unwrap_or(128 + status.signal().unwrap_or_default()));
        }
        if signals.wait().any(|signal| signal != SIGCHLD) {
            kill(Pid::from_raw(inner.id() as i32), Signal::SIGINT)?;
        }
    }
}
