//! Commands and watchers, without the rest of the engine.

use super::*;

const LIMIT: &str = "option max_state_kib '100'";

/// Commands that have each announced a request of 60 KiB.
fn large_requests(count: Id, cx: &mut Context) -> Clients {
    let mut clients = Clients::default();
    for id in 1..=count {
        clients.accept(id, cx);
        assert!(clients.receive(id, &(60 * 1024_u32).to_be_bytes(), cx).is_none());
        assert!(clients.share_memory(cx).is_none());
    }
    clients
}

#[test]
fn large_requests_that_do_not_fit_together_are_read_in_turn() {
    let cx = &mut context(LIMIT);
    let mut clients = large_requests(3, cx);
    assert_eq!([1, 2, 3].map(|id| clients.waits_for_memory(id)), [false, true, true]);
    clients.reply(1, Response::default(), cx);
    clients.share_memory(cx);
    assert_eq!([2, 3].map(|id| clients.waits_for_memory(id)), [false, true]);
}

#[test]
fn a_command_that_stalls_is_ended_early_only_while_another_waits_for_its_memory() {
    let cx = &mut context(LIMIT);
    assert_eq!(large_requests(1, cx).next_deadline(), Some(at(60_000)));
    let mut clients = large_requests(2, cx);
    cx.now = at(5000);
    clients.end_overdue(cx);
    assert_eq!(closed(&cx.actions), [1]);
}

#[test]
fn a_connection_is_closed_once_its_reply_has_gone() {
    let (cx, mut clients) = (&mut context(""), Clients::default());
    clients.accept(1, cx);
    clients.reply(1, Ok("answer".into()).into(), cx);
    let length =
        |action: &Action| if let Action::Send(_, bytes) = action { bytes.len() } else { 0 };
    for (bytes, expected) in
        [(cx.actions.iter().map(length).sum::<usize>() - 1, &[][..]), (1, &[1])]
    {
        clients.written(1, bytes, cx);
        clients.end_overdue(cx);
        assert_eq!(closed(&cx.actions), expected);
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
    let (cx, mut watchers) = (&mut context(""), Watchers::default());
    for id in [1, 2] {
        watchers.add(id, &Request::new(Op::Watch, Dialect::Lua, "t"), cx).unwrap();
    }
    for number in 0..30 {
        let object = format!(r#"{{"k":"{number}{}"}}"#, "x".repeat(200_000));
        cx.service.answer(insert(Dialect::Lua, &object), cx.now).into_result().unwrap();
        watchers.tell(&cx.service.follow_up(cx.now), cx);
        watchers.written(2, usize::MAX);
        // 4 MiB hold 20 such lines.
        assert_eq!(closed(&cx.actions), if number <= 20 { &[][..] } else { &[1] });
    }
}
