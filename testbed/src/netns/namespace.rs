//! One node's network, mount, hostname and PID namespaces, and the processes in them.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result, ensure};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};

use super::isolation::mount_new;
use crate::backend::Output;
use crate::threads::join;
use crate::waiting::wait_for;

/// What root could do to the host from inside the namespaces, by a router's everyday commands.
const OVER_THE_HOST: [CapabilitySet; 4] = [
    CapabilitySet::SYS_TIME,
    CapabilitySet::SYS_MODULE,
    CapabilitySet::SYS_BOOT,
    CapabilitySet::SYS_RAWIO,
];
/// What an init would do to the host beside that: mount its devices and debugfs, and drain its log.
const INIT_OVER_THE_HOST: [CapabilitySet; 3] =
    [CapabilitySet::SYS_ADMIN, CapabilitySet::MKNOD, CapabilitySet::SYSLOG];
/// Seconds after which a scenario's script is ended.
const SCRIPT_LIMIT: u64 = 600;

/// They last as long as these handles, or any process in them.
pub struct Namespace {
    handles: Arc<[File; 3]>,
    /// The PID namespace, and its first process, which ends when its input is closed.
    pids: Arc<(File, First)>,
    /// The folder that is `/` inside, if that is not the host's.
    root: Option<PathBuf>,
}

struct First(Child);

impl Drop for First {
    fn drop(&mut self) {
        // One that has ended would stay a zombie.
        let _ = self.0.try_wait();
    }
}

/// An init that waits for its root to be made ready.
pub struct Held(ChildStdin);

impl Held {
    pub fn release(mut self) -> Result<()> {
        Ok(self.0.write_all(b"\n")?)
    }
}

/// Namespaces belong to a thread, so each visit gets a thread of its own.
fn on_own_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| join(scope.spawn(work)))
}

/// Sets a value below `/proc/sys/net` in the calling thread's network namespace.
pub fn sysctl(name: &str, value: &str) -> Result<()> {
    fs::write(format!("/proc/sys/net/{name}"), value).with_context(|| format!("cannot set {name}"))
}

impl Namespace {
    pub fn new(hostname: &str) -> Result<Self> {
        // It stays outside the other namespaces, so a power cut spares it. Orphans end up with it, and
        // leave no zombies since it ignores their end.
        let pids = on_own_thread(|| {
            unshare(CloneFlags::CLONE_NEWPID)?;
            let mut first = Command::new("env");
            first.args(["--ignore-signal=CHLD", "cat"]).stdin(Stdio::piped()).stdout(Stdio::null());
            let first = first.stderr(Stdio::null()).process_group(0).spawn()?;
            Ok((File::open("/proc/thread-self/ns/pid_for_children")?, First(first)))
        })?;
        on_own_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWUTS)?;
            nix::unistd::sethostname(hostname)?;
            // sysfs shows the interfaces of the namespace that mounted it.
            mount_new("sysfs", "/sys")?;
            sysctl("ipv6/conf/default/accept_dad", "0")?;
            sysctl("ipv6/conf/all/forwarding", "1")?;
            let open = |kind| File::open(format!("/proc/thread-self/ns/{kind}"));
            let handles = [open("net")?, open("uts")?, open("mnt")?].into();
            Ok(Self { handles, pids: pids.into(), root: None })
        })
    }

    /// The same namespaces, seen from inside a folder.
    pub fn rooted(&self, root: &Path) -> Self {
        Self { handles: self.handles.clone(), pids: self.pids.clone(), root: Some(root.into()) }
    }

    /// The same namespaces, with the host's root.
    pub fn unrooted(&self) -> Self {
        Self { handles: self.handles.clone(), pids: self.pids.clone(), root: None }
    }

    /// Namespaces for one boot, with this network and hostname, and with mounts and processes of their
    /// own. Once it is released, their first process runs `init` inside `root`.
    pub fn hold_boot(&self, root: &Path, init: &str, log: File) -> Result<(Self, Held)> {
        self.enter(|| {
            unshare(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWPID)?;
            let mut powers = OVER_THE_HOST.into_iter().chain(INIT_OVER_THE_HOST);
            powers.try_for_each(remove_capability_from_bounding_set)?;
            let mut first = Command::new("sh");
            first
                .args(["-c", r#"read -r _ && exec chroot "$@" </dev/null"#, "sh"])
                .arg(root)
                .arg(init);
            // With `container`, procd leaves /dev, /proc and /sys as it finds them.
            first
                .env_clear()
                .env("PATH", std::env::var_os("PATH").unwrap_or_default())
                .env("container", "testbed");
            first.stdin(Stdio::piped()).stdout(log.try_clone()?).stderr(log);
            let mut first = first.process_group(0).spawn()?;
            let held = Held(first.stdin.take().context("it has no input")?);
            let open = |kind| File::open(format!("/proc/thread-self/ns/{kind}"));
            let handles = [open("net")?, open("uts")?, open("mnt")?].into();
            let pids = (open("pid_for_children")?, First(first)).into();
            Ok((Self { handles, pids, root: None }, held))
        })
    }

    pub fn network(&self) -> RawFd {
        self.handles[0].as_raw_fd()
    }

    /// Does `work` inside. Sockets and processes that it makes stay there. Paths must be absolute.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        on_own_thread(|| {
            unshare(CloneFlags::CLONE_FS)?;
            self.handles.iter().try_for_each(|handle| setns(handle, CloneFlags::empty()))?;
            if let Some(root) = &self.root {
                std::os::unix::fs::chroot(root).and_then(|()| std::env::set_current_dir("/"))?;
            }
            work()
        })
    }

    /// Starts a process in a group of its own, so that Ctrl-C reaches only the testbed.
    pub fn spawn(&self, command: &mut Command) -> Result<Child> {
        let program = command.get_program().display().to_string();
        let spawned = self.enter(|| {
            setns(&self.pids.0, CloneFlags::empty())?;
            OVER_THE_HOST.into_iter().try_for_each(remove_capability_from_bounding_set)?;
            Ok(command.process_group(0).spawn()?)
        });
        spawned.with_context(|| format!("cannot run {program}"))
    }

    /// Runs a command to its end.
    pub fn run(&self, command: &mut Command, input: &str) -> Result<Output> {
        finish(self.spawn(piped(command))?, input)
    }

    /// Runs a user's script, which may never end, or leave a job behind that holds its output open.
    pub fn run_script(&self, command: &mut Command) -> Result<Output> {
        let file = || memfd_create("output", MFdFlags::MFD_CLOEXEC).map(File::from);
        let (stdout, stderr) = (file()?, file()?);
        command.stdin(Stdio::null()).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
        let mut child = self.spawn(command)?;
        wait_for("the script to end", SCRIPT_LIMIT, || Ok(child.try_wait()?.is_some()))
            .inspect_err(|_| _ = killpg(Pid::from_raw(child.id() as i32), Signal::SIGKILL))?;
        let text = |file: &File| -> Result<String> {
            let mut bytes = vec![0; file.metadata()?.len() as usize];
            file.read_exact_at(&mut bytes, 0)?;
            Ok(String::from_utf8_lossy(&bytes).into())
        };
        Ok(Output { code: child.wait()?.code(), stdout: text(&stdout)?, stderr: text(&stderr)? })
    }

    /// The processes inside. `/proc` shows only those that this run started.
    pub fn processes(&self) -> Result<Vec<Pid>> {
        let network = self.handles[0].metadata()?.ino();
        let inside = |entry: fs::DirEntry| {
            let pid = entry.file_name().to_str()?.parse().ok()?;
            let theirs = fs::metadata(entry.path().join("ns/net")).ok()?.ino();
            (theirs == network).then_some(Pid::from_raw(pid))
        };
        Ok(fs::read_dir("/proc")?.flatten().filter_map(inside).collect())
    }

    pub fn kill_all(&self) -> Result<()> {
        loop {
            let alive = self.processes()?;
            if alive.is_empty() {
                return Ok(());
            }
            // One that has just ended is no error.
            alive.into_iter().for_each(|pid| _ = kill(pid, Signal::SIGKILL));
            thread::yield_now();
        }
    }
}

fn piped(command: &mut Command) -> &mut Command {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped())
}

fn finish(mut child: Child, input: &str) -> Result<Output> {
    let stdin = child.stdin.take();
    let output = thread::scope(|scope| {
        // A command may well end without reading its input.
        scope.spawn(|| stdin.map(|mut stdin| stdin.write_all(input.as_bytes())));
        child.wait_with_output()
    })?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let code = output.status.code();
    Ok(Output { code, stdout: text(&output.stdout), stderr: text(&output.stderr) })
}

/// Runs a tool outside every node, and fails if it does.
pub fn tool(program: &str, arguments: &[&str], input: &str) -> Result<()> {
    let child = piped(Command::new(program).args(arguments)).spawn();
    let output = finish(child.with_context(|| format!("cannot run {program}"))?, input)?;
    ensure!(output.code == Some(0), "{program} failed: {}", output.stderr.trim());
    Ok(())
}
