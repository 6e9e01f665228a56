//! The commands at the top, in the order of `--help`.

#[cfg(feature = "mesh-commands")]
use super::WAIT_ALL;
use super::{Command, Form, JSON, Parameter, TYPE, Verb, parameter};
use crate::control::Dialect;

const BOTH: &[Dialect] = &[Dialect::Multiwriter, Dialect::Async];
const KEY: Parameter = parameter("KEY", Form::Optional, "Only this key");
const TTL: Parameter = parameter("ttl", Form::Valued("SECONDS"), "Seconds that the entries live");
const WAIT: Parameter = parameter(
    "wait",
    Form::Patience,
    "Return once a neighbour has stored the write; 30 s unless given",
);
#[cfg(feature = "mesh-commands")]
const IF_CHANGES: Parameter =
    parameter("if-changes", Form::Valued("N"), "Only if the key's changes is still N; 0 if absent");
#[cfg(feature = "mesh-commands")]
const IF_VERSION: Parameter = parameter(
    "if-version",
    Form::Valued("TOKEN"),
    "Only over the write that 'get --with-version' printed",
);
#[cfg(feature = "mesh-commands")]
const MERGE: Parameter = parameter("merge", Form::Switch, "Apply each value as a JSON merge patch");
#[cfg(feature = "mesh-commands")]
const FORCE: Parameter =
    parameter("force", Form::Switch, "Write even the present value, or the output of 'get'");

pub const COMMANDS: &[Command] = &[
    Command {
        verb: Verb::Get,
        name: "get",
        also: BOTH,
        about: "Print a type, or one entry, as JSON",
        example: "notes greeting --values",
        parameters: &[
            TYPE,
            KEY,
            parameter("values", Form::Switch, "Print bare values, without authors and counters"),
            #[cfg(feature = "mesh-commands")]
            parameter(
                "raw",
                Form::Switch,
                "Print one key's value alone, and a string without its quotes",
            ),
            #[cfg(feature = "mesh-commands")]
            parameter("with-version", Form::Switch, "Add each entry's token, for --if-version"),
        ],
    },
    Command {
        verb: Verb::Set,
        name: "set",
        also: BOTH,
        about: "Write one key",
        example: "notes greeting hello",
        parameters: &[
            TYPE,
            parameter("KEY", Form::Required, "The key"),
            parameter("VALUE", Form::Value, "JSON, or else text, which becomes a string"),
            parameter("string", Form::Switch, "Take VALUE as text even if it is JSON"),
            #[cfg(feature = "mesh-commands")]
            parameter("stdin", Form::Switch, "Read VALUE from standard input"),
            TTL,
            #[cfg(feature = "mesh-commands")]
            IF_CHANGES,
            #[cfg(feature = "mesh-commands")]
            IF_VERSION,
            #[cfg(feature = "mesh-commands")]
            MERGE,
            #[cfg(feature = "mesh-commands")]
            FORCE,
            WAIT,
            #[cfg(feature = "mesh-commands")]
            WAIT_ALL,
        ],
    },
    Command {
        verb: Verb::Insert,
        name: "insert",
        also: BOTH,
        about: "Write the keys of a JSON object on standard input",
        example: "notes < notes.json",
        parameters: &[
            TYPE,
            TTL,
            #[cfg(feature = "mesh-commands")]
            IF_VERSION,
            #[cfg(feature = "mesh-commands")]
            MERGE,
            #[cfg(feature = "mesh-commands")]
            FORCE,
            WAIT,
            #[cfg(feature = "mesh-commands")]
            WAIT_ALL,
        ],
    },
    Command {
        verb: Verb::Remove,
        name: "remove",
        also: BOTH,
        about: "Remove keys: those named, or a JSON array on standard input",
        example: "notes greeting",
        parameters: &[
            TYPE,
            parameter("KEYS", Form::List, "The keys"),
            #[cfg(feature = "mesh-commands")]
            parameter("all", Form::Switch, "Remove every key"),
            #[cfg(feature = "mesh-commands")]
            parameter("author", Form::Valued("NAME"), "Remove every key whose author that is"),
            #[cfg(feature = "mesh-commands")]
            IF_CHANGES,
            #[cfg(feature = "mesh-commands")]
            IF_VERSION,
            WAIT,
            #[cfg(feature = "mesh-commands")]
            WAIT_ALL,
        ],
    },
    #[cfg(feature = "mesh-commands")]
    Command {
        verb: Verb::Drop,
        name: "drop",
        also: BOTH,
        about: "Remove a whole type from every node, and free its space",
        example: "junk",
        parameters: &[TYPE, WAIT_ALL],
    },
    Command {
        verb: Verb::Sync,
        name: "sync",
        also: BOTH,
        about: "Exchange a type now, with the neighbours or with named peers",
        example: "notes fe80::1%br-lan",
        parameters: &[
            TYPE,
            parameter(
                "PEERS",
                Form::List,
                "Addresses, or URLs of Lua peers; - reads a JSON array of them",
            ),
        ],
    },
    Command {
        verb: Verb::Watch,
        name: "watch",
        also: BOTH,
        about: "Print a line of JSON for each change",
        example: "notes",
        parameters: &[
            #[cfg(not(feature = "mesh-commands"))]
            TYPE,
            #[cfg(feature = "mesh-commands")]
            parameter("TYPE", Form::Optional, "The type's name; without it, all types"),
            #[cfg(feature = "mesh-commands")]
            parameter("snapshot", Form::Switch, "Begin with a line for each present key"),
        ],
    },
    Command {
        verb: Verb::History,
        name: "history",
        also: BOTH,
        about: "Show recently replaced values, and which lost to a rival write",
        example: "notes greeting",
        parameters: &[TYPE, KEY, JSON],
    },
    Command {
        verb: Verb::Bleach,
        name: "bleach",
        also: &[],
        about: "Expire what is due; old crontabs call this",
        example: "notes",
        parameters: &[TYPE],
    },
    Command {
        verb: Verb::Daemon,
        name: "daemon",
        also: &[],
        about: "Run the daemon in the foreground",
        example: "--root /tmp/node",
        parameters: &[],
    },
    Command {
        verb: Verb::Status,
        name: "status",
        also: &[],
        about: "Show the types and any problems; exits 1 if there are problems",
        example: "--json",
        parameters: &[
            JSON,
            parameter("prometheus", Form::Switch, "Print counters for the node exporter"),
        ],
    },
    Command {
        verb: Verb::Peers,
        name: "peers",
        also: &[],
        about: "Show the peers, and whether each is in step",
        example: "",
        parameters: &[JSON],
    },
    #[cfg(feature = "mesh-commands")]
    Command {
        verb: Verb::Nodes,
        name: "nodes",
        also: &[],
        about: "Ask every node of the mesh whether it is in step",
        example: "--json",
        parameters: &[JSON],
    },
    Command {
        verb: Verb::Neighbours,
        name: "neighbours",
        also: &[],
        about: "List the neighbours' addresses",
        example: "",
        parameters: &[],
    },
    Command {
        verb: Verb::Report,
        name: "report",
        also: &[],
        about: "Print the config, the peers and the state, without keys",
        example: "> report.json",
        parameters: &[],
    },
    Command {
        verb: Verb::Keygen,
        name: "keygen",
        also: &[],
        about: "Print a new community key",
        example: "",
        parameters: &[],
    },
    #[cfg(feature = "mesh-commands")]
    Command {
        verb: Verb::Identity,
        name: "identity",
        also: &[],
        about: "Print this node's public key, which is made at first use",
        example: "",
        parameters: &[],
    },
    #[cfg(feature = "mesh-commands")]
    Command {
        verb: Verb::Admin,
        name: "admin",
        also: &[],
        about: "Say which nodes may write which types",
        example: "show",
        parameters: &[],
    },
    Command {
        verb: Verb::Compact,
        name: "compact",
        also: &[],
        about: "Bring every TYPE.json on flash up to date",
        example: "",
        parameters: &[parameter(
            "lean",
            Form::Switch,
            "Leave out the copies in /var that lime-report does not need",
        )],
    },
    Command {
        verb: Verb::Rpcd,
        name: "rpcd",
        also: &[],
        about: "Answer rpcd for a ubus object",
        example: "shared-state list",
        parameters: &[
            parameter("OBJECT", Form::Required, "shared-state or shared-state-async"),
            parameter("ACTION", Form::Required, "list or call"),
            parameter("METHOD", Form::Optional, "The method to call"),
        ],
    },
    Command {
        verb: Verb::Reqsync,
        name: "reqsync",
        also: &[Dialect::Multiwriter],
        about: "Merge a Lua peer's state from standard input, and print the result",
        example: "notes < state.json",
        parameters: &[TYPE],
    },
    Command {
        verb: Verb::Export,
        name: "export",
        also: &[Dialect::Multiwriter],
        about: "Print a backup of multiwriter types",
        example: "> backup.json",
        parameters: &[parameter("TYPES", Form::List, "Only these types")],
    },
    Command {
        verb: Verb::Import,
        name: "import",
        also: &[Dialect::Multiwriter],
        about: "Merge a backup; by itself, it moves no key backwards",
        example: "backup.json",
        parameters: &[
            parameter("FILE", Form::Optional, "The backup, in place of standard input"),
            #[cfg(feature = "mesh-commands")]
            parameter(
                "overwrite",
                Form::Switch,
                "Put back every entry that differs, as a new write",
            ),
            #[cfg(feature = "mesh-commands")]
            parameter(
                "prune",
                Form::Switch,
                "Remove from the backup's types the keys that it lacks",
            ),
            #[cfg(feature = "mesh-commands")]
            parameter("dry-run", Form::Switch, "Print what would change, and change nothing"),
            #[cfg(feature = "mesh-commands")]
            WAIT_ALL,
        ],
    },
    #[cfg(feature = "mesh-commands")]
    Command {
        verb: Verb::Purge,
        name: "purge",
        also: &[Dialect::Multiwriter],
        about: "Free the space of a multiwriter type's removed keys, on every node",
        example: "notes",
        parameters: &[TYPE, WAIT_ALL],
    },
    #[cfg(feature = "mesh-commands")]
    Command {
        verb: Verb::Conflicts,
        name: "conflicts",
        also: &[Dialect::Multiwriter],
        about: "List the multiwriter writes that have lost, and are not settled",
        example: "notes",
        parameters: &[
            parameter("TYPE", Form::Optional, "Only this type"),
            KEY,
            JSON,
            parameter("clear", Form::Switch, "Settle them, and leave the keys as they are"),
        ],
    },
    Command {
        verb: Verb::Dump,
        name: "dump",
        also: &[Dialect::Async],
        about: "Print a registered type with authors and TTLs",
        example: "bat-hosts",
        parameters: &[TYPE],
    },
    Command {
        verb: Verb::Register,
        name: "register",
        also: &[Dialect::Async],
        about: "Register an expiring type until the next boot",
        example: "notes community 30 2400",
        parameters: &[
            TYPE,
            parameter("SCOPE", Form::Required, "Kept for upstream's sake; usually 'community'"),
            parameter("INTERVAL", Form::Number, "Seconds between exchanges with C++ peers"),
            parameter(
                "TTL",
                Form::Number,
                "Seconds that an entry lives, before the interval is added",
            ),
        ],
    },
    Command {
        verb: Verb::Discover,
        name: "discover",
        also: &[Dialect::Async],
        about: "List the neighbours, as URLs",
        example: "",
        parameters: &[],
    },
    Command {
        verb: Verb::Daemon,
        name: "peer",
        also: &[Dialect::Async],
        about: "Run the daemon in the foreground",
        example: "",
        parameters: &[],
    },
    Command {
        verb: Verb::PublishAll,
        name: "publish-all",
        also: &[Dialect::Async],
        about: "Run every publisher, and then the hooks",
        example: "",
        parameters: &[],
    },
    #[cfg(feature = "upstream-peers")]
    Command {
        verb: Verb::Cgi,
        name: "cgi",
        also: &[Dialect::Multiwriter],
        about: "Answer a Lua peer under uhttpd",
        example: "< state.json",
        parameters: &[],
    },
];
