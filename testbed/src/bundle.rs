//! Files to put on a node: one file, a folder that is laid out as a package's `files/`, or an ipk.

use std::fs;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use flate2::read::GzDecoder;

/// More than a router has flash for.
const MAX_BYTES: u64 = 64 << 20;
/// Where a package's own `postinst` waits to be run.
pub const POSTINST: &str = "/tmp/postinst-pkg";

/// The names of the binary, beside its own.
pub const OTHER_NAMES: [&str; 6] = [
    "shared-state-multiwriter",
    "shared-state-async",
    "shared-state-publish-all",
    "shared-state-async-publish-all",
    "shared-state-async-discover",
    "shared-state-get_candidates_neigh",
];

macro_rules! packaged {
    ($($path:literal),*) => { [$(($path, include_str!(concat!("../../openwrt/files/", $path)))),*] };
}

/// The package's files through which plug-ins and Lua peers reach the binary.
const ENTRY_POINTS: [(&str, &str); 5] = packaged!(
    "www/cgi-bin/shared-state",
    "www/cgi-bin/shared-state-multiwriter",
    "usr/libexec/rpcd/shared-state",
    "usr/libexec/rpcd/shared-state-async",
    "usr/lib/lua/shared-state.lua"
);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Content {
    Folder,
    /// With its mode.
    File(Vec<u8>, u32),
    Link(PathBuf),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Item {
    /// On the node, from its root.
    pub path: PathBuf,
    pub content: Content,
}

impl Item {
    pub fn new(path: impl AsRef<Path>, content: Content) -> Self {
        Self { path: Path::new("/").join(path).components().collect(), content }
    }

    pub fn program(path: impl AsRef<Path>, bytes: impl Into<Vec<u8>>) -> Self {
        Self::new(path, Content::File(bytes.into(), 0o755))
    }
}

/// What this project's package has beside `/usr/bin/shared-state`, for a node that has no procd.
pub fn own_package() -> Vec<Item> {
    let link = |name| Item::new(format!("usr/bin/{name}"), Content::Link("shared-state".into()));
    let scripts = ENTRY_POINTS.map(|(path, text)| Item::program(path, text));
    OTHER_NAMES.map(link).into_iter().chain(scripts).collect()
}

/// Reads up to [`MAX_BYTES`] in all.
#[derive(Default)]
struct Reader {
    items: Vec<Item>,
    bytes: u64,
}

impl Reader {
    fn take(&mut self, from: impl Read) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        // An empty file or a folder takes room too.
        self.bytes += 512;
        let room = MAX_BYTES.saturating_sub(self.bytes);
        self.bytes += from.take(room + 1).read_to_end(&mut bytes)? as u64;
        ensure!(self.bytes <= MAX_BYTES, "that is past the limit of 64 MiB");
        Ok(bytes)
    }

    fn walk(&mut self, from: &Path, kind: fs::Metadata, to: &Path) -> Result<()> {
        if kind.is_dir() {
            self.take(std::io::empty())?;
            self.items.push(Item::new(to, Content::Folder));
            let mut inside = fs::read_dir(from)?.collect::<Result<Vec<_>, _>>()?;
            inside.sort_by_key(fs::DirEntry::file_name);
            return inside.iter().try_for_each(|item| {
                self.walk(&item.path(), item.metadata()?, &to.join(item.file_name()))
            });
        }
        let content = if kind.is_symlink() {
            Content::Link(fs::read_link(from)?)
        } else {
            ensure!(kind.is_file(), "{} is no file, folder or link", from.display());
            let bytes = self.take(fs::File::open(from)?)?;
            let first = bytes.split(|byte| *byte == b'\n').next().unwrap_or_default();
            let has_windows_ends = first.starts_with(b"#!") && first.ends_with(b"\r");
            ensure!(
                !has_windows_ends && !first.starts_with(b"\xef\xbb\xbf#!"),
                "{} has Windows line ends or a byte-order mark, so a router cannot run it",
                from.display()
            );
            Content::File(bytes, kind.permissions().mode() & 0o777)
        };
        self.items.push(Item::new(to, content));
        Ok(())
    }

    /// The members of a gzipped tar archive.
    fn unpack(&mut self, archive: &[u8]) -> Result<Vec<Item>> {
        let mut items = Vec::new();
        for member in tar::Archive::new(GzDecoder::new(archive)).entries()? {
            let mut member = member?;
            let (path, kind) = (member.path()?.into_owned(), member.header().entry_type());
            check(&path)?;
            let bytes = self.take(&mut member)?;
            let content = match member.link_name()? {
                Some(target) if kind.is_symlink() => Content::Link(target.into()),
                _ if kind.is_dir() => Content::Folder,
                _ if kind.is_file() => Content::File(bytes, member.header().mode()? & 0o777),
                _ => bail!("{} is no file, folder or symbolic link", path.display()),
            };
            items.push(Item::new(path, content));
        }
        Ok(items)
    }

    fn read_ipk(&mut self, path: &Path) -> Result<()> {
        let member = |items: &[Item], name: &str| {
            items.iter().find_map(|item| match &item.content {
                Content::File(bytes, _) if item.path == Path::new(name) => Some(bytes.clone()),
                _ => None,
            })
        };
        let whole = self.take(fs::File::open(path)?)?;
        let parts = self.unpack(&whole).context("it is no ipk, which is a gzipped tar archive")?;
        let part = |name| member(&parts, name).with_context(|| format!("the ipk lacks {name}"));
        self.items = self.unpack(&part("/data.tar.gz")?)?;
        let control = self.unpack(&part("/control.tar.gz")?)?;
        // OpenWrt's build puts the package's script there, and its own in `postinst`.
        let is_own =
            |script: &Vec<u8>| !String::from_utf8_lossy(script).contains("default_postinst");
        let script =
            member(&control, "/postinst-pkg").or(member(&control, "/postinst").filter(is_own));
        self.items.extend(script.map(|script| Item::program(POSTINST, script)));
        Ok(())
    }
}

fn check(path: &Path) -> Result<()> {
    let climbs = path.components().any(|part| part == Component::ParentDir);
    ensure!(!climbs, "{} has '..' in it", path.display());
    Ok(())
}

/// Reads what is to go to `to` or, without that, to the node's root.
pub fn read(from: &Path, to: Option<&str>) -> Result<Vec<Item>> {
    let mut reader = Reader::default();
    let read = fs::metadata(from).map_err(Into::into).and_then(|kind| match to {
        None if kind.is_dir() => reader.walk(from, kind, Path::new("/")),
        None if from.extension().is_some_and(|end| end == "ipk") => reader.read_ipk(from),
        None => bail!("give 'to', unless it is a folder or an ipk"),
        Some(to) => {
            ensure!(to.starts_with('/'), "'to' begins with '/'");
            check(Path::new(to))?;
            let name = from.file_name().filter(|_| to.ends_with('/') && !kind.is_dir());
            reader.walk(from, kind, &Path::new(to).join(name.unwrap_or_default()))
        }
    });
    read.with_context(|| format!("cannot install {}", from.display()))?;
    let has_files = reader.items.iter().any(|item| item.content != Content::Folder);
    ensure!(has_files, "{} holds no files", from.display());
    Ok(reader.items)
}

/// What OpenWrt does once it has unpacked these files, as a script.
pub fn setup(items: &[Item]) -> Result<Option<String>> {
    let is_default = |item: &&Item| item.path.parent() == Some(Path::new("/etc/uci-defaults"));
    let mut scripts: Vec<_> = items.iter().filter(is_default).collect();
    scripts.sort_by_key(|item| &item.path);
    scripts.extend(items.iter().filter(|item| item.path == Path::new(POSTINST)));
    let mut lines = String::new();
    for script in scripts {
        let path = shlex::try_quote(&script.path.to_string_lossy())?.into_owned();
        lines += &format!("sh {path} || {{ echo {path} has failed >&2; exit 1; }}\nrm {path}\n");
    }
    Ok(Some(lines).filter(|lines| !lines.is_empty()))
}
