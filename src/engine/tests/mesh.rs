//! Roll calls and the list of nodes, without a network.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::control::{Format, MeshCommand, Query, Remove, Subject};
use crate::entry::{Builtin, Value};
use crate::node::roster;
use crate::state::KeyRange;

fn insert(node: &mut Node, of: Target, object: &str) {
    let request = Request::edit(Edit::Insert(Insert::new(of)), object);
    commands::answer(node, request, at(0)).into_result().unwrap();
}

#[test]
fn an_upstream_neighbour_goes_by_the_name_that_bat_hosts_has_for_it() {
    let (node, _) = &mut surroundings("");
    let address: SocketAddr = "[fe80::22:13ff:feb5:6b97]:3490".parse().unwrap();
    node.upstream.sight(address, at(0));
    node.upstream.hosts[0].contacts[0].heard = Some(at(1));
    node.settings.config.options.hostname = Some("tower".into());
    insert(node, target(Dialect::Lua, "bat-hosts"), r#"{"02:22:13:b5:6b:97":"tower_wlan0"}"#);
    node.settings.config.options.hostname = None;
    node.catch_up(at(0));
    node.review_list_of_nodes(at(0));
    assert!(roster::has_row(&node.state.tables, "tower"));
    let listed = roster::listed(&node.state);
    let rows: Vec<_> = listed.iter().map(|row| (&*row.name, row.version.as_str())).collect();
    assert_eq!(rows, [("alice", roster::VERSION), ("tower", "C++")]);
    node.is_daemon = true;
    let peers = commands::answer(node, Query::Peers { format: Format::Text }.into(), at(0)).output;
    assert!(String::from_utf8(peers).unwrap().contains("\ntower  fe80::22:13ff:feb5:6b97"));
}

#[test]
fn damaged_questions_and_answers_end_no_call_and_no_value() {
    for seed in 0..400 {
        let ((node, out), mut random) = (&mut surroundings(""), StdRng::seed_from_u64(seed));
        let (mut calls, mut flash) = (RollCalls::default(), FlashQueue::default());
        let of = target(Dialect::Multiwriter, "t");
        node.is_daemon = true;
        insert(node, of.clone(), r#"{"a":1,"b":2}"#);
        commands::answer(
            node,
            Request::edit(Edit::Remove(Remove::new(of.clone())), r#"["a"]"#),
            at(0),
        );
        node.state
            .write_builtin(Builtin::Nodes, "silent", Value::parse("\"1\"").ok(), at(0))
            .unwrap();
        let subject = Subject::Keys { keys: vec!["b".into()] };
        let commands = [
            MeshCommand::Nodes { view: crate::control::View::Table(Format::Text), checks: false },
            MeshCommand::Drop { of: target(Dialect::Multiwriter, "u"), dry_run: false },
            MeshCommand::Confirm { id: of.id, subject, within: Duration::from_secs(1) },
        ];
        for (client, command) in (1001..).zip(commands) {
            calls.start(client, command, node, at(0)).unwrap();
        }
        for now in (0..12_000).step_by(500).map(at) {
            while flash.step(node, out, now) | calls.advance(&mut flash, node, out, now) {}
            for action in std::mem::take(&mut out.actions) {
                if let Action::Run(Job::Flash(mut job)) = action {
                    job.run(&mut *node.store.fs);
                    flash.finished(job, node, out, now);
                }
            }
            let (state, all) = (&mut node.state, KeyRange::default());
            let live: Vec<_> = state.tables.builtin(Builtin::Calls).live(&all).collect();
            let (key, slot) = live[random.random_range(0..live.len())];
            let key = format!("{}other", &key[..1]);
            let mut bytes = slot.entry.content.value().unwrap().to_bytes().unwrap();
            let place = random.random_range(0..bytes.len());
            bytes[place] = random.random();
            bytes.truncate(random.random_range(place + 1..bytes.len() * 2 + 1));
            let damaged = Value::from_bytes(&bytes).ok();
            state.write_builtin(Builtin::Calls, &key, damaged, now.min(at(2000))).unwrap();
        }
        assert_eq!(out.answers.len(), 3, "seed {seed}");
        assert_eq!(node.state.tables.visible().next().unwrap().value_count(), 1, "seed {seed}");
    }
}
