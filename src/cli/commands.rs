//! The commands, with their help. Each `after_help` holds the arguments of an example.
//! clap would print a doc comment on a type, so those have plain comments.

use clap::{Args, Subcommand};

use crate::control::OPERATOR;

#[derive(Args)]
#[group(skip)]
pub struct Type {
    /// The type's name
    #[arg(value_name = "TYPE")]
    pub name: String,
}

#[derive(Args)]
#[group(skip)]
pub struct Entries {
    #[command(flatten)]
    pub of: Type,
    /// Only this key
    pub key: Option<String>,
}

#[derive(Args)]
#[group(skip)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
#[group(skip)]
pub struct Wait {
    /// Return once a neighbour has stored the write; 30 s unless given
    #[arg(long, value_name = "SECONDS", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "30")]
    pub wait: Option<String>,
}

#[derive(Args)]
#[group(skip)]
pub struct Terms {
    /// Seconds that the entries live
    #[arg(long, value_name = "SECONDS")]
    pub ttl: Option<String>,
    #[command(flatten)]
    pub wait: Wait,
}

// Those of all three dialects.
#[derive(Subcommand)]
pub enum Common {
    /// Print a type, or one entry, as JSON
    #[command(after_help = "notes greeting --values")]
    Get {
        #[command(flatten)]
        entries: Entries,
        /// Print bare values, without authors and counters
        #[arg(long)]
        values: bool,
    },
    /// Write one key
    #[command(after_help = "notes greeting hello")]
    Set {
        #[command(flatten)]
        of: Type,
        /// The key
        key: String,
        /// JSON, or else text, which becomes a string
        #[arg(allow_negative_numbers = true)]
        value: Option<String>,
        /// Take VALUE as text even if it is JSON
        #[arg(long)]
        string: bool,
        #[command(flatten)]
        terms: Terms,
    },
    /// Write the keys of a JSON object on standard input
    #[command(after_help = "notes < notes.json")]
    Insert {
        #[command(flatten)]
        of: Type,
        #[command(flatten)]
        terms: Terms,
    },
    /// Remove keys: those named, or a JSON array on standard input
    #[command(after_help = "notes greeting")]
    Remove {
        #[command(flatten)]
        of: Type,
        /// The keys
        keys: Vec<String>,
        #[command(flatten)]
        wait: Wait,
    },
    /// Exchange a type now, with the neighbours or with named peers
    #[command(after_help = "notes fe80::1%br-lan")]
    Sync {
        #[command(flatten)]
        of: Type,
        /// Addresses, or URLs of Lua peers; - reads a JSON array of them
        peers: Vec<String>,
    },
    /// Print a line of JSON for each change
    #[command(after_help = "notes")]
    Watch {
        /// The type's name; all types if it is left out
        #[arg(value_name = "TYPE", required = !OPERATOR)]
        name: Option<String>,
    },
    /// Show recently replaced values, and which lost to a rival write
    #[command(after_help = "notes greeting")]
    History {
        #[command(flatten)]
        entries: Entries,
        #[command(flatten)]
        format: Format,
    },
}

// Those of `shared-state` alone.
#[derive(Subcommand)]
pub enum Main {
    /// Expire what is due; old crontabs call this
    #[command(after_help = "notes")]
    Bleach(Type),
    /// Run the daemon in the foreground
    #[command(after_help = "--root /tmp/node")]
    Daemon,
    /// Show the types and any problems; exits 1 if there are problems
    #[command(after_help = "--json")]
    Status {
        #[command(flatten)]
        format: Format,
        /// Print counters for the node exporter
        #[arg(long)]
        prometheus: bool,
    },
    /// Show the peers, and whether each is in step
    Peers(Format),
    /// List the neighbours' addresses
    Neighbours,
    /// Print the config, the peers and the state, without keys
    #[command(after_help = "> report.json")]
    Report,
    /// Print a new community key
    Keygen,
    /// Bring every TYPE.json on flash up to date
    Compact {
        /// Leave out the copies in /var that lime-report does not need
        #[arg(long)]
        lean: bool,
    },
    /// Answer rpcd for a ubus object
    #[command(after_help = "shared-state list")]
    Rpcd {
        /// shared-state or shared-state-async
        object: String,
        /// list or call
        action: String,
        /// The method to call
        method: Option<String>,
    },
}

// Those that `shared-state` shares with `shared-state-multiwriter`.
#[derive(Subcommand)]
pub enum Multiwriter {
    /// Merge a Lua peer's state from standard input, and print the result
    #[command(after_help = "notes < state.json")]
    Reqsync(Type),
    /// Print a backup of multiwriter types
    #[command(after_help = "> backup.json")]
    Export {
        /// Only these types
        types: Vec<String>,
    },
    /// Merge a backup; by itself, it moves no key backwards
    #[command(after_help = "backup.json")]
    Import {
        /// The backup, in place of standard input
        file: Option<String>,
    },
}

// Those that it shares with `shared-state-async`.
#[derive(Subcommand)]
pub enum Async {
    /// Print a registered type with authors and TTLs
    #[command(after_help = "bat-hosts")]
    Dump(Type),
    /// Register an expiring type until the next boot
    #[command(after_help = "notes community 30 2400")]
    Register {
        #[command(flatten)]
        of: Type,
        /// Kept for upstream's sake; usually 'community'
        scope: String,
        /// Seconds between exchanges with C++ peers
        #[arg(allow_negative_numbers = true)]
        interval: String,
        /// Seconds that an entry lives, before the interval is added
        #[arg(id = "lifetime", value_name = "TTL", allow_negative_numbers = true)]
        ttl: String,
    },
    /// List the neighbours, as URLs
    Discover,
    /// Run the daemon in the foreground
    Peer,
    /// Run every publisher, and then the hooks
    PublishAll,
}

// The one that a build without upstream's transports lacks.
#[derive(Subcommand)]
pub enum Web {
    /// Answer a Lua peer under uhttpd
    #[cfg(feature = "upstream-peers")]
    #[command(after_help = "< state.json")]
    Cgi,
}

// A command of any dialect.
#[derive(Subcommand)]
pub enum Command {
    #[command(flatten)]
    Common(Common),
    #[command(flatten)]
    Main(Main),
    #[command(flatten)]
    Multiwriter(Multiwriter),
    #[command(flatten)]
    Async(Async),
    #[cfg(feature = "mesh-commands")]
    #[command(flatten)]
    Mesh(super::mesh::Command),
    #[command(flatten)]
    Web(Web),
}
