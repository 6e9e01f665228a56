//! The commands below `admin`.

use super::{Command, Form, JSON, Parameter, TYPE, Verb, WAIT_ALL, parameter};

const KEY: Parameter = parameter(
    "key",
    Form::Valued("FILE"),
    "The administrator's private key; - reads standard input",
);
const NODE: &str = "What 'shared-state identity' prints on the node";

pub const COMMANDS: &[Command] = &[
    Command {
        verb: Verb::AdminKeygen,
        name: "keygen",
        also: &[],
        about: "Write an administrator's private key, and print the public one",
        example: "admin.key",
        parameters: &[parameter("FILE", Form::Required, "A new file")],
    },
    Command {
        verb: Verb::Amend,
        name: "allow",
        also: &[],
        about: "Protect a type, and let nodes write it",
        example: "vouchers NODE_KEY --key admin.key",
        parameters: &[
            TYPE,
            parameter("NODE_KEY", Form::Dots, NODE),
            parameter("own-key", Form::Valued("NAME"), "Only the key that is the node's hostname"),
            KEY,
            WAIT_ALL,
        ],
    },
    Command {
        verb: Verb::Amend,
        name: "revoke",
        also: &[],
        about: "Withdraw a node for good; what this node holds of its writes stays",
        example: "NODE_KEY --key admin.key",
        parameters: &[
            parameter("NODE_KEY", Form::Required, NODE),
            parameter("discard", Form::Switch, "Keep none of its writes"),
            KEY,
            WAIT_ALL,
        ],
    },
    Command {
        verb: Verb::Amend,
        name: "sign",
        also: &[],
        about: "Sign the whole policy, so that another administrator's key can go",
        example: "--key admin.key",
        parameters: &[KEY, WAIT_ALL],
    },
    Command {
        verb: Verb::AdminShow,
        name: "show",
        also: &[],
        about: "Print the policy",
        example: "--json",
        parameters: &[JSON],
    },
];
