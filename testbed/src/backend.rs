//! What the runner needs of a mesh, real or simulated. Nodes and links go by their index.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, bail};

use crate::bundle::Item;
use crate::capture::Capture;
use crate::data::{Ack, Batch, Conflicts, Manner, Millis, Picture, Type, View};
use crate::scenario::Violation;
use crate::scenario::step::Untruth;
use crate::{data, keys};

/// What happens to the packets that one node sends on one link.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Conditions {
    pub cut: bool,
    /// The node's interface does not exist.
    pub unplugged: bool,
    /// Percent of all packets, and of multicast ones.
    pub loss: u8,
    pub multicast_loss: u8,
    /// 0 for no limit.
    pub kbit: u32,
    pub delay_ms: u32,
    pub jitter_ms: u32,
    /// Larger IP packets are dropped in silence; 0 for no limit.
    pub mtu: u16,
    /// The link fails once it has carried so many more bytes.
    pub fails_after: Option<u32>,
}

/// The names and the bytes of the files in a node's `persistent-data`.
pub type Files = Vec<(String, Vec<u8>)>;

/// What a node showed of a type, and when.
pub type Glimpse = (usize, Type, Picture, Millis);

/// A line of a log: when it was written, where, and its text.
pub type Line = (Millis, String, String);

/// What a script did.
#[derive(Clone, Debug, Default)]
pub struct Output {
    /// None if it was killed.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// Something to change on one running node.
#[derive(Clone, Copy, Debug)]
pub enum Adjustment<'a> {
    /// Stop the daemon cleanly, and start it again.
    Restart,
    /// Replace the config file, and have the daemon read it.
    Config(&'a str),
    /// Replace the binary, with the one under test if none is given, and restart the daemon.
    Upgrade(Option<&'a Path>),
    /// Set the wall clock to the start of a year.
    Clock(u16),
    /// Make the monotonic clock fast by parts per million.
    Drift(i16),
    /// Leave this many KiB of flash free.
    Flash(u32),
}

/// What only a simulated node can be given. All but a freeze outlast a power cut.
#[derive(Clone, Copy, Debug)]
pub enum Affliction {
    /// Each job on its flash takes up to so many milliseconds.
    SlowFlash(u16),
    /// Every type has a hook that takes so many milliseconds, and fails in a percentage of runs.
    Hooks(u32, u8),
    /// Whether it refuses connections.
    Firewall(bool),
    /// Whether its daemon stands still, as after SIGSTOP.
    Frozen(bool),
}

/// A command that only tells how a node is.
#[derive(Clone, Copy, Debug)]
pub enum Inquiry {
    Status,
    StatusAsJson,
    Conflicts,
    /// Whom a closing would admit.
    Closing,
}

/// A command that concerns the whole mesh.
#[derive(Clone, Debug)]
pub enum Order {
    Drop(Type),
    Purge(Type),
    /// `conflicts --clear`.
    Clear(Type),
    /// A hostname.
    Forget(String),
    /// By one of the [administrators](crate::keys): a type's name, and the nodes' keys.
    Allow(u8, String, Vec<String>),
    /// The same: a node's key, and whether to discard its writes.
    Revoke(u8, String, bool),
    Close(u8),
    Open(u8),
    /// With the nodes' keys.
    Admit(u8, Vec<String>),
}

fn dialect(of: &Type) -> &'static str {
    if of.expiring { "shared-state" } else { "shared-state multiwriter" }
}

/// The key goes by a pipe, as it would over ssh.
fn as_admin(admin: u8, command: &str) -> String {
    let (file, command) = (keys::admin_file(admin), command.replacen(' ', " --key - ", 1));
    format!("echo {} | shared-state admin {command}", file.trim())
}

pub trait Backend {
    fn now(&self) -> Millis;

    /// Lets time pass, at most until `until`. Returns the nodes that may show something new.
    fn wait(&mut self, until: Millis) -> Result<Vec<usize>>;

    /// Whether [`Backend::wait`] returns at every change, so that none goes unseen.
    fn sees_every_change(&self) -> bool {
        false
    }

    /// Returns once their daemons answer.
    fn power_on(&mut self, nodes: &[usize]) -> Result<()>;

    /// Without warning.
    fn power_off(&mut self, nodes: &[usize]) -> Result<()>;

    /// Erases the flash of a node that is off, all but the config.
    fn wipe(&mut self, node: usize) -> Result<()>;

    /// A node's multiwriter files, as they are now.
    fn store(&mut self, node: usize) -> Result<Files>;

    /// Puts other files in their place, on a node that is off.
    fn replace_store(&mut self, node: usize, files: &Files) -> Result<()>;

    fn adjust(&mut self, node: usize, adjustment: Adjustment<'_>) -> Result<()>;

    /// Puts files on a running node.
    fn put(&mut self, _node: usize, _: &[Item]) -> Result<()> {
        bail!("this backend's nodes run no programs")
    }

    /// Copies a node's files to a folder.
    fn keep_files(&mut self, node: usize, to: &Path) -> Result<()> {
        let (files, store) =
            (self.store(node)?, to.join(shared_state::internals::paths::PERSISTENT));
        std::fs::create_dir_all(&store)?;
        Ok(files.iter().try_for_each(|(name, bytes)| std::fs::write(store.join(name), bytes))?)
    }

    fn afflict(&mut self, _node: usize, affliction: Affliction) -> Result<()> {
        bail!("this backend cannot give a node {affliction:?}")
    }

    /// Sets a link's conditions, for each of its nodes in turn.
    fn set_link(&mut self, link: usize, conditions: &[Conditions]) -> Result<()>;

    fn write(&mut self, node: usize, batch: &Batch) -> Result<Ack>;

    /// Like [`Backend::write`], but may return none, and leave it to [`Backend::answer`].
    fn begin_write(&mut self, node: usize, batch: &Batch, manner: &Manner) -> Result<Option<Ack>> {
        let flag = match manner {
            Manner::Plain => return self.write(node, batch).map(Some),
            Manner::Set => None,
            Manner::Merge => Some("--merge".into()),
            Manner::IfChanges(changes) => Some(format!("--if-changes={changes}")),
            Manner::IfVersion(token) => Some(format!("--if-version={token}")),
        };
        let [(key, Some(value))] = &batch.values[..] else {
            return self.write(node, batch).map(Some);
        };
        let words = flag.as_deref().into_iter().chain(["--", &batch.of.name, key, value]);
        let script = format!("shared-state multiwriter set {}", shlex::try_join(words)?);
        Ok(Some(self.shell(node, &script)?.ack()))
    }

    /// What `get --with-version` prints of a multiwriter type.
    fn versions(&mut self, node: usize, of: &Type) -> Result<String> {
        self.shell(node, &format!("{} get --with-version -- {}", dialect(of), of.name))?.success()
    }

    /// Makes a write that changes nothing, with `--wait`. It returns like [`Backend::begin_write`].
    fn confirm(&mut self, node: usize, of: &Type, seconds: u32) -> Result<Option<Ack>>;

    /// The same with `--wait-all`.
    fn confirm_all(&mut self, node: usize, of: &Type, seconds: u32) -> Result<Option<Ack>> {
        let script =
            format!("echo {{}} | {} insert --wait-all={seconds} -- {}", dialect(of), of.name);
        Ok(Some(self.shell(node, &script)?.ack()))
    }

    /// It returns like [`Backend::begin_write`]. Type names need no quotes.
    fn order(&mut self, node: usize, order: &Order) -> Result<Option<Ack>> {
        let script = match order {
            Order::Drop(of) => format!("{} drop -- {}", dialect(of), of.name),
            Order::Purge(of) => format!("shared-state purge -- {}", of.name),
            Order::Clear(of) => format!("shared-state conflicts --clear -- {}", of.name),
            Order::Allow(admin, name, keys) => {
                as_admin(*admin, &format!("allow -- {name} {}", keys.join(" ")))
            }
            Order::Revoke(admin, key, discard) => as_admin(
                *admin,
                &format!("revoke {} {key}", if *discard { "--discard" } else { "" }),
            ),
            Order::Close(admin) => as_admin(*admin, "close "),
            Order::Open(admin) => as_admin(*admin, "open "),
            Order::Admit(admin, keys) => as_admin(*admin, &format!("admit {}", keys.join(" "))),
            Order::Forget(name) => {
                format!("shared-state nodes forget -- '{}'", name.replace('\'', r"'\''"))
            }
        };
        Ok(Some(self.shell(node, &script)?.ack()))
    }

    /// A node's public key.
    fn identity(&mut self, node: usize) -> Result<String> {
        let output = self.shell(node, "shared-state identity")?;
        anyhow::ensure!(output.code == Some(0), "it has no identity: {}", output.stderr);
        Ok(output.stdout.trim().into())
    }

    /// Makes a stolen node offer a batch's first key so. Returns whether it could.
    fn lie(&mut self, _node: usize, _: &Batch, how: Untruth) -> Result<bool> {
        bail!("this backend's nodes cannot be made to tell a lie that is {how:?}")
    }

    /// What `conflicts` lists on a node, by type.
    fn conflicts(&mut self, node: usize) -> Result<BTreeMap<String, Conflicts>> {
        Ok(data::conflicts(&self.shell(node, "shared-state conflicts --json")?.success()?)?)
    }

    /// What the command prints. `status` also fails when it only lists problems, which is no error.
    fn inquire(&mut self, node: usize, inquiry: Inquiry) -> Result<String> {
        let script = match inquiry {
            Inquiry::Status => "shared-state status",
            Inquiry::StatusAsJson => "shared-state status --json",
            Inquiry::Conflicts => "shared-state conflicts",
            Inquiry::Closing => "shared-state admin close --dry-run",
        };
        let output = self.shell(node, script)?;
        if output.stdout.is_empty() { output.success() } else { Ok(output.stdout) }
    }

    /// What the nodes that the last `--wait` or `--wait-all` spoke for had stored when it succeeded,
    /// if it knows.
    fn stored(&mut self) -> Option<Vec<(usize, Picture)>> {
        None
    }

    /// The answer to the command that was begun, once [`Backend::wait`] has let it come.
    fn answer(&mut self) -> Option<Ack> {
        None
    }

    /// What the checks of the nodes' conduct have found, if it makes them.
    fn misconduct(&mut self) -> Option<Vec<Violation>> {
        None
    }

    /// Has each node make the writes that `next` numbers, and cuts the power of all in the middle
    /// of one. `moment`, from 0 to 1, picks when. Returns the answers, for each node.
    fn write_until_cut(
        &mut self,
        nodes: &[usize],
        next: &(dyn Fn(usize, usize) -> Batch + Sync),
        moment: f64,
    ) -> Result<Vec<Vec<Ack>>>;

    /// What nodes have shown and replaced again, unread, if it knows.
    fn missed(&mut self) -> Vec<Glimpse> {
        Vec::new()
    }

    /// Gives a node the state of a real one.
    fn load(&mut self, node: usize, capture: &Capture) -> Result<()>;

    /// For each node, what it shows of each type.
    fn read(&mut self, nodes: &[usize], types: &[Type]) -> Result<Vec<Vec<View>>>;

    fn shell(&mut self, node: usize, script: &str) -> Result<Output>;

    /// Gives the user a shell on a node, until that ends.
    fn open_shell(&mut self, node: usize) -> Result<()>;

    /// How many other nodes the node has routes to, by the routing protocol that has the fewest.
    fn routes(&mut self, node: usize) -> Result<usize>;

    /// The bytes sent on each link so far, with headers.
    fn traffic(&mut self) -> Result<Vec<u64>>;

    /// Something that changes with each write to the node's flash.
    fn flash_mark(&mut self, node: usize) -> Result<String>;

    /// All that the node's daemon has logged.
    fn log(&mut self, node: usize) -> Result<String>;

    /// What all programs of all nodes have logged. Call it once, when the run is over.
    fn lines(&mut self) -> Result<Vec<Line>>;
}
