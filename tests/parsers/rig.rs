//! A daemon on a simulated disk, and what has to hold of it after any input.

use shared_state::internals::codec::json;
use shared_state::internals::control::{Dialect, Edit, Insert, Remove, Request, Response, Target};
use shared_state::internals::engine::{Action, Engine, Finished, Input, Job};
use shared_state::internals::entry::{Slot, TypeId, Visibility};
use shared_state::internals::node::Node;
use shared_state::internals::node::bare::Bare;
use shared_state::internals::notice::Notice;
use shared_state::internals::state::{Shape, State, Table, sweep};
use shared_state::internals::store::memory::Memory;
use shared_state::internals::time::{Duration, Instant};

/// The time at which an input arrives.
pub const START: Instant = Instant::from_millis(1_000_000);

/// Each start has an incarnation of its own, and the same in each trial.
fn open(disk: &Memory, machine: &Bare, now: Instant) -> Node {
    let name = machine.config.options.hostname.as_ref().map_or(0, String::len) as u64;
    machine.clone().open(disk, disk.written() << 8 | name, now)
}

fn is_clean(node: &Node) -> bool {
    node.store.notices.iter().all(|notice| matches!(notice, Notice::Solved(_)))
}

pub struct Router {
    pub engine: Engine,
    pub now: Instant,
    /// What it has asked of the network.
    pub actions: Vec<Action>,
    /// Whether its store opened without a complaint.
    #[allow(dead_code, reason = "not every fuzzer damages files")]
    pub opened_clean: bool,
    disk: Memory,
    machine: Bare,
}

impl Router {
    /// `options` are more lines of its config.
    pub fn start(disk: &Memory, name: &str, options: &str, now: Instant) -> Self {
        let machine = Bare::new(&format!("option hostname {name}\n{options}"));
        let node = open(disk, &machine, now);
        let (opened_clean, address) = (is_clean(&node), ([0, 0, 0, 0], 3490).into());
        let engine = Engine::serve(node, address, now);
        let mut router =
            Self { engine, now, actions: Vec::new(), opened_clean, disk: disk.clone(), machine };
        router.handle(Input::Tick);
        router
    }

    pub fn state(&mut self) -> &mut State {
        &mut self.engine.node_mut().state
    }

    /// Gives the engine an input, and does its work on the flash at once.
    pub fn handle(&mut self, input: Input<'_>) {
        for action in self.engine.handle(input, self.now) {
            match action {
                Action::Run(Job::Flash(mut job)) => {
                    job.run(&mut self.disk);
                    self.handle(Input::Finished(Finished::Flash(job)));
                }
                Action::Run(_) => {}
                action => self.actions.push(action),
            }
        }
    }

    pub fn command(&mut self, request: Request) -> Response {
        let id = self.engine.fresh_id();
        self.handle(Input::Command(id, request));
        let replies = self.actions.extract_if(.., |action| matches!(action, Action::Reply(..)));
        let Some(Action::Reply(_, response)) = replies.last() else { panic!("no reply") };
        response
    }

    /// Inserts a JSON object into the type `t` of each kind, and removes the key `gone`.
    pub fn fill(&mut self, object: &str) {
        for dialect in [Dialect::Multiwriter, Dialect::Lua] {
            let of = Target::new(dialect, "t").unwrap();
            let insert = Insert { ttl: Some(Duration::from_secs(60)), ..Insert::new(of.clone()) };
            self.command(Request::edit(Edit::Insert(insert), object)).into_result().unwrap();
            let remove = Edit::Remove(Remove::new(of));
            self.command(Request::edit(remove, r#"["gone"]"#)).into_result().unwrap();
        }
    }

    /// Asserts that the totals add up, that all output is JSON, and that a restart loses nothing.
    pub fn assert_sound(mut self) {
        let now = self.now;
        for (id, _) in digests(self.state()) {
            sweep::sweep(&mut self.state().tables, &id, now);
        }
        self.handle(Input::Tick);
        let (state, mut bytes) = (self.state(), 0);
        for table in state.tables.all() {
            let digests =
                writes(table).filter(|it| it.1.is_live()).map(|(key, slot)| slot.entry.digest(key));
            assert_eq!(digests.fold(0, u64::wrapping_add), table.digest());
            let weight = |(key, slot): (&str, &Slot)| slot.weight(key);
            let kept = writes(table).filter(|(_, slot)| slot.visibility != Visibility::Displaced);
            assert_eq!(kept.map(weight).sum::<usize>(), table.bytes() + table.ending_bytes());
            bytes += if table.id().is_builtin() { 0 } else { table.bytes() };
            for shape in [Shape::Lua, Shape::Versioned, Shape::Values, Shape::Dump] {
                json::check(&shape.render(Some(table), now)).unwrap();
            }
        }
        assert_eq!(bytes, state.tables.bytes());
        let before = digests(state);
        self.engine.close(now).unwrap();
        let again = open(&self.disk, &self.machine, now);
        assert!(is_clean(&again), "{:?}", again.store.notices);
        assert_eq!(digests(&again.state), before);
    }
}

fn writes(table: &Table) -> impl Iterator<Item = (&str, &Slot)> {
    let endings = table.endings().iter().map(|ending| ("", ending));
    endings.chain(table.writes().iter().map(|(key, slot)| (&**key, slot)))
}

/// Those of the types that are stored.
fn digests(state: &State) -> Vec<(TypeId, u64)> {
    let stored = state.tables.all().filter(|it| it.id().name() != "_ss-calls" && it.digest() != 0);
    stored.map(|table| (table.id().clone(), table.digest())).collect()
}
