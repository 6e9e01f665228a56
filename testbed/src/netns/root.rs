//! A node's own root. It begins as links into `/rom`, where the host's files are, read-only. So the
//! node has the host's programs, and whatever it writes stays on it. So `sh` and `awk` are the host's, and
//! there is no ubus, `jsonfilter` or `lime.utils`: a scenario has to `install` stand-ins for those.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::mount::{MsFlags, mount};
use nix::sys::statvfs::{FsFlags, statvfs};
use shared_state::internals::store::or_absent;

use super::isolation::mount_new;
use super::namespace::Namespace;
use crate::bundle::{Content, Item};

/// Each node's root is a folder here, in RAM.
pub const ROOTS: &str = "/run/mesh";
pub const ROM: &str = "/rom";
/// The folders that a failed run keeps a copy of.
pub const KEPT: [&str; 6] = ["etc", "root", "tmp", "usr/share/shared-state", "var", "www"];

/// Folders that show the host's files, and take new ones.
const OPEN: [&str; 10] = [
    "bin",
    "etc",
    "lib",
    "root",
    "sbin",
    "usr/bin",
    "usr/lib",
    "usr/libexec",
    "usr/sbin",
    "usr/share",
];
/// Folders that begin empty, whatever the host has there.
const EMPTY: [&str; 13] = [
    "etc/config",
    "etc/crontabs",
    "etc/dnsmasq.d",
    "etc/hotplug.d",
    "etc/init.d",
    "etc/shared-state",
    "etc/uci-defaults",
    "mnt",
    "run",
    "tmp",
    "usr/share/shared-state",
    "var",
    "www",
];

fn bind(from: &Path, to: &Path) -> Result<()> {
    mount(Some(from), to, None::<&str>, MsFlags::MS_BIND | MsFlags::MS_REC, None::<&str>)
        .with_context(|| format!("cannot mount {} on {}", from.display(), to.display()))
}

/// Makes one mount read-only.
fn protect(point: &Path) -> Result<()> {
    // A user namespace may not drop these.
    let locked = [
        (FsFlags::ST_NOSUID, MsFlags::MS_NOSUID),
        (FsFlags::ST_NODEV, MsFlags::MS_NODEV),
        (FsFlags::ST_NOEXEC, MsFlags::MS_NOEXEC),
    ];
    let protected = statvfs(point).and_then(|now| {
        let kept = locked.iter().filter(|flag| now.flags().contains(flag.0)).map(|flag| flag.1);
        let flags = MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_RDONLY;
        mount(None::<&str>, point, None::<&str>, flags | kept.collect(), None::<&str>)
    });
    match protected {
        // Another mount or a closed folder hides it, from the node too.
        Ok(()) | Err(Errno::ENOENT | Errno::EINVAL | Errno::EACCES) => Ok(()),
        Err(error) => Err(error).context(format!("cannot make {} read-only", point.display())),
    }
}

/// Shows the host's files in a folder, read-only, and without the other nodes' roots.
fn mount_host(folder: &Path) -> Result<()> {
    bind(Path::new("/"), folder)?;
    mount_new("tmpfs", folder.join("run"))?;
    let mounts = fs::read("/proc/thread-self/mounts")?;
    for line in String::from_utf8_lossy(&mounts).lines() {
        let point = line.split(' ').nth(1).unwrap_or_default().replace("\\040", " ");
        Some(Path::new(&point))
            .filter(|point| point.starts_with(folder))
            .map(protect)
            .transpose()?;
    }
    Ok(())
}

/// Gives a root its `/proc`, `/sys` and `/dev`. Of the kernel's settings, only the network's are the
/// node's own.
pub fn mount_kernel(namespace: &Namespace, root: &Path) -> Result<()> {
    ["proc", "sys", "dev"].iter().try_for_each(|folder| fs::create_dir_all(root.join(folder)))?;
    // It shows the processes of whoever mounts it.
    let mut mount = Command::new("mount");
    namespace.run(mount.args(["-nt", "proc", "proc"]).arg(root.join("proc")), "")?.success()?;
    namespace.enter(|| {
        let (settings, network) = (root.join("proc/sys"), root.join("proc/sys/net"));
        bind(&network, &network)?;
        bind(&settings, &settings)?;
        protect(&settings)?;
        mount_new("sysfs", root.join("sys"))?;
        protect(&root.join("sys"))?;
        for device in ["full", "null", "random", "tty", "urandom", "zero"] {
            let own = root.join("dev").join(device);
            fs::write(&own, "")?;
            bind(&Path::new("/dev").join(device), &own)?;
        }
        for (name, target) in [("fd", ""), ("stdin", "0"), ("stdout", "1"), ("stderr", "2")] {
            symlink(format!("/proc/self/fd/{target}"), root.join("dev").join(name))?;
        }
        Ok(())
    })
}

/// Fills a folder with links to what one of the host's has. A link stays one, so that `/bin` leads to
/// the node's `/usr/bin`.
fn mirror(hosts: &Path, folder: &Path) -> Result<()> {
    // One that is closed to this user shows nothing.
    for item in fs::read_dir(hosts).into_iter().flatten().flatten() {
        let link = folder.join(item.file_name());
        if link.symlink_metadata().is_err() {
            let is_link = item.file_type()?.is_symlink();
            symlink(if is_link { fs::read_link(item.path())? } else { item.path() }, link)?;
        }
    }
    Ok(())
}

/// Makes a folder one that takes new files. This and what follows work inside the root.
fn open(folder: &Path) -> Result<()> {
    folder.parent().map(open).transpose()?;
    if let Some(hosts) = fs::read_link(folder).ok().filter(|target| target.starts_with(ROM)) {
        fs::remove_file(folder)?;
        fs::create_dir(folder)?;
        return mirror(&hosts, folder);
    }
    Ok(fs::create_dir_all(folder)?)
}

/// Frees a path. Writing to the old file could change it for others.
fn vacate(path: &Path) -> Result<()> {
    path.parent().map(open).transpose()?;
    Ok(or_absent(fs::remove_file(path))?)
}

fn place(Item { path, content }: &Item) -> Result<()> {
    match content {
        Content::Folder => open(path),
        Content::Link(target) => vacate(path).and_then(|()| Ok(symlink(target, path)?)),
        Content::File(bytes, mode) => {
            ensure!(!path.is_dir(), "it is a folder: to put a file into one, end 'to' with '/'");
            vacate(path)?;
            fs::write(path, bytes)?;
            Ok(fs::set_permissions(path, fs::Permissions::from_mode(*mode))?)
        }
    }
}

/// Puts files on the node whose root `inside` is.
pub fn put(inside: &Namespace, items: &[Item]) -> Result<()> {
    let failed = |item: &Item| format!("cannot make {}", item.path.display());
    inside.enter(|| items.iter().try_for_each(|item| place(item).with_context(|| failed(item))))
}

/// Makes a node's root anew.
pub fn build(namespace: &Namespace, root: &Path) -> Result<()> {
    // Out here nothing is mounted below it, and the node's mounts go with their folders.
    or_absent(fs::remove_dir_all(root))?;
    fs::create_dir_all(root.join("rom"))?;
    namespace.enter(|| mount_host(&root.join("rom")))?;
    mount_kernel(namespace, root)?;
    namespace.rooted(root).enter(|| {
        let top = Path::new("/");
        mirror(Path::new(ROM), top)?;
        OPEN.iter().try_for_each(|folder| open(&top.join(folder)))?;
        for folder in EMPTY.map(|folder| top.join(folder)) {
            vacate(&folder)?;
            fs::create_dir(folder)?;
        }
        mount_new("tmpfs", "/etc/shared-state")
    })
}

fn copy_files(from: &Path, to: &Path) -> std::io::Result<()> {
    let Ok(kind) = from.symlink_metadata() else { return Ok(()) };
    if kind.is_file() {
        to.parent().map(fs::create_dir_all).transpose()?;
        // A running daemon's drafts come and go.
        or_absent(fs::copy(from, to))?;
    } else if kind.is_dir() {
        for item in fs::read_dir(from)?.flatten() {
            copy_files(&item.path(), &to.join(item.file_name()))?;
        }
    }
    Ok(())
}

/// Copies a node's own files to a folder of the host.
pub fn keep(namespace: &Namespace, root: &Path, to: &Path) -> Result<()> {
    let copy = |folder: &&str| copy_files(&root.join(folder), &to.join(folder));
    namespace.enter(|| Ok(KEPT.iter().try_for_each(copy)?))
}
