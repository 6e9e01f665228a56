//! Roll calls and the list of nodes, without a network.

use rand::RngExt;

use super::*;
use crate::state::builtin::{pack, unpack};
use crate::state::{Builtin, KeyRange};

fn insert(cx: &mut Context, dialect: Dialect, name: &str, body: &str) {
    let request = Request { body: body.into(), ..Request::new(Op::Insert, dialect, name) };
    cx.service.answer(request, cx.now).into_result().unwrap();
}

#[test]
fn an_upstream_neighbour_goes_by_the_name_that_bat_hosts_has_for_it() {
    let cx = &mut context("");
    let address: SocketAddr = "[fe80::22:13ff:feb5:6b97]:3490".parse().unwrap();
    cx.service.neighbours.sight(address, cx.now);
    cx.service.neighbours.hosts[0].contacts[0].heard = Some(1);
    let own = cx.service.node.state.hostname.clone();
    cx.service.config.options.hostname = Some("tower".into());
    insert(cx, Dialect::Lua, "bat-hosts", r#"{"02:22:13:b5:6b:97":"tower_wlan0"}"#);
    cx.service.config.options.hostname = None;
    cx.service.catch_up(cx.now);
    assert!(cx.service.review_roster(cx.now));
    let listed = cx.service.listed();
    assert_eq!((listed.len(), listed.get("tower").unwrap().as_str()), (2, "C++"));
    assert!(listed.contains(&own));
    cx.service.serving = true;
    let peers = cx.service.answer(Request::new(Op::Peers, Dialect::Lua, ""), cx.now).output;
    assert!(String::from_utf8(peers).unwrap().contains("\ntower  fe80::22:13ff:feb5:6b97"));
}

#[test]
fn damaged_questions_and_answers_end_no_call_and_no_value() {
    for seed in 0..400 {
        let (cx, mut random) = (&mut context(""), StdRng::seed_from_u64(seed));
        let (mut roll, mut flash) = (Roll::default(), flash::Queue::default());
        cx.service.serving = true;
        insert(cx, Dialect::Multiwriter, "t", r#"{"a":1,"b":2}"#);
        let remove = Request::new(Op::Remove, Dialect::Multiwriter, "t");
        cx.service.answer(Request { body: r#"["a"]"#.into(), ..remove }, cx.now);
        cx.service.node.state.post(Builtin::Nodes, "silent", Some("\"1\""), 0).unwrap();
        let order = |op| Request { ttl: 1000, ..Request::new(op, Dialect::Multiwriter, "t") };
        let all = Request { body: r#"["b"]"#.into(), ..order(Op::Confirm) }.with("all");
        let requests = [
            order(Op::Peers).with("nodes"),
            Request { name: "u".into(), ..order(Op::Confirm) }.with("drop"),
            all,
        ];
        for (client, request) in (1001..).zip(requests) {
            roll.start(client, request, cx).unwrap();
        }
        for now in (0..12_000).step_by(500) {
            cx.now = at(now);
            while flash.step(cx) | roll.advance(&mut flash, cx) {}
            for action in std::mem::take(&mut cx.actions) {
                if let Action::Run(Job::Flash(mut job)) = action {
                    job.run(&mut *cx.service.node.store.fs);
                    flash.finished(job, cx);
                }
            }
            let (state, all) = (&mut cx.service.node.state, KeyRange::default());
            let calls: Vec<_> = state.builtin(Builtin::Calls).live(&all).collect();
            let (key, slot) = calls[random.random_range(0..calls.len())];
            let (key, mut bytes) = (format!("{}other", &key[..1]), unpack(slot).unwrap());
            let place = random.random_range(0..bytes.len());
            bytes[place] = random.random();
            bytes.truncate(random.random_range(place + 1..bytes.len() * 2 + 1));
            state.post(Builtin::Calls, &key, Some(&pack(&bytes)), now.min(2000)).unwrap();
        }
        assert_eq!(cx.answers.len(), 3, "seed {seed}");
        assert_eq!(cx.service.node.state.tables().next().unwrap().values(), 1, "seed {seed}");
    }
}
