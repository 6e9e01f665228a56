//! Commands and watchers, without the rest of the engine.

use super::*;

const LIMIT: &str = "option max_state_kib '100'";
const LIMIT_BYTES: usize = 100 * 1024;

/// Commands that have each announced a request of 60 KiB.
fn large_requests(count: Id, out: &mut Output) -> Clients {
    let (mut clients, settings) = (Clients::default(), surroundings(LIMIT).0.settings);
    for id in 1..=count {
        clients.accept(id, out, at(0));
        assert!(
            clients.receive(id, &(60 * 1024_u32).to_be_bytes(), &settings, out, at(0)).is_none()
        );
        assert!(clients.share_memory(LIMIT_BYTES, at(0)).is_none());
    }
    clients
}

#[test]
fn large_requests_that_do_not_fit_together_are_read_in_turn() {
    let out = &mut Output::default();
    let mut clients = large_requests(3, out);
    assert_eq!([1, 2, 3].map(|id| clients.waits_for_memory(id)), [false, true, true]);
    clients.reply(1, Response::default(), out, at(0));
    clients.share_memory(LIMIT_BYTES, at(0));
    assert_eq!([2, 3].map(|id| clients.waits_for_memory(id)), [false, true]);
}

#[test]
fn a_command_that_stalls_is_ended_early_only_while_another_waits_for_its_memory() {
    let out = &mut Output::default();
    assert_eq!(large_requests(1, out).next_deadline(), Some(at(60_000)));
    let mut clients = large_requests(2, out);
    clients.end_overdue(out, at(5000));
    assert_eq!(closed(&out.actions), [1]);
}

#[test]
fn a_connection_is_closed_once_its_reply_has_gone() {
    let (out, mut clients) = (&mut Output::default(), Clients::default());
    clients.accept(1, out, at(0));
    clients.reply(1, Ok("answer".into()).into(), out, at(0));
    let length =
        |action: &Action| if let Action::Send(_, bytes) = action { bytes.len() } else { 0 };
    for (bytes, expected) in
        [(out.actions.iter().map(length).sum::<usize>() - 1, &[][..]), (1, &[1])]
    {
        clients.written(1, bytes, at(0));
        clients.end_overdue(out, at(0));
        assert_eq!(closed(&out.actions), expected);
    }
}

#[test]
fn writers_that_wait_for_the_flash_leave_room_for_readers() {
    let mut clients = Clients::default();
    for id in 0..200 {
        clients.admit(id, at(0));
        clients.enqueue(id, Queue::Flash).unwrap();
    }
    assert!(clients.has_room(16));
    (200..240).for_each(|id| clients.admit(id, at(0)));
    assert!(!clients.has_room(16));
}

#[test]
fn a_watcher_that_reads_nothing_is_ended_and_one_that_keeps_up_is_not() {
    let ((node, out), mut watchers) = (&mut surroundings(""), Watchers::default());
    for id in [1, 2] {
        watchers
            .add(id, Scope::Type(target(Dialect::Lua, "t")), false, &node.state.tables, 0, out)
            .unwrap();
    }
    for number in 0..30 {
        let object = format!(r#"{{"k":"{number}{}"}}"#, "x".repeat(200_000));
        commands::answer(node, insert(Dialect::Lua, &object), at(0)).into_result().unwrap();
        watchers.tell(&node.follow_up(at(0)), &node.state.tables, 0, out);
        watchers.written(2, usize::MAX);
        // 4 MiB hold 20 such lines.
        assert_eq!(closed(&out.actions), if number <= 20 { &[][..] } else { &[1] });
    }
}
