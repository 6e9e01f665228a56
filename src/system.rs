//! What a node asks of the operating system beside files and sockets: clocks, names and randomness.

use std::fs::{DirBuilder, File, TryLockError};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use nix::sys::resource::{Resource, getrlimit};
use nix::time::{ClockId, clock_gettime};
use rand::SeedableRng;
use rand::rngs::{StdRng, SysRng};

use crate::engine::Instant;
use crate::error::{Error, OneLine, Result, exit};
use crate::paths;
use crate::paths::Root;
use crate::time::Duration;

/// Nanoseconds since boot. The clock is the same for every process, and setting the date does not
/// move it.
#[allow(clippy::useless_conversion, reason = "the fields are narrower on 32-bit targets")]
pub fn nanos() -> i64 {
    let time = clock_gettime(ClockId::CLOCK_BOOTTIME);
    time.map_or(0, |time| i64::from(time.tv_sec()) * 1_000_000_000 + i64::from(time.tv_nsec()))
}

/// [`nanos`], in milliseconds.
pub fn now() -> Instant {
    Instant::from_millis(nanos() / 1_000_000)
}

pub fn sleep(duration: Duration) {
    std::thread::sleep(duration.into());
}

/// The wall clock in seconds, which is only ever shown. From 2038 on, a 32-bit `time_t` cannot
/// hold it and `clock_gettime` fails, but the kernel still prints the date of the boot.
pub fn wall() -> u64 {
    let time = clock_gettime(ClockId::CLOCK_REALTIME).ok();
    let from_boot = || {
        let stat = std::fs::read_to_string("/proc/stat").ok()?;
        let boot: u64 = stat.lines().find_map(|line| line.strip_prefix("btime "))?.parse().ok()?;
        Some(boot + now().millis() as u64 / 1000)
    };
    time.and_then(|time| u64::try_from(time.tv_sec()).ok()).or_else(from_boot).unwrap_or(0)
}

/// The system's hostname.
pub fn hostname() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into()
}

/// A number that differs from one boot to the next.
pub fn boot_id() -> u64 {
    crate::binary::hash(&std::fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default())
}

/// The first word after `label`, in a file of `/proc` or `/sys`.
fn field<'a>(text: &'a str, label: &str) -> &'a str {
    let rest = text.lines().find_map(|line| line.strip_prefix(label));
    rest.and_then(|rest| rest.split_ascii_whitespace().next()).unwrap_or_default()
}

/// A file's text, or none if it cannot be read.
pub fn read(path: impl AsRef<std::path::Path>) -> String {
    std::fs::read_to_string(path).unwrap_or_default()
}

/// The most memory that this process can come to have: the machine's, its cgroup's or its own.
#[allow(clippy::useless_conversion, reason = "the limits are narrower on some 32-bit targets")]
pub fn memory() -> u64 {
    let number = |path: &str, label| field(&read(path), label).parse::<u64>().ok();
    let limit = |resource| getrlimit(resource).ok().map(|(soft, _)| u64::from(soft));
    let mapped = number("/proc/self/status", "VmSize:").unwrap_or(0) * 1024;
    let group = format!("/sys/fs/cgroup{}/memory.max", field(&read("/proc/self/cgroup"), "0::"));
    let caps = [
        number("/proc/meminfo", "MemTotal:").map(|kib| kib * 1024),
        number(&group, ""),
        limit(Resource::RLIMIT_DATA),
        limit(Resource::RLIMIT_AS).map(|space| space.saturating_sub(mapped)),
    ];
    caps.into_iter().flatten().fold(u64::MAX, u64::min)
}

/// Whether a process of that name would be ended by SIGHUP, as a daemon is while it starts.
pub fn dies_of_hangup(name: &str) -> bool {
    std::fs::read_dir("/proc").into_iter().flatten().flatten().any(|item| {
        let status = match read(item.path().join("comm")).trim_ascii_end() == name {
            true => read(item.path().join("status")),
            false => return false,
        };
        // SIGHUP is the lowest bit of a mask in hexadecimal.
        let has = |label| field(&status, label).ends_with(['1', '3', '5', '7', '9', 'b', 'd', 'f']);
        !["", "Z"].contains(&field(&status, "State:")) && !has("SigCgt:") && !has("SigIgn:")
    })
}

/// A generator seeded by the kernel.
pub fn random() -> Result<StdRng> {
    StdRng::try_from_rng(&mut SysRng)
        .map_err(|_| Error::new(exit::FAILURE, "the kernel gives no random numbers"))
}

/// Writes a line to standard error, which may be closed.
pub fn log(line: &str) {
    let _ = std::io::stderr().write_all(format!("{}\n", OneLine(line)).as_bytes());
}

/// The folder of locks and the control socket, created for its owner only.
pub fn run_folder(root: &Root) -> Result<PathBuf> {
    let folder = root.join(paths::RUN);
    std::fs::create_dir_all(folder.parent().unwrap_or(&folder))
        .and_then(|()| DirBuilder::new().recursive(true).mode(0o700).create(&folder))
        .map_err(|error| Error::io(&format!("cannot create {}", folder.display()), &error))?;
    Ok(folder)
}

/// Takes a lock in the run folder, or returns none if another process has it.
pub fn try_lock(root: &Root, name: &str) -> Result<Option<File>> {
    let path = run_folder(root)?.join(name);
    let failed = |error| Error::io(&format!("cannot lock {}", path.display()), &error);
    let file = File::options().append(true).create(true).open(&path).map_err(failed)?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(failed(error)),
    }
}

/// Closes the descriptors that this process was started with, beyond the standard three, so that
/// hooks do not inherit them. Its own, which a thread may still hold, are all close-on-exec.
pub fn close_inherited() {
    let inherited = |item: std::fs::DirEntry| {
        let info = std::fs::read_to_string(item.path()).ok()?;
        let flags = info.lines().find_map(|line| line.strip_prefix("flags:"))?;
        let flags = i32::from_str_radix(flags.trim_ascii(), 8).ok()?;
        let number: i32 = item.file_name().to_str()?.parse().ok()?;
        (number > 2 && flags & nix::libc::O_CLOEXEC == 0).then_some(number)
    };
    let items = std::fs::read_dir("/proc/self/fdinfo").into_iter().flatten().flatten();
    for number in items.filter_map(inherited) {
        let _ = nix::unistd::close(number);
    }
}
