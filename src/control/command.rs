//! Everything that a node can be asked to do. The command line, ubus, the CGI, hooks and `embed` all make
//! these values, and the node's handlers take them.

use super::wire::{Field, messages, other_release};
use crate::codec::binary::Reader;
use crate::entry::{Kind, TypeId};
use crate::error::{Error, Result};
use crate::state::Shape;
use crate::time::Duration;

messages! {
    /// The commands are grouped by what they have to wait for.
    pub enum Command {
        Query(Query),
        Chore(Chore),
        Edit(Edit),
        Peers(PeerCommand),
        Mesh(MeshCommand),
        /// Keeps the connection, and sends a line for each change.
        Watch { scope: Scope, snapshot: bool },
    }

    /// A command that changes nothing, and is answered at once.
    pub enum Query {
        Get { of: Target, key: Option<String>, shape: Shape },
        History { of: Target, key: Option<String>, format: Format },
        /// The conflicts of all multiwriter types, of one type, or of one key.
        Conflicts { of: Option<TypeId>, key: Option<String>, format: Format },
        /// Without any names, all multiwriter types.
        Export { names: Vec<String> },
        Status { format: Format },
        Metrics,
        Peers { format: Format },
        Report,
        Policy { format: Format },
        /// Who would be in, if the mesh were closed now.
        Closing,
    }

    /// A command that is answered at once, and may change something other than the flash.
    pub enum Chore {
        /// The input is the state of the Lua peer at the address `from`.
        Reqsync { of: Target, from: Option<String> },
        Bleach,
        Register { id: TypeId, scope: String, interval: Duration, ttl: Duration },
        /// Runs the hooks of every type that has entries.
        RunHooks,
    }

    /// A command that writes. Unless its type is expiring, it waits for the flash.
    pub enum Edit {
        Insert(Insert),
        Remove(Remove),
        Import(Import),
        Purge { id: TypeId },
        ClearConflicts { of: Option<TypeId>, key: Option<String> },
        /// The input is the administrator's private key.
        Amend(Amendment),
        /// With `lean`, it writes no more copies to `/var` than a running daemon keeps there.
        Compact { lean: bool },
    }

    /// A command that waits for neighbours, or for the peers that it names.
    pub enum PeerCommand {
        Sync { of: Target, peers: Vec<String> },
        /// One round of `--wait`. It succeeds once a peer has stored the type as this node holds it.
        Confirm { of: Target, within: Duration },
        /// `is_from_helper` says that the discovery helper itself is asking.
        Discover { as_urls: bool, is_from_helper: bool },
    }

    /// A command that concerns every node of the mesh.
    pub enum MeshCommand {
        /// With `checks`, it fails if any node is unreachable, out of step or has a problem.
        Nodes { view: View, checks: bool },
        /// `status --node` and `peers --node`.
        Inspect { node: String, page: Page, format: Format },
        Forget { names: Vec<String> },
        Drop { of: Target, dry_run: bool },
        /// One round of `--wait-all` or `--wait-applied`.
        Confirm { id: TypeId, subject: Subject, within: Duration },
    }

    /// The input is a JSON object of keys and values.
    pub struct Insert {
        pub of: Target,
        /// How long expiring entries live, if not for the type's default.
        pub ttl: Option<Duration>,
        pub condition: Condition,
        /// Whether each value is a JSON merge patch.
        pub merge: bool,
        /// Whether a key is written although it shows that value already.
        pub rewrites: bool,
        /// Whether values may look like the output of `get`, which is otherwise taken for a mistake.
        pub takes_any_value: bool,
        /// Whether it comes through the ubus object that any visitor may call.
        pub is_from_visitor: bool,
    }

    pub struct Remove {
        pub of: Target,
        pub keys: Selection,
        pub condition: Condition,
        pub round: Round,
    }

    /// The input is an export.
    pub struct Import {
        pub overwrite: bool,
        pub prune: bool,
        pub dry_run: bool,
    }

    /// A change to the policy. A node is named by its public key, its fingerprint or its name.
    pub enum Amendment {
        Allow { name: String, nodes: Vec<String>, own_key: Option<String> },
        Revoke { node: String, discard: bool },
        /// Signs every statement again.
        Sign,
        Close,
        Open,
        Admit { nodes: Vec<String> },
    }

    /// A type, and the form of the command that named it.
    pub struct Target {
        pub dialect: Dialect,
        pub id: TypeId,
    }

    /// Which of upstream's three programs a command stands in for.
    #[derive(Copy, PartialEq, Eq)]
    pub enum Dialect {
        /// `shared-state`: expiring types, in Lua's shape.
        Lua,
        /// `shared-state-multiwriter`.
        Multiwriter,
        /// `shared-state-async`: registered expiring types, as bare values.
        Async,
    }

    #[derive(Copy, PartialEq, Eq)]
    pub enum Format {
        Text,
        Json,
    }

    /// How `nodes` prints what it has found.
    #[derive(Copy, PartialEq, Eq)]
    pub enum View {
        Table(Format),
        Metrics,
    }

    /// What another node is asked to print.
    #[derive(Copy, PartialEq, Eq)]
    pub enum Page {
        Status,
        Peers,
    }

    /// `--if-changes` and `--if-version`.
    #[derive(Default)]
    pub struct Condition {
        pub changes: Option<u64>,
        pub version: Option<String>,
    }

    /// The keys that a removal removes.
    pub enum Selection {
        /// Those in the input, which is a JSON array.
        Listed,
        All,
        Author(String),
    }

    /// A removal that waits for peers has two rounds, because a key that this node lacked at first can
    /// arrive with the peers' confirmation.
    #[derive(Copy, PartialEq, Eq)]
    pub enum Round {
        /// The removal does not wait.
        Only,
        /// If a second round is needed, the output is a JSON array of the keys for it.
        First,
        /// The output is empty unless more keys were removed, which then have to be confirmed too.
        Second,
    }

    /// What every node has to have stored, for `--wait-all`.
    pub enum Subject {
        /// These keys or, if there are none, the whole type.
        Keys { keys: Vec<String> },
        /// The same, and its hooks have to have run on them with success.
        Applied { keys: Vec<String> },
        /// The type's endings, as after a drop.
        Endings,
    }

    /// The types that `watch` follows.
    pub enum Scope {
        Type(Target),
        /// All types in the dialect's reach. For `shared-state` that is both kinds.
        All(Dialect),
    }
}

impl Command {
    /// Whether it leaves every file as it is.
    pub fn only_reads(&self) -> bool {
        matches!(
            self,
            Self::Query(_)
                | Self::Watch { .. }
                | Self::Mesh(MeshCommand::Nodes { .. } | MeshCommand::Inspect { .. })
        )
    }
}

impl Edit {
    /// The type of an insert or a removal.
    pub fn target(&self) -> Option<&Target> {
        match self {
            Self::Insert(Insert { of, .. }) | Self::Remove(Remove { of, .. }) => Some(of),
            _ => None,
        }
    }

    pub fn uses_flash(&self) -> bool {
        self.target().is_none_or(|of| of.id.kind() == Kind::Multiwriter)
    }
}

impl Insert {
    /// An insert without any flag.
    pub fn new(of: Target) -> Self {
        Self {
            of,
            ttl: None,
            condition: Condition::default(),
            merge: false,
            rewrites: false,
            takes_any_value: false,
            is_from_visitor: false,
        }
    }
}

impl Remove {
    /// A removal of the keys in the input, without any flag.
    pub fn new(of: Target) -> Self {
        Self { of, keys: Selection::Listed, condition: Condition::default(), round: Round::Only }
    }
}

impl Target {
    /// Checks the name.
    pub fn new(dialect: Dialect, name: &str) -> Result<Self> {
        Ok(Self { dialect, id: TypeId::new(dialect.kind(), name)? })
    }
}

impl Dialect {
    /// The dialect that reaches every type of a kind.
    pub fn of(kind: Kind) -> Self {
        if kind == Kind::Multiwriter { Self::Multiwriter } else { Self::Lua }
    }

    pub fn kind(self) -> Kind {
        if self == Self::Multiwriter { Kind::Multiwriter } else { Kind::Expiring }
    }
}

impl Format {
    pub fn json_if(json: bool) -> Self {
        if json { Self::Json } else { Self::Text }
    }
}

impl Condition {
    pub fn is_given(&self) -> bool {
        self.changes.is_some() || self.version.is_some()
    }

    /// The error for a write that cannot have a condition.
    pub fn misuse(&self) -> Error {
        let flag = if self.changes.is_some() { "--if-changes" } else { "--if-version" };
        Error::input(format!("{flag} takes one key of a multiwriter type"))
    }
}
