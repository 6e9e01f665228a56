//! `sync` and `--wait`.

use super::*;
use crate::control::wait::{Next, Wait, Witnesses};
use crate::control::{PeerCommand, Status};
use crate::error::{Error, exit};

fn sync(id: Id, peers: u8) -> Input<'static> {
    let peers = (1..=peers).map(|number| host(100 + number).to_string()).collect();
    Input::Command(id, PeerCommand::Sync { of: target(Dialect::Multiwriter, "t"), peers }.into())
}

fn refusal() -> Error {
    Error::new(exit::REFUSED, "refused")
}

#[test]
fn a_sync_with_many_frozen_peers_leaves_the_next_a_few_connections() {
    let mut engine = engine("", &Memory::default());
    assert_eq!(dialled(&engine.handle(sync(1001, 64), at(0))).len(), 64);
    assert_eq!(dialled(&engine.handle(sync(1002, 64), at(0))).len(), 4);
}

#[test]
fn a_command_that_goes_away_takes_its_connections_with_it() {
    let mut engine = engine("", &Memory::default());
    let ids: Vec<Id> = dialled(&engine.handle(sync(1001, 2), at(0))).iter().map(|d| d.0).collect();
    assert_eq!(closed(&engine.handle(Input::Closed(1001, None), at(1))), ids);
}

#[test]
fn a_named_peer_that_refuses_is_tried_as_a_lua_peer_unless_those_are_off() {
    for (options, tries) in
        [("", crate::upstream::TRANSPORTS), ("option upstream_peers 'off'", false)]
    {
        let mut engine = engine(options, &Memory::default());
        let (id, ..) = dialled(&engine.handle(sync(1001, 1), at(0)))[0];
        let mut actions = engine.handle(Input::Closed(id, Some(refusal())), at(1));
        if tries {
            let Some(Action::Run(Job::Post(post))) = actions.pop() else { panic!("no request") };
            assert_eq!(post.url, "http://192.0.2.101/cgi-bin/shared-state-multiwriter/t");
            let failed = Finished::Post(post.number, Err(refusal()));
            actions = engine.handle(Input::Finished(failed), at(2));
        }
        assert_eq!(replies(&actions), [(1001, exit::REFUSED)]);
    }
}

/// When a wait of two seconds asks, and when and how it ends, if it is confirmed from `from` on.
fn wait(written: Response, from: i64) -> (Vec<i64>, i64, Status) {
    let mut wait = Wait::new(
        Witnesses::Neighbour(target(Dialect::Multiwriter, "t")),
        written,
        Duration::from_secs(2),
        at(0),
    );
    let (mut asked, mut now) = (Vec::new(), at(0));
    loop {
        match wait.next(now) {
            Next::Ask(request) => {
                let Command::Peers(PeerCommand::Confirm { within, .. }) = request.command else {
                    panic!("{request:?}")
                };
                assert_eq!(within, at(2000) - now);
                asked.push(now.millis());
                wait.answered(
                    if now < at(from) { refusal().into() } else { Response::default() },
                    now,
                );
            }
            Next::Sleep(until) => now = until,
            Next::End(response) => return (asked, now.millis(), response.status),
        }
    }
}

#[test]
fn a_wait_asks_until_it_is_confirmed_and_keeps_the_warning_of_its_write() {
    let (asked, ended, status) = wait(Response::default().warn(Some("mind".into())), 700);
    assert_eq!((asked, ended, status.parts()), (vec![0, 500, 1000], 1000, (0, "mind")));
}

#[test]
fn a_wait_ends_on_time_with_the_cause() {
    let (_, ended, status) = wait(Response::default(), 9000);
    assert_eq!((ended, status.parts().0), (2000, exit::TIMED_OUT));
    assert!(status.parts().1.ends_with("confirmed it: refused"));
}

#[test]
fn a_write_that_failed_is_not_waited_for() {
    let (asked, _, status) = wait(Error::input("bad").into(), 0);
    assert_eq!((asked, status.parts()), (vec![], (exit::BAD_INPUT, "bad")));
}
