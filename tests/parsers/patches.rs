//! The patch logs of a key's writes.
//!
//! An input is a run of writes, each as `bytes` that hold the text of its value and then its log.

use shared_state::internals::codec::binary::{Put, Reader};
use shared_state::internals::codec::json;
use shared_state::internals::control::{Dialect, Edit, Insert, Request, Target};
use shared_state::internals::entry::limits::MAX_PATCH_LOG;
use shared_state::internals::entry::{Cause, Content, Dot, Entry, Value, patch_log};
use shared_state::internals::node::commands::conflicts;
use shared_state::internals::store::memory::Memory;

use super::rig::{Router, START};

fn target() -> Target {
    Target::new(Dialect::Multiwriter, "t").unwrap()
}

fn patch(node: &mut Router, patch: &str, merge: bool) {
    let insert = Insert { merge, rewrites: true, ..Insert::new(target()) };
    node.command(Request::edit(Edit::Insert(insert), format!(r#"{{"k":{patch}}}"#)))
        .into_result()
        .unwrap();
}

fn holding<'a>(writes: impl Iterator<Item = &'a Entry>) -> Router {
    let mut node = Router::start(&Memory::default(), "listener", "", START);
    node.fill(r#"{"other":1,"gone":1}"#);
    for write in writes {
        node.state()
            .merge(&target().id, &"k".into(), write.clone(), Cause::Peer(1), START)
            .unwrap();
    }
    node
}

fn shown(node: &mut Router) -> (Option<String>, String) {
    let tables = &node.state().tables;
    (
        tables.value(&target().id, "k").map(|value| value.text().into()),
        conflicts::list(tables, None, None).json(),
    )
}

/// Returns whether the writes combined.
pub fn check(input: &[u8]) -> bool {
    let (mut input, mut writes) = (Reader(input), Vec::new());
    while writes.len() < 6
        && let Ok(mut write) = input.bytes().map(Reader)
    {
        if let Ok(value) = write.text().and_then(Value::parse)
            && write.0.len() <= MAX_PATCH_LOG
        {
            let (dot, extra) = (
                Dot::first(writes.len() as u64 + 1),
                Some(patch_log::field(write.0).into()).filter(|_| !write.is_empty()),
            );
            writes.push(Entry {
                dot,
                changes: 2,
                firsthand: true,
                extra,
                ..Entry::relayed("peer", Content::Value(value))
            });
        }
    }
    let [mut node, mut other] = [holding(writes.iter()), holding(writes.iter().rev())];
    let before = shown(&mut node);
    assert_eq!(before, shown(&mut other));
    let has_combined =
        node.state().tables.get(&target().id).is_some_and(|table| table.combined("k").is_some());
    patch(&mut other, r#"{"added":1}"#, true);
    let (after, conflicts) = shown(&mut other);
    assert!(
        json::check(after.as_deref().unwrap()).unwrap().contains(r#""added":1"#)
            && conflicts == "[]"
    );
    node.assert_sound();
    has_combined
}

pub fn samples() -> Vec<Vec<u8>> {
    let write = |name: &str, base: &str, patches: &[&str]| {
        let mut node = Router::start(&Memory::default(), name, "", START);
        if !base.is_empty() {
            patch(&mut node, base, false);
        }
        patches.iter().for_each(|it| patch(&mut node, it, true));
        let entry = node.state().tables.slot(&target().id, "k").unwrap().entry.clone();
        let (mut body, mut bytes) = (Vec::new(), Vec::new());
        body.text(entry.content.value().unwrap().text());
        body.extend(patch_log::body(&entry));
        bytes.bytes(&body);
        bytes
    };
    let base = r#"{"a":0,"w":{"x":0}}"#;
    vec![
        [
            write("a", base, &[r#"{"a":null}"#]),
            write("bb", base, &[r#"{"w":{"y":1}}"#, r#"{"b":[2]}"#]),
        ]
        .concat(),
        [
            write("a", base, &[]),
            write("bb", "", &[r#"{"w":{},"ñ":1}"#]),
            write("ccc", base, &[r#"{"w":5}"#]),
        ]
        .concat(),
    ]
}
