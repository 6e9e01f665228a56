//! Facts about the machine and this process, randomness, and the log.

use std::io::Write;

use nix::sys::resource::{Resource, getrlimit};
use rand::SeedableRng;
use rand::rngs::{StdRng, SysRng};

use crate::codec::binary::hash;
use crate::error::{Error, OneLine, Result, exit};

/// The system's hostname.
pub fn hostname() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into()
}

/// A number that differs from one boot to the next.
pub fn boot_id() -> u64 {
    hash(&std::fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default())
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

/// The memory that this process has, and that the machine could give it now without swapping.
pub fn available_memory() -> u64 {
    let kib = |path, label| field(&read(path), label).parse::<u64>().ok();
    let own = kib("/proc/self/status", "RssAnon:").unwrap_or(0);
    kib("/proc/meminfo", "MemAvailable:").map_or(u64::MAX, |free| (free + own) * 1024)
}

/// Whether a process of that name would be ended by SIGHUP, as a daemon is while it starts.
pub fn dies_of_hangup(name: &str) -> bool {
    std::fs::read_dir("/proc").into_iter().flatten().flatten().any(|item| {
        let status = if read(item.path().join("comm")).trim_ascii_end() == name {
            read(item.path().join("status"))
        } else {
            return false;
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
