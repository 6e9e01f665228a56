//! The questions and the answers of roll calls.
//!
//! An input is a byte that picks a command, and a peer's answer to that command. With the first choice, the rest is a
//! peer's question instead.

use shared_state::internals::codec::binary::{Put, Reader};
use shared_state::internals::codec::json;
use shared_state::internals::control::{Dialect, Format, MeshCommand, Page, Subject, Target, View};
use shared_state::internals::engine::{Action, Input};
use shared_state::internals::entry::{Builtin, Value};
use shared_state::internals::store::memory::Memory;
use shared_state::internals::time::Duration;

use super::rig::{Router, START};

const PEER: &str = "=00";

fn commands() -> [MeshCommand; 6] {
    let inspect = |page, format| MeshCommand::Inspect { node: PEER[1..].into(), page, format };
    let (id, subject) = (
        Target::new(Dialect::Multiwriter, "t").unwrap().id,
        Subject::Applied { keys: vec!["a".into()] },
    );
    [
        inspect(Page::Status, Format::Json),
        inspect(Page::Peers, Format::Text),
        MeshCommand::Nodes { view: View::Table(Format::Json), checks: true },
        MeshCommand::Nodes { view: View::Table(Format::Text), checks: false },
        MeshCommand::Nodes { view: View::Metrics, checks: false },
        MeshCommand::Confirm { id, subject, within: Duration::from_secs(1) },
    ]
}

/// A node that lists one other. It `is_the_peer` itself, to answer what that is asked.
fn router(is_the_peer: bool) -> Router {
    let mut node = Router::start(&Memory::default(), "node", "", START);
    node.fill(r#"{"a":1,"gone":1}"#);
    node.state()
        .write_builtin(Builtin::Nodes, PEER, Some(Value::parse(r#""1""#).unwrap()), START)
        .unwrap();
    if is_the_peer {
        node.state().author.node_id = PEER.into();
    }
    node
}

fn put(node: &mut Router, key: &str, bytes: &[u8]) {
    if let Ok(value) = Value::from_bytes(bytes) {
        node.state().write_builtin(Builtin::Calls, key, Some(value), START).unwrap();
    }
    node.handle(Input::Tick);
}

/// The first entry of `_ss-calls` whose key begins so.
fn entry(node: &mut Router, start: &str) -> Option<Vec<u8>> {
    node.state()
        .tables
        .builtin(Builtin::Calls)
        .starting_with(start.into())
        .next()?
        .1
        .entry
        .content
        .value()?
        .to_bytes()
}

/// Begins a command, and returns its question.
fn ask(node: &mut Router, command: MeshCommand) -> Vec<u8> {
    let id = node.engine.fresh_id();
    node.handle(Input::Command(id, command.into()));
    entry(node, "?").unwrap()
}

/// The peer's answer to a question, without the call's name.
fn answer(question: &[u8]) -> Option<Vec<u8>> {
    let mut peer = router(true);
    put(&mut peer, "?peer", &[b"call", question].concat());
    let answer = entry(&mut peer, "!");
    peer.assert_sound();
    Some(Reader(&answer?[4..]).bytes().unwrap().to_vec())
}

/// Returns whether the question was answered, or the answer was used.
pub fn check(input: &[u8]) -> bool {
    let Some((choice, bytes)) = input.split_first() else { return false };
    let Some(index) = (usize::from(*choice) % 7).checked_sub(1) else {
        return answer(bytes).is_some();
    };
    let mut node = router(false);
    let mut packed = ask(&mut node, commands()[index].clone())[..4].to_vec();
    packed.bytes(bytes);
    put(&mut node, &format!("!{PEER}"), &packed);
    for _ in 0..12 {
        node.now = node.now + Duration::from_millis(500);
        node.handle(Input::Tick);
    }
    let Some(Action::Reply(_, response)) =
        node.actions.extract_if(.., |it| matches!(it, Action::Reply(..))).last()
    else {
        panic!("no reply")
    };
    let text = String::from_utf8(response.output).unwrap();
    match index {
        0 | 2 => assert!(text.is_empty() || json::check(&text).is_ok(), "{text}"),
        4 => assert!(
            text.lines()
                .all(|line| line.starts_with("# TYPE ") || line.starts_with("shared_state_")),
            "{text}"
        ),
        _ => assert!(!text.contains(|it: char| it.is_control() && it != '\n'), "{text}"),
    }
    !text.is_empty() || index == 5
}

pub fn samples() -> Vec<Vec<u8>> {
    let mut samples = vec![[&[6, 2], &b", hook apply failed"[..]].concat()];
    for (index, command) in commands().into_iter().enumerate().take(5) {
        let question = ask(&mut router(false), command).split_off(4);
        samples.push([vec![index as u8 + 1], answer(&question).unwrap()].concat());
        samples.push([vec![0], question].concat());
    }
    let mut with_asker = vec![4];
    with_asker.text("1");
    with_asker.extend([0; 11].into_iter().chain([1]));
    with_asker.text("asker");
    with_asker.extend([7; 32]);
    samples.push(with_asker);
    samples
}
