//! A slow flash, and stopping beside one.

use super::*;
use crate::control::Query;
use crate::state::Shape;
use crate::store::FlashJob;

/// An engine with two writes, of which the first is on its way to flash.
fn writing(disk: &Memory) -> (Engine, FlashJob) {
    let mut engine = engine("", disk);
    // A type's first write is followed by a compaction.
    let mut actions =
        engine.handle(Input::Command(100, insert(Dialect::Multiwriter, r#"{"z":0}"#)), at(0));
    while let Some(job) = flash_job(actions) {
        actions = finish(&mut engine, job, disk, at(0));
    }
    let mut write =
        |id, object| engine.handle(Input::Command(id, insert(Dialect::Multiwriter, object)), at(0));
    let (mut first, second) = (write(101, r#"{"a":1}"#), write(102, r#"{"b":2}"#));
    assert!(second.is_empty());
    let (Some(Action::Run(Job::Flash(job))), []) = (first.pop(), &first[..]) else {
        panic!("no job")
    };
    (engine, job)
}

fn finish(engine: &mut Engine, mut job: FlashJob, disk: &Memory, now: Instant) -> Vec<Action> {
    job.run(&mut disk.clone());
    engine.handle(Input::Finished(Finished::Flash(job)), now)
}

fn flash_job(actions: Vec<Action>) -> Option<FlashJob> {
    actions.into_iter().find_map(|action| match action {
        Action::Run(Job::Flash(job)) => Some(job),
        _ => None,
    })
}

#[test]
fn a_write_is_answered_once_it_is_on_flash_and_a_read_meanwhile() {
    let disk = Memory::default();
    let (mut engine, job) = writing(&disk);
    let get =
        Query::Get { of: target(Dialect::Multiwriter, "t"), key: None, shape: Shape::Lua }.into();
    assert_eq!(replies(&engine.handle(Input::Command(103, get), at(1))), [(103, 0)]);
    assert_eq!(replies(&finish(&mut engine, job, &disk, at(2))), [(101, 0)]);
}

#[test]
fn a_stop_serves_the_commands_that_were_accepted() {
    let disk = Memory::default();
    let (mut engine, job) = writing(&disk);
    engine.handle(Input::Stop, at(0));
    assert_eq!(engine.accepts(), (false, false));
    let job = flash_job(finish(&mut engine, job, &disk, at(100))).unwrap();
    assert!(!engine.has_stopped());
    assert_eq!(replies(&finish(&mut engine, job, &disk, at(200))), [(102, 0)]);
    assert!(engine.has_stopped());
}

#[test]
fn after_two_seconds_a_stop_waits_only_for_the_write_that_has_begun() {
    let disk = Memory::default();
    let (mut engine, job) = writing(&disk);
    engine.handle(Input::Stop, at(0));
    engine.handle(Input::Tick, at(2000));
    assert!(!engine.has_stopped());
    let actions = finish(&mut engine, job, &disk, at(9000));
    assert_eq!((replies(&actions), engine.has_stopped()), (vec![(101, 0)], true));
    assert!(flash_job(actions).is_none());
}

#[test]
fn an_engine_that_has_stopped_begins_no_write() {
    let mut engine = engine("", &Memory::default());
    engine.handle(Input::Stop, at(0));
    let late = Input::Command(100, insert(Dialect::Multiwriter, r#"{"a":1}"#));
    assert!(engine.handle(late, at(0)).is_empty());
}
